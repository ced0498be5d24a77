"""A font in which a user's text can be drawn."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from PIL import ImageFont


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    """The first of this computer's fonts that has all the letters. Where none has, the rest are drawn as boxes."""
    needed = {*map(ord, text)}
    return ImageFont.truetype(next((file for file in _files() if needed <= _letters(file)), next(_files())), size)


def _files() -> Iterator[str]:
    from matplotlib import font_manager  # slow to import

    own = font_manager.findfont("DejaVu Sans")  # matplotlib brings it along
    others = (each.fname for each in font_manager.fontManager.ttflist if "Last Resort" not in each.name)
    return itertools.chain([own], others)


@cache
def _letters(file: str) -> set[int]:
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):  # matplotlib's list outlives a font that was removed
        return {*FT2Font(file).get_charmap()}
    return set()
