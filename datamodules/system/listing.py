"""Lists of files in a message: the first few on the screen, and all of them in a file."""

import hashlib
from collections.abc import Sequence

from datamodules.system.atomic import write_text
from datamodules.system.cache import cache_root, in_cache

_LINES, _CHARACTERS = 6, 900


def listing(lines: Sequence[str]) -> str:
    """Indented lines, to follow a colon."""
    shown = list(lines[:_LINES])
    while sum(map(len, shown)) > _CHARACTERS:
        shown.pop()
    if len(shown) < len(lines):
        text = "".join(f"{line}\n" for line in lines)
        file = cache_root() / "lists" / f"{hashlib.sha256(ascii(text).encode()).hexdigest()[:12]}.txt"
        with in_cache(file):
            write_text(file, text)
        shown.append(f"and {len(lines) - len(shown):,} more. All are listed in {file}")
    return "".join(f"\n  {line}" for line in shown)
