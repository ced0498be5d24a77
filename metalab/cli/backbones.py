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
    def __init__(self, network: "Network", whole: bool = False) -> None:
        super().__init__()
        self.network, self.whole = network, whole

    def forward(self, images: Tensor) -> Tensor:
        embeddings = self.network.embed(images)
        return embeddings.flatten(1) if self.whole else self.network.features(embeddings)


def run_behind(name: str) -> "Checkpoint | None":
    """The MetaLab run that a backbone's name points to, if it does."""
    path = Path(name).expanduser()
    if not path.exists() or _is_finetuned(path):
        return None
    from metalab.checkpoint import Checkpoint  # brings in Kornia, which a timm backbone does not need

    return Checkpoint.read(path)


def of_run(run: "Checkpoint", whole: bool = False) -> Backbone:
    """Its features are the last tier's or, with `whole`, all of an embedding in one row."""
    description = {key: run.config[key] for key in ("model", "episode")} | {"data": {"image_size": run.image_size}}
    module = _NetworkFeatures(run.network(), whole).eval()
    classes, photos = run.classes["train"] + run.classes.get("val", []), run.photos + run.validation_photos
    return Backbone(module, run.image_size, description | {"whole": whole}, classes, photos)


def open_backbone(options: dict[str, Any]) -> Backbone:
    name = options["name"]
    if run := run_behind(name):
        return of_run(run)
    if _is_finetuned(Path(name).expanduser()):
        return restore(BACKBONE.read(name))
    return pretrained(name, options["image_size"], options["weights"])


def backbone_for(
    options: dict[str, Any], classes: Classes, folder: Path, hardware: Hardware, seed: int, protocol: Protocol
) -> Backbone:
    """As `open_backbone`, then fine-tuned on the known ones of `classes` if the options ask for that."""
    backbone = open_backbone(options)
    if "finetune" not in options:
        return backbone
    from fsl_baselines.finetune import finetune  # brings in Lightning

    return finetune(backbone, classes, folder / "backbone", hardware, protocol, seed=seed, **options["finetune"])


def restore(stored: dict[str, Any]) -> Backbone:
    if "timm" in stored["description"]:
        return restore_timm(stored)
    from metalab.checkpoint import build_network

    return Backbone.restored(_NetworkFeatures(build_network(stored["description"])), stored)


def _is_finetuned(path: Path) -> bool:
    return (path / BACKBONE.files[0]).is_file() or (path.name == BACKBONE.files[0] and path.is_file())
