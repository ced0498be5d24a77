"""The one exception for mistakes that a user can fix, and the channel for things they should know."""

import importlib
import logging
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

_ROWS, _COLUMNS = 22, 80  # of the smallest usual terminal, less a row for the prompt and one for a prefix
_LIST = 600  # characters


class UserError(ValueError):
    """Its message names the cause and the remedy; the commands print it without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(on_one_screen(message))


class Interrupted(BaseException):
    """A signal has stopped a run, which was saved first."""

    def __init__(self, signal_number: int, folder: Path) -> None:
        super().__init__(
            f"Stopped, and saved in {folder}. To go on, run the same command with output_dir={folder} resume=true."
        )
        self.exit_code = 128 + signal_number


def note(message: str) -> None:
    logging.getLogger("metalab").warning(on_one_screen(message))


def tell(message: str) -> None:
    """Progress that the commands print, and that a program can leave unheard."""
    logging.getLogger("metalab").info(message)


def on_one_screen(message: str) -> str:
    """Whatever a message quotes, its start, which has the cause, and its end, which has the remedy, stay in view."""
    shown, half = message, _ROWS * _COLUMNS // 2
    while sum(max(1, -(-len(line) // _COLUMNS)) for line in shown.split("\n")) > _ROWS:
        half = half * 9 // 10
        shown = f"{message[:half]} ... {message[len(message) - half :]}"
    return shown


def first_few(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, fewer if they are long, and how many more there are."""
    listed = [str(name) for name in names]
    while limit > 1 and len(", ".join(listed[:limit])) > _LIST:
        limit -= 1
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise UserError(f"{name} must be positive, not {value}.")


def require_extra(module: str, extra: str) -> ModuleType:
    """A library that only this optional extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs {error.name}, which is not installed. In MetaLab's folder, run: pip install '.[{extra}]'"
        ) from error
