"""Copies of identified photos, in a folder for each species."""

import itertools
import re
import shutil
import unicodedata
from collections import defaultdict
from pathlib import Path

from datamodules.system.outputs import declare_own
from datamodules.system.parallel import progress
from fsl_baselines.predictions.answers import Answer

_UNKNOWN = "unknown"
# What some system would take for a path, hide, strip, or take for a device.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE)
_LONGEST = 200  # bytes of a name


def copy_sorted(answers: list[Answer], output: Path) -> Path:
    """Into a folder that is always new, so that nothing is replaced, and no earlier sorting is mixed with this."""
    top = output / _unused("sorted", "", {_key(each.name) for each in output.iterdir()})
    top.mkdir()
    declare_own(output, [top.name])
    declare_own(top, [_UNKNOWN])  # so that `fit` on the sorted photos learns no species of that name
    taken: dict[Path, set[str]] = defaultdict(set, {top: {_UNKNOWN}})
    species = {
        label: _unused(_UNSAFE.sub("_", label.encode()[:_LONGEST].decode(errors="ignore")), "", taken[top])
        for label in sorted({each.label for each in answers if not each.problem})
    }
    for answer in progress("Sorting", [each for each in answers if not each.problem], unit="image"):
        photo, folder = Path(answer.image), top / (_UNKNOWN if answer.unknown else species[answer.label])
        folder.mkdir(exist_ok=True)
        shutil.copy2(photo, folder / _unused(photo.stem, photo.suffix, taken[folder]))
    return top


def _unused(stem: str, suffix: str, taken: set[str]) -> str:
    """The name, numbered if need be. It joins those that are `taken`."""
    names = (f"{stem}_{number}{suffix}" if number > 1 else stem + suffix for number in itertools.count(1))
    taken.add(_key(name := next(name for name in names if _key(name) not in taken)))
    return name


def _key(name: str) -> str:
    """The same for names that some disks do not tell apart."""
    return unicodedata.normalize("NFC", name).casefold()
