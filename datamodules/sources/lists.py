"""Images in one folder, with train.csv, val.csv and test.csv saying which class each belongs to."""

import csv
from collections.abc import Iterator
from pathlib import Path

from datamodules.errors import UserError
from datamodules.pictures import Classes, Photo, Splits
from datamodules.sources.folders import SPLIT_NAMES, SUFFIXES, subfolders

_LABEL_COLUMNS = ("label", "class", "class_name", "wnid")


def csv_lists(folder: Path) -> Iterator[Splits]:
    lists = {split: folder / f"{name}.csv" for name, split in SPLIT_NAMES.items() if (folder / f"{name}.csv").is_file()}
    if lists:
        images = folder / "images" if (folder / "images").is_dir() else folder
        yield {split: read_list(path, images) for split, path in lists.items()}


def read_list(path: Path, images: Path) -> Classes:
    """A row is a file name and a class, in either order; with more columns, the header must name the class's."""
    by_class = {folder.name for folder in subfolders(images)}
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
    classes: Classes = {}
    for file, label in sorted(label_of.items()):
        folder = images / label if label in by_class and "/" not in file else images
        classes.setdefault(label, []).append(Photo(f"{folder}/{file}"))
    return classes


def _rows(path: Path) -> list[list[str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            # No file name or class of a benchmark holds a semicolon or a tab, which some spreadsheets separate by.
            lines = (line.replace(";", ",").replace("\t", ",") for line in file)
            return [[cell.strip() for cell in row] for row in csv.reader(lines, skipinitialspace=True)]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
