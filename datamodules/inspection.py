"""What a folder of classes holds: the photos of each class, the problem files, and contact sheets."""

import itertools
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from datamodules.decode import UnreadableImages, decode, decode_all
from datamodules.pictures import Classes, Picture, flatten
from datamodules.sources.own import PhotoFolder, read_collection
from datamodules.system.atomic import atomic_write
from datamodules.system.fonts import font_for
from datamodules.system.outputs import table, write_csv
from datamodules.system.parallel import parallel_map

_SIDE, _COLUMNS, _ROWS, _TITLE = 96, 10, 100, 28  # of a sheet: pixels a photo, photos a class, classes, pixels
_SHOWN = 20  # rows in the terminal


class Inspection(NamedTuple):
    summary: str
    problems: dict[Picture, str]  # why each unreadable photo is so


def inspect(photo_folder: PhotoFolder, folder: Path) -> Inspection:
    """Writes classes.csv, problems.csv and the contact sheets to `folder`."""
    classes = read_collection(photo_folder).classes
    problems = {}
    try:
        for _ in decode_all(flatten(classes), _SIDE, "pad", "Checking"):
            pass
    except UnreadableImages as error:
        problems = error.problems
    sound = {name: [photo for photo in photos if photo not in problems] for name, photos in classes.items()}
    header = ["row", "class", "photos", "unreadable"]
    rows = [
        [row, name, len(sound[name]), len(photos) - len(sound[name])]
        for row, (name, photos) in enumerate(classes.items(), 1)
    ]
    write_csv(folder / "classes.csv", header, rows)
    write_csv(folder / "problems.csv", ["image", "problem"], ((str(photo), cause) for photo, cause in problems.items()))
    for sheet, first in enumerate(range(0, len(sound), _ROWS), start=1):
        with atomic_write(folder / f"contact_sheet_{sheet}.jpg") as file:
            _sheet(dict(itertools.islice(sound.items(), first, first + _ROWS)), first + 1).save(
                file, "JPEG", quality=85
            )
    counts = table(header, rows[:_SHOWN]) + (f"\nand {len(rows) - _SHOWN:,} more classes" if rows[_SHOWN:] else "")
    verdict = UnreadableImages(problems) if problems else f"All {len(flatten(classes)):,} photos can be read."
    return Inspection(f"{counts}\n{verdict}", problems)


def _sheet(classes: Classes, first_row: int) -> Image.Image:
    pitch = _SIDE + 4
    sheet = Image.new("RGB", (_COLUMNS * pitch, len(classes) * (_TITLE + pitch)), "white")
    places = []
    for row, (name, photos) in enumerate(classes.items()):
        title, top = " ".join(f"{first_row + row}. {name} ({len(photos):,})".split()), row * (_TITLE + pitch) + _TITLE
        ImageDraw.Draw(sheet).text((2, top - 6), title, "black", font_for(title, 16), anchor="ls")
        spread = photos[:: max(1, len(photos) // _COLUMNS)][:_COLUMNS]
        places += [(photo, (2 + column * pitch, top)) for column, photo in enumerate(spread)]
    for pixels, corner in parallel_map(lambda place: (decode(place[0], _SIDE, "pad"), place[1]), places, "Drawing"):
        sheet.paste(Image.fromarray(pixels), corner)
    return sheet
