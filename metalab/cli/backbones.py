"""What `backbone=` may name: a timm model, a MetaLab run, or a CNN fine-tuned earlier or now."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from datamodules.hardware import Hardware
from datamodules.pictures import Classes
from fsl_baselines.backbones import BACKBONE, Backbone, pretrained, restore_timm
from fsl_baselines.protocol import Protocol

if TYPE_CHECKING:
    from metalab.checkpoint import Checkpoint
    from metalab.network import Network


class _NetworkFeatures(nn.Module):
    def __init__(self, network: "Network") -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.features(self.network.embed(images))


def run_behind(name: str) -> "Checkpoint | None":
    """The MetaLab run that a backbone's name points to, if it does."""
    path = Path(name).expanduser()
    if not path.exists() or _is_finetuned(path):
        return None
    from metalab.checkpoint import Checkpoint  # brings in Kornia, which a timm backbone does not need

    return Checkpoint.read(path)


def open_backbone(options: dict[str, Any]) -> Backbone:
    name = options["name"]
    if run := run_behind(name):
        description = {key: run.config[key] for key in ("model", "episode")} | {"data": {"image_size": run.image_size}}
        return Backbone(_NetworkFeatures(run.network()).eval(), run.image_size, description, run.classes["train"], run.photos)
    if _is_finetuned(Path(name).expanduser()):
        return restore(BACKBONE.read(name))
    return pretrained(name, options["image_size"], options["weights"])


def backbone_for(options: dict[str, Any], classes: Classes, folder: Path, hardware: Hardware, seed: int, protocol: Protocol) -> Backbone:
    """As `open_backbone`, then fine-tuned on the known ones of `classes` if the options ask for that."""
    backbone = open_backbone(options)
    if "finetune" not in options:
        return backbone
    from fsl_baselines.finetune import finetune  # brings in Lightning

    return finetune(backbone, classes, folder / "backbone", hardware, protocol, seed=seed, **options["finetune"])


def restore(stored: dict[str, Any]) -> Backbone:
    """The inverse of `Backbone.stored`."""
    if "timm" in stored["description"]:
        module = restore_timm(stored)
    else:
        from metalab.checkpoint import build_network

        module = _NetworkFeatures(build_network(stored["description"])).eval()
        module.load_state_dict(stored["weights"])
    return Backbone(module, stored["image_size"], stored["description"], stored["classes"], stored["photos"])


def _is_finetuned(path: Path) -> bool:
    return (path / BACKBONE.files[0]).is_file() or (path.name == BACKBONE.files[0] and path.is_file())
