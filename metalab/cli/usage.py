"""Help texts, which are the commands' own config files, and suggestions for misspelt names."""

import difflib
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package when installed from a wheel, beside it in a checkout.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
_DEFAULTS = re.compile(r"^defaults:\n(?:  - .*\n)+\n", re.MULTILINE)


def options(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def groups(command: str) -> dict[str, str]:
    """The config groups that the command chooses from, each with its default."""
    return dict(re.findall(r"^  - (\w+): (\w+)$", _text(command), re.MULTILINE))


def overview(commands: Iterable[str]) -> str:
    lines = (f"  {command:9} {_text(command).splitlines()[0].removeprefix('# ')}" for command in commands)
    return "\n".join(
        ["Usage: metalab COMMAND [key=value ...]", "", *lines, "", "metalab COMMAND --help lists its settings."]
    )


def of(command: str) -> str:
    introduction, settings = _DEFAULTS.sub("", _text(command)).split("\n\n", 1)
    parts = [
        re.sub(r"^# ?", "", introduction, flags=re.MULTILINE),
        "Settings, given as key=value or section.key=value:",
        settings.strip(),
    ]
    for group, default in groups(command).items():
        choices = (
            textwrap.fill(f"{group}={' | '.join(options(group))}", 110, subsequent_indent="  ") + "\n"
            if default != "default"
            else ""
        )
        chosen = f"{group}:\n{textwrap.indent(_text(f'{group}/{default}'), '  ')}" if default != "null" else ""
        parts.append((choices + chosen).strip())
    return "\n\n".join(parts)


def nearest(name: str, known: Iterable[str]) -> str:
    names = sorted(known)
    # "shot" is closer to "episode.shot" than its spelling suggests.
    close = [each for each in names if each.endswith(f".{name}")] or difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(names)}."


def _text(name: str) -> str:
    return (CONFIGS / f"{name}.yaml").read_text()
