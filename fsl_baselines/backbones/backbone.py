"""Frozen backbones: any module from RGB images to features, with what the cache and the study must know of it."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from datamodules.system.errors import UserError
from datamodules.system.saved import Format

BACKBONE = Format("backbone", version=1, files=("backbone.pt",))


def pretrained_name(description: dict[str, Any]) -> str:
    """Empty for a backbone that was trained from scratch."""
    return description.get("timm") or description.get("open_clip", "")


def unloadable(name: str, weights: str | None, error: Exception) -> UserError:
    cause = f"read from {weights}" if weights else "downloaded"
    return UserError(
        f"The weights of {name} could not be {cause} ({str(error).strip().partition(chr(10))[0][:200]}). "
        "Check the name and the connection to huggingface.co, or give the weights as backbone.weights=FILE."
    )


@dataclass(repr=False)
class Backbone:
    module: nn.Module  # RGB [N, 3, size, size], from 0 to 1, to [N, D]
    image_size: int
    description: dict[str, Any]  # plain values from which to build the module again
    classes: list[str] = field(default_factory=list)  # that it was trained on here
    photos: list[bytes] = field(default_factory=list)  # the digests of the user's photos that it was trained on

    @property
    def pretrained(self) -> bool:
        return bool(pretrained_name(self.description))

    @property
    def name(self) -> str:
        return pretrained_name(self.description) or "a trained run"

    @property
    def width(self) -> int | None:
        """How many of its features, from the first, are the pooled last layer; None if they all are."""
        return getattr(self.module, "width", None)

    @cached_property
    def digest(self) -> bytes:
        """Of its weights and its preprocessing."""
        content = hashlib.sha256(repr((self.description, self.image_size)).encode())
        for weight in self.module.state_dict().values():
            content.update(weight.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return content.digest()[:16]

    def __repr__(self) -> str:
        return f"Backbone({self.name}, at {self.image_size} px)"

    def has_seen(self, digests: list[bytes]) -> np.ndarray:
        seen = set(self.photos)
        return np.array([digest in seen for digest in digests], bool)

    def stored(self) -> dict[str, Any]:
        fields = {key: getattr(self, key) for key in ("image_size", "description", "classes", "photos")}
        return fields | {"weights": {name: weight.cpu() for name, weight in self.module.state_dict().items()}}

    @classmethod
    def restored(cls, module: nn.Module, stored: dict[str, Any]) -> "Backbone":
        """The inverse of `stored`, given a module of the right layers."""
        module.load_state_dict(stored["weights"], assign=True)
        return cls(module.eval(), stored["image_size"], stored["description"], stored["classes"], stored["photos"])
