"""Results as tables for the terminal, JSON for programs and CSV for spreadsheets."""

import csv
import fnmatch
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from datamodules.system.atomic import write_text

Row = Sequence[object]
OWN_FILES = ".metalab"  # in an output folder: what the commands write there, so that none of it is taken for a photo
_FORMULA = tuple("=+-@\t\r")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def table(header: Row, rows: Iterable[Row]) -> str:
    """Markdown, aligned so that it also reads well as it is."""
    cells = [[str(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def write_json(path: Path, content: object) -> None:
    """An undefined figure becomes null, since JSON has no NaN."""

    def strict(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strict(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [strict(item) for item in value]
        return None if isinstance(value, float) and math.isnan(value) else value

    write_text(path, json.dumps(strict(content), indent=2, ensure_ascii=False) + "\n")


def write_csv(path: Path, header: Row, rows: Iterable[Row]) -> None:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe; no other is changed."""

    def inert(cell: object) -> object:
        formula = isinstance(cell, str) and cell.startswith(_FORMULA) and not _NUMBER.fullmatch(cell)
        return f"'{cell}" if formula else cell

    text = io.StringIO()
    csv.writer(text).writerows([inert(cell) for cell in row] for row in (header, *rows))
    write_text(path, text.getvalue())


def as_typed(cell: str) -> str:
    """Without the apostrophe that `write_csv` puts before a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA) else cell


def declare_own(folder: Path, patterns: Iterable[str]) -> None:
    write_text(folder / OWN_FILES, "".join(f"{each}\n" for each in sorted({*_declared(folder), *patterns})))


def own_files(folder: str | Path) -> Callable[[str], bool]:
    """Says of a name in the folder whether it has been declared there."""
    patterns = _declared(folder)
    return lambda name: bool(patterns) and any(fnmatch.fnmatchcase(name, each) for each in patterns)


def _declared(folder: str | Path) -> list[str]:
    file = Path(folder, OWN_FILES)
    return file.read_text(errors="replace").split() if file.is_file() else []
