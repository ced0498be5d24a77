"""The one exception for mistakes that a user can fix, and the channel for things they should know."""

import logging
from collections.abc import Iterable

note = logging.getLogger("metalab").warning


class UserError(ValueError):
    """Its message names the cause and the remedy; the commands print it without a traceback."""


def some(names: Iterable[object], limit: int = 8) -> str:
    """The first few names, and how many more there are."""
    listed = [str(name) for name in names]
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise UserError(f"{name} must be positive, not {value}.")
