"""One command line to its jobs: one, or one for each point of a Hydra sweep."""

import itertools
import os
import time
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from datamodules.errors import UserError
from metalab.cli.settings import PATHS, Config, split_override

_MULTIRUN = ("-m", "--multirun")


def jobs(command: str, arguments: list[str]) -> list[Config]:
    """Every job's settings, all checked before the first one starts."""
    overrides = [argument for argument in arguments if argument not in _MULTIRUN]
    pairs = dict(map(split_override, overrides))
    axes = {}
    if len(overrides) < len(arguments):
        axes = {
            key: values for key, text in pairs.items() if key not in PATHS and len(values := _values(key, text)) > 1
        }
    first = Config(command, _joined(pairs | {key: values[0] for key, values in axes.items()}))
    axes = {
        key: _values(key, str(text)) for key, text in first.sweep.items() if key == "experiment" or key not in pairs
    } | axes
    folder = Path(first["output_dir"] or (first.require("runs") if command == "gather" else _new_folder(first)))
    planned = []
    for choice in itertools.product(*axes.values()):
        point = dict(zip(axes, choice, strict=True))
        config = Config(command, _joined(pairs | point)) if point else first
        config["output_dir"] = str(folder / ",".join(_joined(point)))
        config.check()
        planned.append(config)
    return planned


def _values(key: str, text: str) -> list[str]:
    try:
        parsed = OverridesParser.create().parse_override(f"key={text}")
        return list(parsed.sweep_string_iterator()) if parsed.is_sweep_override() else [text]
    except HydraException:
        raise UserError(f"{key}={text} is not a sweep that can be run. Write it as a,b,c or range(5,11).") from None


def _joined(pairs: dict[str, str]) -> list[str]:
    return [f"{key}={text}" for key, text in pairs.items()]


def _new_folder(config: Config) -> Path:
    if config.get("resume"):
        raise UserError("resume=true needs output_dir= to say what to resume.")
    return Path("runs") / f"{config.command}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
