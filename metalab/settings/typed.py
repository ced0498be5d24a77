"""Plain values to dataclasses, each checked against its annotation."""

from dataclasses import is_dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from datamodules.system.errors import UserError, require_positive

Count = Annotated[int, "positive"]
Positive = Annotated[float, "positive"]
_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "a name", list: "a list"}


def typed(annotation: Any, value: Any, key: str = "") -> Any:
    """`value` as `annotation` has it. `key` names it in the message if it does not fit."""
    if isinstance(annotation, type) and is_dataclass(annotation):
        hints, prefix = get_type_hints(annotation, include_extras=True), f"{key}." if key else ""
        if unknown := typed(dict, value, key).keys() - hints.keys():
            raise UserError(f"There is no setting {prefix}{unknown.pop()}. See --help.")
        return annotation(**{name: typed(hints[name], each, prefix + name) for name, each in value.items()})
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    kinds = [get_args(each)[0] if get_origin(each) is Annotated else get_origin(each) or each for each in options]
    if value is not None and is_dataclass(kinds[0]):
        return typed(kinds[0], value, key)
    if type(value) not in kinds and not (type(value) is int and float in kinds):
        raise UserError(f"{key} must be {_NAMES.get(kinds[0], 'a section of settings')}, not {value!r}.")
    if isinstance(value, int | float):
        if get_origin(options[0]) is Annotated:
            require_positive(**{key: value})
        if not value >= 0:
            raise UserError(f"{key} must not be negative, and is {value}.")
    return value
