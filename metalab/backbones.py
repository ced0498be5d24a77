"""What `backbone=` may name: a timm model, a MetaLab run, or a CNN fine-tuned earlier or now."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from datamodules.pictures import Classes
from datamodules.system.errors import UserError
from datamodules.system.hardware import Hardware
from fsl_baselines.backbones.backbone import BACKBONE, Backbone, pretrained_name
from fsl_baselines.backbones.pretrained import pretrained, restore_pretrained
from fsl_baselines.study.protocol import StudyProtocol
from metalab.checkpoint import CHECKPOINT, Checkpoint
from metalab.models.factory import rebuild
from metalab.models.metalab import OWN_BACKBONES
from metalab.models.network import Network

if TYPE_CHECKING:
    from metalab.settings.schema import BackboneSettings, OnPhotos


class _NetworkFeatures(nn.Module):
    def __init__(self, network: Network, whole: bool = False) -> None:
        super().__init__()
        self.network, self.whole = network, whole

    def forward(self, images: Tensor) -> Tensor:
        embeddings = self.network.embed(images)
        return embeddings.flatten(1) if self.whole else self.network.features(embeddings)


def run_behind(name: str) -> Checkpoint | None:
    """The MetaLab run that a backbone's name points to, if it does."""
    path = Path(name).expanduser()
    return Checkpoint.read(path) if path.exists() and not _is_finetuned(path) else None


def of_run(run: Checkpoint, whole: bool = False) -> Backbone:
    """Its features are the last tier's or, with `whole`, all of an embedding in one row."""
    if not run.image_size:
        raise UserError("This checkpoint does not record its image size, so it cannot serve as a backbone.")
    description = {"network": run.description, "checkpoint_version": CHECKPOINT.version, "whole": whole}
    classes = [name for split in ("train", "val") for name in run.seen.classes.get(split, [])]
    photos = run.seen.photos["train"] + run.seen.photos["val"]
    return Backbone(_NetworkFeatures(run.network(), whole).eval(), run.image_size, description, classes, photos)


def open_backbone(settings: "BackboneSettings") -> Backbone:
    if settings.name in OWN_BACKBONES and not Path(settings.name).exists():
        raise UserError(f"backbone={settings.name} has no pretrained weights. Train it, and give its run's folder.")
    if run := run_behind(settings.name):
        return of_run(run)
    if _is_finetuned(Path(settings.name).expanduser()):
        return restore(BACKBONE.read(settings.name))
    return pretrained(settings.name, settings.image_size, settings.weights)


def backbone_for(settings: "OnPhotos", classes: Classes, hardware: Hardware, protocol: StudyProtocol) -> Backbone:
    """As `open_backbone`, then fine-tuned on the known ones of `classes` if the settings ask for that."""
    backbone, recipe = open_backbone(settings.backbone), settings.backbone.finetune
    if not recipe:
        return backbone
    from fsl_baselines.backbones.finetune import finetune  # brings in Lightning

    folder = Path(settings.output_dir, "backbone")
    options: dict[str, Any] = {"epochs": recipe.epochs, "batch_size": recipe.batch, "lr": recipe.rate}
    return finetune(backbone, classes, folder, hardware, protocol, seed=settings.seed, **options)


def restore(stored: dict[str, Any]) -> Backbone:
    """The inverse of `Backbone.stored`."""
    if pretrained_name(stored["description"]):
        return restore_pretrained(stored)
    if "checkpoint_version" not in stored["description"]:
        from metalab.migration import upgraded_backbone

        stored = upgraded_backbone(stored)
    return Backbone.restored(_NetworkFeatures(rebuild(stored["description"]["network"])), stored)


def _is_finetuned(path: Path) -> bool:
    return (path / BACKBONE.files[0]).is_file() or (path.name == BACKBONE.files[0] and path.is_file())
