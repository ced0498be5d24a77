"""train.csv, val.csv and test.csv, which say what class each image belongs to."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path

from datamodules.pictures import Classes, Photo, Splits, by_class, flatten
from datamodules.sources.folders import SPLIT_NAMES, SUFFIXES
from datamodules.system.errors import UserError

_LABEL_COLUMNS = ("label", "class", "class_name", "wnid")


def csv_lists(folder: Path) -> Iterator[Splits]:
    """The lists in the folder or, as DeepEMD and FEAT keep them, in its split/."""
    for home in (folder, folder / "split"):
        lists = {split: path for name, split in SPLIT_NAMES.items() if (path := home / f"{name}.csv").is_file()}
        splits = {split: _read_list(path, folder) for split, path in lists.items()}
        # Lists of images that are all somewhere else must not hide another layout beside them.
        if any(os.path.exists(str(photo)) for classes in splits.values() for photo in flatten(classes)):
            yield splits


def _read_list(path: Path, folder: Path) -> Classes:
    """MAML's script moves the images into SPLIT/CLASS/ and leaves images/ empty, so each is looked for in turn."""
    homes = [home for home in (folder / "images", folder / path.stem, folder) if home.is_dir()]

    def located(file: str, label: str) -> Photo:
        places = [place for home in homes for place in (f"{home}/{file}", f"{home}/{label}/{file}")]
        found = next(filter(os.path.exists, places), None)
        # A missing image is named where its class lies.
        return Photo(found or next((each for each in places[1::2] if os.path.isdir(os.path.dirname(each))), places[0]))

    return by_class((label, located(file, label)) for file, label in sorted(_labels(path).items()))


def _labels(path: Path) -> dict[str, str]:
    """A row is a file name and a class, in either order; with more columns, the header must name the class's."""
    label_of: dict[str, str] = {}
    column = None
    for line, cells in enumerate(_rows(path), start=1):
        files = [cell for cell in cells if cell.lower().endswith(SUFFIXES)]
        if not any(cells) or not (files or label_of):  # a blank line, or a title or the header above the data
            column = next((at for at, cell in enumerate(cells) if cell.lower() in _LABEL_COLUMNS), column)
            continue
        others = [cell for cell in cells if cell and cell not in files]
        labels = others if column is None or len(others) < 2 else cells[column : column + 1]
        if len(files) != 1 or len(labels) != 1 or not labels[0]:
            raise UserError(
                f"{path}, line {line}: expected an image's file name and its class, separated by a comma; got {cells}."
            )
        if label_of.setdefault(files[0], labels[0]) != labels[0]:
            raise UserError(
                f"{path}, line {line}: {files[0]} is listed under both {label_of[files[0]]} and {labels[0]}. "
                "Remove one."
            )
    if not label_of:
        raise UserError(f"{path} lists no images. Expected comma-separated rows of an image's file name and its class.")
    return label_of


def _rows(path: Path) -> list[list[str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            # No file name or class of a benchmark holds a semicolon or a tab, which some spreadsheets separate by.
            lines = (line.replace(";", ",").replace("\t", ",") for line in file)
            return [[cell.strip() for cell in row] for row in csv.reader(lines, skipinitialspace=True)]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
