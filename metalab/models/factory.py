"""The one way from a model's name to the model."""

from collections.abc import Mapping
from typing import Any

import yaml
from hydra.utils import get_class

from datamodules.system.errors import UserError
from metalab.settings.configs import config_text, nearest, options


def create_model(name: str, **arguments: Any) -> Any:
    """The network or classifier that `model=NAME` means, with `arguments` for its constructor."""
    return model_class({"name": name, **arguments})(**{key: arguments[key] for key in arguments if key != "_target_"})


def model_class(settings: Mapping[str, Any]) -> type:
    """The class that a config names as `_target_` or, failing that, the package's own config of that name."""
    if "_target_" in settings:
        return get_class(settings["_target_"])
    if (name := settings["name"]) not in options("model"):
        raise UserError(f"There is no model called {name!r}. {nearest(name, options('model'))}")
    config = yaml.safe_load(config_text(f"model/{name}"))
    return model_class(config.get("model", config))


def rebuild(description: Mapping[str, Any]) -> Any:
    """From a file's `Network.description`. It goes by the name alone, so that a file cannot choose what code runs."""
    if description.get("encoder"):
        raise UserError(
            f"This network has an encoder of its own ({description['encoder']}). Build the network as before, and "
            "call EpisodicModule.load_from_checkpoint(PATH, network=network)."
        )
    return model_class({"name": description["name"]})(**{key: description[key] for key in description if key != "name"})
