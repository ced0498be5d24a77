"""The config files: where they lie, which options a group has, and the name that a misspelt one is nearest to."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package when installed from a wheel, beside it in a checkout.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def config_text(name: str) -> str:
    return (CONFIGS / f"{name}.yaml").read_text()


def groups(command: str) -> dict[str, str]:
    """The config groups that the command chooses from, each with its default."""
    return dict(re.findall(r"^  - (\w+): (\w+)$", config_text(command), re.MULTILINE))


def options(group: str, *more_folders: Path) -> list[str]:
    return sorted({path.stem for folder in (CONFIGS, *more_folders) for path in (folder / group).glob("*.yaml")})


def nearest(name: str, known: Iterable[str]) -> str:
    names = sorted(known)
    # "shot" is closer to "episode.shot" than its spelling suggests.
    close = [each for each in names if each.endswith(f".{name}")] or difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."
