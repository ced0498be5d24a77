"""A checkpoint: a network's weights, with all that is needed to rebuild and evaluate it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from datamodules.errors import UserError
from datamodules.saved import Format
from datamodules.seen import Seen
from metalab.maml import Maml
from metalab.models import MetaLab, PaperMetaLab
from metalab.network import Network

BEST, LAST = "best.ckpt", "last.ckpt"
CHECKPOINT = Format("checkpoint", version=1, files=(BEST, LAST))

# A checkpoint names its model from this table and never by import path, so opening one runs no code of its choosing.
NETWORKS: dict[str, Callable[..., Network]] = {"metalab": MetaLab, "metalab_paper": PaperMetaLab, "maml": Maml}


def build_network(config: dict[str, Any]) -> Network:
    arguments = dict(config["model"])
    name = arguments.pop("name")
    if name == "metalab_paper":
        arguments |= {key: config["episode"][key] for key in ("way", "shot", "query")}
        arguments["image_size"] = config["data"]["image_size"]
    if name not in NETWORKS:
        raise UserError(
            f"model={name} is fitted to each episode and has nothing to train. Use evaluate.py model={name}."
        )
    return NETWORKS[name](**arguments)


@dataclass
class Checkpoint:
    config: dict[str, Any]  # the run's settings, as plain values
    classes: dict[str, list[str]]  # by split
    stores: dict[str, str]  # by split: a key to the images' content
    photos: list[bytes]  # the digests of the training photos, or of some of each class of a benchmark
    weights: dict[str, Tensor] = field(default_factory=dict)
    progress: dict[str, Any] = field(default_factory=dict)  # in last.ckpt only: what resuming needs
    validation_photos: list[bytes] = field(default_factory=list)  # as `photos`; release 0.1.0 recorded none

    @classmethod
    def read(cls, path: str | Path) -> "Checkpoint":
        content = CHECKPOINT.read(path)
        return cls(**{key: content[key] for key in cls.__dataclass_fields__ if key in content})

    def write(self, path: Path) -> None:
        CHECKPOINT.write(path, vars(self))

    @property
    def image_size(self) -> int:
        return int(self.config["data"]["image_size"])

    @property
    def seen(self) -> Seen:
        photos = {"train": self.photos, "val": self.validation_photos}
        return Seen(self.classes, photos, benchmark=self.config["data"]["name"] != "folder")

    def network(self) -> Network:
        network = build_network(self.config)
        network.load_state_dict(self.weights)
        return network.eval()
