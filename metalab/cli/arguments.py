"""One command line to its jobs: one, or one for each point of a Hydra sweep."""

import argparse
import glob
import itertools
import os
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from datamodules.system.errors import UserError
from metalab.settings.configs import groups
from metalab.settings.job import PATHS, Job


def jobs(command: str, arguments: list[str]) -> list[Job[Any]]:
    """Every job's settings, all checked before the first one starts."""
    parser = argparse.ArgumentParser(f"metalab {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir")
    flags, overrides = parser.parse_known_args(arguments)
    if flags.config_dir and not Path(flags.config_dir).expanduser().is_dir():
        raise UserError(f"--config-dir: {flags.config_dir} is not a folder. Check the path.")
    pairs = dict(map(_split, overrides))
    choices = {key: _choices(key, text) for key, text in pairs.items()}
    axes = {key: texts for key, texts in choices.items() if len(texts) > 1}
    if axes and not flags.multirun:
        key = next(iter(axes))
        raise UserError(f"{key}={pairs[key]} is a sweep. Add --multirun to run each value.")

    pairs |= {key: texts[0] for key, texts in choices.items() if key == "checkpoint"}  # a pattern may match just one

    def job(point: dict[str, str]) -> Job[Any]:
        literal = (*PATHS, *groups(command))
        values = {key: _value(key, text, key.lstrip("+") in literal) for key, text in (pairs | point).items()}
        return Job(command, values, flags.config_dir)

    first = job({key: texts[0] for key, texts in axes.items()})
    declared = {key: text for key, text in first.sweep.items() if key == "experiment" or key not in pairs}
    axes = {key: _choices(key, str(text)) for key, text in declared.items()} | axes
    planned = []
    for choice in itertools.product(*axes.values()):
        point = dict(zip(axes, choice, strict=True))
        planned.append(each := job(point) if point else first)
        folder = (each if "output_dir" in each.given else first).values()["output_dir"]
        each.set(
            "output_dir", str(Path(folder, ",".join(f"{key}={_label(text, axes[key])}" for key, text in point.items())))
        )
    return [each.check() for each in planned]


def _split(override: str) -> tuple[str, str]:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"{override!r} is not of the form key=value. Put quotes around a path with spaces; see --help.")
    return key, text


def _choices(key: str, text: str) -> list[str]:
    if key == "checkpoint":
        return _existing_paths(text) or [text]
    if key.lstrip("+") in (*PATHS, "backbone") and (key != "backbone" or "/" in text or Path(text).exists()):
        return [text]
    parsed = _parsed(key, text)
    return list(parsed.sweep_string_iterator()) if parsed.is_sweep_override() else [text]


def _existing_paths(text: str) -> list[str]:
    """The text as paths or patterns with commas between them. A sweep's own folders have commas in their names."""
    pieces = text.split(",")
    for count in range(len(pieces), 0, -1):
        path, rest = os.path.expanduser(",".join(pieces[:count]).strip("'\"")), ",".join(pieces[count:])
        found = [path] if os.path.exists(path) else sorted(filter(_may_be_a_run, glob.glob(path)))
        if found and (not rest or (others := _existing_paths(rest))):
            return found + others if rest else found
    return []


def _may_be_a_run(path: str) -> bool:
    return path.endswith(".ckpt") or any(Path(path).glob("*.ckpt"))


def _label(text: str, choices: list[str]) -> str:
    """A path as part of a folder's name: without what it shares with the others."""
    if os.sep not in text or len({*choices}) < 2:
        return text.replace(os.sep, "_")
    return os.path.relpath(text, os.path.commonpath(map(os.path.abspath, choices))).replace(os.sep, "_")


def _value(key: str, text: str, literal: bool) -> object:
    """Paths are `literal`: spaces, commas, brackets and accents would trip Hydra's grammar."""
    if not literal:
        return _parsed(key, text).value()
    if len(text) > 1 and text[0] == text[-1] in "'\"":  # quoted for Hydra, out of habit
        text = text[1:-1]
    return None if text in ("", "null") else text


def _parsed(key: str, text: str) -> Any:
    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        raise UserError(f"{key}={text} cannot be read. Write a sweep as a,b,c or range(5,11); see --help.") from None
