"""Labels from a sheet: a CSV file or a workbook, with a row for each photo."""

import csv
import io
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from datamodules.pictures import Classes, Photo, Picture, by_class, class_key
from datamodules.sources.folders import SUFFIXES, name_within, photos_by_folder
from datamodules.system.errors import UserError, first_few, note
from datamodules.system.listing import listing
from datamodules.system.outputs import as_typed

Grid = list[list[str]]
_OPTIONAL = ("specimen", "genus")
_LABEL_NAMES = ("label", "species", "class")
_MOST_ROWS_ABOVE = 20  # the header
_BLANK = ("", "n/a", "na", "nan", "null", "-", "?", "#n/a", "#ref!", "#value!", "#name?", "#div/0!")


def read_sheet(sheet: Path, root: Path) -> Classes:
    if not root.is_dir():
        raise UserError(f"data.root: {root} is not a folder. Give the folder that holds the sheet's photos.")
    finder = _Finder(root, sheet.parent)
    grid, header, columns = _table(sheet, finder)
    labelled: list[tuple[str, Picture]] = []
    problems, titles = [], grid[header] if header >= 0 else []
    width = max((at + 1 for at, title in enumerate(titles) if title), default=0)
    width = max(width, max(columns.values()) + 1)
    for number, cells in enumerate(grid[header + 1 :], start=header + 2):
        row = {name: cells[at] for name, at in columns.items() if cells[at].lower() not in _BLANK}
        if "label" not in row or cells == titles:  # joined sheets repeat their header
            continue
        if any(cells[width:]):
            problems.append(f"row {number} has more cells than the header. Name their column, or quote a comma")
        elif len(paths := finder.find(image := row.get("image", ""))) == 1:
            photo = Photo(paths[0], specimen=class_key(row.get("specimen", "")), genus=row.get("genus", ""))
            labelled.append((" ".join(row["label"].split()), photo))
        else:
            cause = f"could be {first_few(paths, 2)}. Give its folder too" if paths else f"is not in {root}"
            problems.append(f"row {number}: the photo {image!r} {cause}")
    if problems:
        raise UserError(f"{len(problems):,} rows of {sheet} cannot be used. Correct or remove them:{listing(problems)}")
    if not labelled:
        raise UserError(f"No row of {sheet} has both a photo and a label. Fill them in.")
    used = {str(photo) for _, photo in labelled}
    if others := [path for path in finder.paths if path not in used]:
        note(f"{len(others):,} photos have no label in {sheet}, and are left out:{listing(others)}")
    return dict(sorted(by_class(sorted(labelled)).items()))


class _Finder:
    """A sheet may give a photo's name or any end of its path, in any case, and may be from another computer."""

    def __init__(self, root: Path, sheet_folder: Path) -> None:
        self.paths, self.bases = [str(photo) for photo in photos_by_folder([root])[root]], (root, sheet_folder, Path())
        self.by_real = {os.path.abspath(path): path for path in self.paths}
        self.by_path: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self.by_end: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for path in self.paths:
            *folders, name = _parts(name_within(root, Photo(path)))
            self.by_path[*folders, name].append(path)
            for start in range(len(folders) + 1):
                for spelling in {name, os.path.splitext(name)[0]}:
                    self.by_end[*folders[start:], spelling].append(path)

    def find(self, image: str) -> list[str]:
        parts, paths = _parts(image), [os.path.abspath(base / image) for base in self.bases]
        exact = [self.by_real[path] for path in paths if path in self.by_real][:1]
        ends = (self.by_path[parts[start:]] for start in range(len(parts)) if parts[start:] in self.by_path)
        inside = exact or self.by_path.get(parts) or self.by_end.get(parts)
        return inside or [path for path in paths if os.path.isfile(path)][:1] or next(ends, [])


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[/\\]", unicodedata.normalize("NFC", path).casefold()) if part.strip("."))


def _table(sheet: Path, finder: _Finder) -> tuple[Grid, int, dict[str, int]]:
    """The cells, the header's row (-1 if there is none), and the place of each column."""
    grids = [_tidied(grid) for grid in _grids(sheet)]
    for grid in grids:
        for header, cells in enumerate(grid[:_MOST_ROWS_ABOVE]):
            names = [cell.casefold() for cell in cells]
            if "image" in names and "label" in names:
                # The genus in predictions.csv is a guess, which a corrected label may contradict.
                wanted = ("image", "label", "specimen", *["genus"] * ("genus_probability" not in names))
                if twice := [name for name in wanted if names.count(name) > 1]:
                    raise UserError(f"{sheet} has two columns called {twice[0]}. Rename one.")
                return grid, header, {name: names.index(name) for name in wanted if name in names}
    for grid in grids:  # under other names or none: the column that names photos is the image
        found = [[bool(cell and finder.find(cell)) for cell in cells] for cells in grid[:_MOST_ROWS_ABOVE]]
        if not any(map(any, found)):
            continue
        # A label may be the name of a photo too, but only without its suffix.
        suffixed = [list(map(_has_suffix, cells)) for cells in grid[: len(found)]]
        votes = list(map(sum, zip(*found, *suffixed, strict=True)))
        image = votes.index(max(votes))
        first = next(row for row in range(len(found)) if found[row][image] or suffixed[row][image])
        header = max((row for row in range(first) if any(grid[row])), default=-1)
        names = [cell.casefold() for cell in grid[header]] if header >= 0 else []
        columns = {name: names.index(name) for name in _OPTIONAL if name in names} | {"image": image}
        filled = {at for cells in grid[first:] for at, cell in enumerate(cells) if cell}
        rest = filled - {*columns.values()}
        if len(rest := {at for at in rest if names and names[at] in _LABEL_NAMES} or rest) == 1:
            return grid, header, columns | {"label": rest.pop()}
    seen = max((cells for grid in grids for cells in grid[:1]), key=lambda cells: sum(map(bool, cells)), default=[])
    raise UserError(
        f"{sheet} has no columns called image and label (it starts with {first_few(filter(None, seen)) or 'nothing'}). "
        "Give those two names to the column of the photos' names and the column of their classes, and check data.root."
    )


def _has_suffix(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def _grids(sheet: Path) -> Iterator[Grid]:
    """Each sheet of a workbook, or a text file as each usual separator divides it."""
    if sheet.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            with sheet.open("rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            for name in book.sheet_names:
                rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                yield [[str(each).removesuffix(".0" * isinstance(each, float)) for each in row] for row in rows]
        except CalamineError as error:
            raise UserError(f"{sheet} cannot be read as a workbook ({error}). Save it again, as xlsx.") from error
        return
    try:
        text = sheet.read_text("utf-8-sig")
        for separator in ",;\t|":
            yield list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f'{sheet} is not text in UTF-8. Save it as "CSV UTF-8" or as xlsx.') from error


def _tidied(grid: Grid) -> Grid:
    """With rows of one length, and no space around a cell."""
    width = max(map(len, grid), default=0)
    return [[as_typed(cell.strip()) for cell in cells] + [""] * (width - len(cells)) for cells in grid]
