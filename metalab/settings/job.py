"""One run of a command: Hydra composes its config groups, and the user's values are laid over them."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from datamodules.system.errors import UserError
from metalab.settings.configs import CONFIGS, groups, nearest, options
from metalab.settings.schema import SCHEMAS, Settings, TrainerSettings
from metalab.settings.typed import typed

_INPUTS = ("data.root", "data.labels", "checkpoint", "images", "support", "runs", "pretrain.reuse", "backbone.weights")
PATHS = (*_INPUTS, "output_dir", "backbone.name")
# A file must neither consent to a download for whoever opens it, nor name code to run.
NEVER_INHERITED = ("data.large_download", "model._target_")
_OPEN = ("trainer.", "logger.", "callbacks.")  # sections in which +key=value adds an argument for Lightning


class Job[S: Settings]:
    """`overrides` has the command line's keys, such as "data" or "episode.shot". `settings` is the typed result."""

    def __init__(self, command: str, overrides: Mapping[str, Any], config_dir: str | Path | None = None) -> None:
        self.command, self.overrides, self.device = command, dict(leaves(overrides)), "cpu"
        folders = [Path(config_dir).expanduser().resolve()] if config_dir else []
        added = {key.lstrip("+") for key in self.overrides if key.startswith("+")}
        pairs = {key.lstrip("+"): value for key, value in self.overrides.items()}
        chosen = {key: str(pairs.pop(key)) for key in groups(command) if key in pairs}
        if "backbone" in chosen and chosen["backbone"] not in options("backbone", *folders):
            pairs = {"backbone.name": chosen.pop("backbone"), **pairs}
        own_class = "." in chosen.get("model", "") and chosen["model"] not in options("model", *folders)
        if own_class:
            name = chosen.pop("model")
            pairs = {"model._target_": name, "model.name": name, **pairs}
        self.config, self.sweep = _composed(command, chosen, folders)
        if own_class:
            self._set("model", {})
        self._defaults = dict(leaves(cast(dict[str, Any], OmegaConf.to_container(self.config))))
        self.given = {*pairs, *(f"{group}.name" for group in chosen)}  # as against defaults
        if "experiment" in chosen:
            plain = dict(leaves(OmegaConf.to_container(_composed(command, {}, folders)[0])))  # type: ignore[arg-type]
            self.given |= {key for key, value in self._defaults.items() if plain.get(key) != value}
        for key, value in pairs.items():
            if not ((key in added and key.startswith(_OPEN)) or (own_class and key.startswith("model."))):
                self._require_known(key)
            self._set(key, _path(value) if key in PATHS else value)
        if not self.values()["output_dir"]:
            self._set("output_dir", literal(self._new_folder()))

    def values(self) -> dict[str, Any]:
        """Plain and nested, with interpolations resolved, and each {cpu: ..., gpu: ...} settled by `device`."""
        with _readable():
            return _settled(OmegaConf.to_container(self.config, resolve=True), self.device)

    @property
    def settings(self) -> S:
        values = self.values()
        for key, value in leaves(values):
            if key.startswith(("model.", "augment.")) and isinstance(self._defaults.get(key), int | float):
                typed(type(self._defaults[key]), value, key)
        if trainer := values.get("trainer"):
            own = {key: trainer.pop(key) for key in TrainerSettings.__dataclass_fields__ if key in trainer}
            values["trainer"] = own | {"arguments": trainer}
        return typed(SCHEMAS[self.command], values)

    def check(self) -> "Job[S]":
        """Refuses what can be refused before any slow import."""
        self.settings  # noqa: B018
        for key, value in leaves(self.values()):
            if key in _INPUTS and value and not Path(value).exists():
                raise UserError(f"{key}: {value} does not exist. Check the path.")
        return self

    def require(self, key: str) -> str:
        if not (value := dict(leaves(self.values()))[key]):
            raise UserError(f"{self.command} needs {key}=PATH. See --help.")
        return str(value)

    def set(self, key: str, value: object) -> None:
        """To exactly this value, in which nothing is interpolated."""
        self._set(key, literal(value))

    def inherit(self, stored: Mapping[str, Any], *sections: str) -> None:
        """Take from a run's settings whatever the user has not given, unless they named other data or another model."""
        for section in sections:
            current, earlier = self.values()[section], stored.get(section)
            if earlier is None or section in self.given:
                continue
            if not isinstance(earlier, dict):
                self.set(section, earlier)
            elif f"{section}.name" not in self.given or current["name"] == earlier["name"]:
                own = {key: value for key, value in current.items() if f"{section}.{key}" in self.given}
                if "_target_" in current and current["name"] == earlier["name"]:
                    own["_target_"] = current["_target_"]
                kept = {key: value for key, value in earlier.items() if f"{section}.{key}" not in NEVER_INHERITED}
                self.set(section, kept | own)

    def _set(self, key: str, value: object) -> None:
        with _readable():
            OmegaConf.update(self.config, key, value, merge=False, force_add=True)

    def _require_known(self, key: str) -> None:
        known = {name.removesuffix(".cpu").removesuffix(".gpu") for name in self._defaults}
        if key not in known and key not in self._defaults:
            more = f" To pass it to Lightning, write +{key}." if key.startswith(_OPEN) else ""
            raise UserError(
                f"{self.command} has no setting {key}. {nearest(key, {*known, *groups(self.command)})}{more}"
            )

    def _new_folder(self) -> str:
        if self.config.get("resume"):
            raise UserError("resume=true needs output_dir= to say what to resume.")
        if self.command == "gather":
            return self.require("runs")
        name = f"runs/{self.command}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        while Path(name).exists():  # a program can finish two jobs within a second
            name += "+"
        return name


def leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as dotted keys and their values."""
    for key, value in values.items():
        yield from leaves(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]


def _composed(command: str, chosen: Mapping[str, str], folders: list[Path]) -> tuple[Any, dict[str, str]]:
    """The config, and the sweep that an experiment declares."""
    for group, option in chosen.items():
        if option not in options(group, *folders):
            raise UserError(f"There is no {group}={option}. {nearest(option, options(group, *folders))}")
    choices = [f"{group}={option}" for group, option in chosen.items()]
    choices += [f"hydra.searchpath=[{QuotedString(f'file://{each}', Quote.single).with_quotes()}]" for each in folders]
    callers = GlobalHydra.instance().hydra  # a program that calls MetaLab may itself run under Hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(CONFIGS), version_base="1.3"), _readable():
            config = compose(command, choices, return_hydra_config=True)
    finally:
        GlobalHydra.instance().hydra = callers
    OmegaConf.set_struct(config, False)
    return config, dict(config.pop("hydra").sweeper.params or {})


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(f"These settings cannot be used: {str(error).splitlines()[0]}. See --help.") from error


def _settled(value: Any, device: str) -> Any:
    if not isinstance(value, dict):
        return value
    return value[device] if value.keys() == {"cpu", "gpu"} else {key: _settled(value[key], device) for key in value}


def _path(value: object) -> object:
    """A path that exists is taken letter for letter. Any other may hold an interpolation."""
    if value is None:
        return None
    path = os.path.expanduser(str(value))
    return literal(path) if os.path.exists(path) else path


def literal(value: Any) -> Any:
    """Escaped, so that OmegaConf finds no interpolation in it."""
    if isinstance(value, dict):
        return {key: literal(each) for key, each in value.items()}
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
