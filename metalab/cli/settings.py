"""A command's settings: Hydra composes the config groups, and each key=value is then checked and applied."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf

from datamodules.episodes import Shape, generator
from datamodules.errors import UserError, require_positive
from metalab.cli import usage

# Taken as typed: spaces, commas, brackets and accents would trip Hydra's grammar.
_INPUTS = ("data.root", "checkpoint", "images", "support", "runs", "pretrain.reuse", "backbone.weights")
PATHS = (*_INPUTS, "output_dir", "backbone.name")
CONSENT = "data.large_download"  # holds for one command: a checkpoint must not give it for whoever opens it
_POSITIVE = (
    "episodes",
    "validation_episodes",
    "splits",
    "batch",
    "validations",
    "devices",
    "num_nodes",
    "image_size",
    "epochs",
    "rate",
)
# What the keys whose default does not show it may hold.
_KINDS: dict[str, tuple[type, ...]] = {
    "steps": (int,),
    "rotations": (bool,),
    "precision": (str, int),
    "image_size": (int,),
    "halve_every": (int, type(None)),
    "clip": (float, int, type(None)),
    "scalar_rate": (float, int, type(None)),
}


class Config(dict[str, Any]):
    """Plain nested values, and which of them the user chose."""

    def __init__(self, command: str, overrides: list[str]) -> None:
        pairs = dict(map(split_override, overrides))
        groups = usage.groups(command)
        chosen = {key: pairs.pop(key) for key in groups if key in pairs}
        if "backbone" in chosen and chosen["backbone"] not in usage.options("backbone"):
            pairs = {"backbone.name": chosen.pop("backbone"), **pairs}
        for group, option in chosen.items():
            if option not in usage.options(group):
                raise UserError(f"There is no {group}={option}. {usage.nearest(option, usage.options(group))}")
        values, self.sweep = _composed(command, chosen)
        super().__init__(values)
        self.command, self.overrides = command, overrides
        self.given = {*pairs, *(f"{group}.name" for group in chosen)}
        if "experiment" in chosen:
            plain = dict(leaves(_composed(command, {})[0]))
            self.given |= {key for key, value in leaves(self) if plain.get(key) != value}
        for key, text in pairs.items():
            self._override(key, text, groups)

    def check(self) -> None:
        """What can be refused before any slow import."""
        for key, value in leaves(self):
            last = key.rpartition(".")[2]
            if last in _POSITIVE and value is not None:
                require_positive(**{key: value})
            if isinstance(value, int | float) and not value >= 0:
                raise UserError(f"{key} must not be negative, and is {value}.")
            if key in _INPUTS and value and not Path(value).exists():
                raise UserError(f"{key}: {value} does not exist. Check the path.")
        if "episode" in self:
            Shape(**self["episode"])
        generator(self.get("seed", 0), "")

    def require(self, key: str) -> str:
        if not (value := dict(leaves(self))[key]):
            raise UserError(f"{self.command} needs {key}=PATH. See --help.")
        return str(value)

    def inherit(self, stored: Mapping[str, Any], *sections: str) -> None:
        """Take from a run's settings whatever the user has not given, unless they named other data or another model."""
        for section in sections:
            if not isinstance(stored[section], dict):
                self[section] = self[section] if section in self.given else stored[section]
            elif f"{section}.name" not in self.given or self[section]["name"] == stored[section]["name"]:
                own = {key: value for key, value in self[section].items() if f"{section}.{key}" in self.given}
                kept = {key: value for key, value in stored[section].items() if f"{section}.{key}" != CONSENT}
                self[section] = kept | own

    def _override(self, key: str, text: str, groups: Mapping[str, str]) -> None:
        *sections, last = key.split(".")
        node: Any = self
        for section in sections:
            node = node.get(section) if isinstance(node, dict) else None
        if not isinstance(node, dict) or last not in node or (isinstance(node[last], dict) and "cpu" not in node[last]):
            known = {*groups, *(name.removesuffix(".cpu").removesuffix(".gpu") for name, _ in leaves(self))}
            raise UserError(f"{self.command} has no setting {key}. {usage.nearest(key, known)}")
        node[last] = _path(key, text) if key in PATHS else _typed(key, text, node[last])


def split_override(override: str) -> tuple[str, str]:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"{override!r} is not of the form key=value. Put quotes around a path with spaces; see --help.")
    return key.lstrip("+"), text


def leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _composed(command: str, chosen: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """The values, and the sweep that an experiment declares."""
    try:
        with initialize_config_dir(str(usage.CONFIGS), version_base="1.3"):
            config = compose(
                command, [f"{group}={option}" for group, option in chosen.items()], return_hydra_config=True
            )
    except HydraException as error:
        raise UserError(f"These settings do not go together for {command}: {str(error).splitlines()[0]}") from error
    values: Any = OmegaConf.to_container(config)
    return values, values.pop("hydra")["sweeper"]["params"] or {}


def _path(key: str, text: str) -> str | None:
    if len(text) > 1 and text[0] == text[-1] in "'\"":  # quoted for Hydra, out of habit
        text = text[1:-1]
    if text in ("", "null"):
        return None
    return text if key == "backbone.name" else str(Path(text).expanduser())


def _typed(key: str, text: str, default: object) -> object:
    try:
        parsed = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        raise UserError(f"{key}={text} cannot be read. See --help.") from None
    if parsed.is_sweep_override():
        raise UserError(f"{key}={text} is a sweep. Add --multirun to run each value.")
    value = parsed.value()
    kinds = _KINDS.get(key.rpartition(".")[2]) or ((float, int) if isinstance(default, float) else (type(default),))
    if type(value) not in kinds:
        expected = {int: "a whole number", float: "a number", bool: "true or false", str: "a name"}[kinds[0]]
        raise UserError(f"{key} must be {expected}, not {text!r}.")
    return value
