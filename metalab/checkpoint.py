"""A checkpoint: Lightning's own, with a format version and a record of the data that the network has seen."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch import Tensor

from datamodules.seen import Seen
from datamodules.system.ranks import is_first_rank
from datamodules.system.saved import Format
from metalab.models.factory import rebuild
from metalab.models.network import Network

BEST, LAST = "best.ckpt", "last.ckpt"
CHECKPOINT = Format("checkpoint", version=2, files=(BEST, LAST))
_PREFIX = "network."  # of the network's weights among a LightningModule's


@dataclass(frozen=True, repr=False)
class Checkpoint:
    """Besides Lightning's keys, `content` has those of `EpisodicDataModule.record`, if the data came from one."""

    content: dict[str, Any]

    @classmethod
    def read(cls, path: str | Path) -> "Checkpoint":
        """A file of any version, or a run's folder."""
        content = CHECKPOINT.read(path)
        if content["version"] == 1:
            from metalab.migration import upgraded  # which builds on this module

            return upgraded(content)
        return cls(content)

    @classmethod
    def of(cls, network: Network, record: dict[str, Any]) -> "Checkpoint":
        """The network alone. A Trainer that is given it as `ckpt_path` starts from its weights, at step 0."""
        return cls(
            {
                **CHECKPOINT.header,
                **record,
                "pytorch-lightning_version": version("lightning"),
                "state_dict": {name: weight.cpu() for name, weight in network.state_dict(prefix=_PREFIX).items()},
                "hyper_parameters": {"network": network.description},
                "epoch": 0,
                "global_step": 0,
                "optimizer_states": [],
                "lr_schedulers": [],
            }
        )

    def write(self, path: Path) -> None:
        if is_first_rank():
            CHECKPOINT.write(path, self.content)

    @property
    def config(self) -> dict[str, Any]:
        """The run's settings. From a Trainer of the user's own, only those of the data, or none."""
        return self.content.get("config", {})

    @property
    def description(self) -> dict[str, Any]:
        return self.content["hyper_parameters"]["network"]

    @property
    def image_size(self) -> int | None:
        """That of the training images, if it is known."""
        return self.config.get("data", self.description).get("image_size")

    @property
    def seen(self) -> Seen:
        photos = {"train": self.content.get("photos", []), "val": self.content.get("validation_photos", [])}
        benchmark = self.config.get("data", {}).get("name", "folder") != "folder"
        return Seen(self.content.get("classes", {}), photos, benchmark)

    @property
    def weights(self) -> dict[str, Tensor]:
        state = self.content["state_dict"]
        return {name.removeprefix(_PREFIX): weight for name, weight in state.items() if name.startswith(_PREFIX)}

    def network(self) -> Network:
        network = rebuild(self.description)
        network.load_state_dict(self.weights)
        return network.eval()
