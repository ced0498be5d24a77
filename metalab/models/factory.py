"""The one way from a model's name to the model."""

import inspect
import os
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import yaml

from datamodules.system.errors import UserError
from metalab.settings.configs import config_text, nearest, options


def create_model(name: str, **arguments: Any) -> Any:
    """The network or classifier that `model=NAME` means, with `arguments` for its constructor."""
    kind = model_class({"name": name, **arguments})
    arguments.pop("_target_", None)
    try:
        inspect.signature(kind).bind(**arguments)
    except TypeError as error:
        raise UserError(f"model={name} cannot be made: {error}. Its arguments are given as model.NAME=VALUE.") from None
    return kind(**arguments)


def model_class(settings: Mapping[str, Any]) -> type:
    """The class that a config names as `_target_` or, failing that, the package's own config of that name."""
    if "_target_" in settings:
        return _imported(settings["_target_"])
    if (name := settings["name"]) not in options("model"):
        raise UserError(f"There is no model called {name!r}. {nearest(name, options('model'))}")
    config = yaml.safe_load(config_text(f"model/{name}"))
    return model_class(config.get("model", config))


def _imported(target: str) -> type:
    """As "module.Class". The module may lie in the working folder, which an installed command does not search."""
    module, _, name = target.rpartition(".")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = getattr(import_module(module), name, None) if module and not module.startswith(".") else None
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):  # the fault is in the user's file, so its traceback helps
            raise
        found = None
    if not isinstance(found, type):
        raise UserError(f"There is no class {target}. Give model=FILE.CLASS, for a FILE.py in the working folder.")
    return found


def rebuild(description: Mapping[str, Any]) -> Any:
    """From a file's `Network.description`. It goes by the name alone, so that a file cannot choose what code runs."""
    if description.get("encoder"):
        raise UserError(
            f"This network has an encoder of its own ({description['encoder']}). Build the network as before, and "
            "call EpisodicModule.load_from_checkpoint(PATH, network=network)."
        )
    return model_class({"name": description["name"]})(**{key: description[key] for key in description if key != "name"})
