"""An identifier for a user's own classes: a frozen backbone, a classifier and the reference photos, in one file."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from datamodules.pictures import Classes, flatten
from datamodules.sources.inputs import Input, pictures_in
from datamodules.sources.own import read_pooled
from datamodules.system.hardware import Hardware
from datamodules.system.saved import Format
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.backbones.features import extract
from fsl_baselines.backbones.timm_models import DEFAULT, pretrained, restore_timm
from fsl_baselines.identifier.references import Answer, References
from fsl_baselines.identifier.ridge import HeldOut, KernelRidge

IDENTIFIER = Format("identifier", version=1, files=("identifier.pt",))


@dataclass(frozen=True, repr=False)
class Identifier:
    backbone: Backbone
    references: References
    ridge: KernelRidge
    threshold: float  # the similarity under which a photo is unknown
    cross_validation: dict[str, tuple[int, int]]  # by class: right answers, and photos held out

    @classmethod
    def fit(
        cls, root: str | Path, backbone: Backbone | str | Path | None = None, hardware: Hardware | None = None
    ) -> Self:
        """From a folder with one sub-folder of photos for each class. `backbone` may be a name."""
        classes, backbone = (
            read_pooled(root),
            backbone if isinstance(backbone, Backbone) else cls.open_backbone(backbone or DEFAULT),
        )
        return cls.of(classes, root, backbone, hardware or Hardware.choose())

    def add(self, root: str | Path, hardware: Hardware | None = None) -> Self:
        """A new identifier that also knows the photos in `root`. The earlier photos are not needed."""
        return self.of(read_pooled(root), root, self.backbone, hardware or Hardware.choose(), self.references)

    @classmethod
    def of(
        cls,
        classes: Classes,
        root: str | Path,
        backbone: Backbone,
        hardware: Hardware,
        earlier: References | None = None,
    ) -> Self:
        references = References.of(classes, root, extract(backbone, flatten(classes), hardware).cpu(), backbone.width)
        references = earlier + references if earlier else references
        # A backbone flatters the photos that it was trained on, so only the others are held out.
        testable = torch.from_numpy(~backbone.has_seen(references.digests))
        ridge, held_out = KernelRidge.fit(references.features, references.labels, backbone.width, testable)
        return cls(backbone, references, ridge, references.threshold(), _tally(held_out, references.names))

    def predict(self, images: Input | Iterable[Input], hardware: Hardware | None = None) -> list[Answer]:
        """An answer for each photo: a file, all those at any depth in a folder, a Pillow image, or a list of these."""
        photos = pictures_in(images)
        features = extract(self.backbone, photos, hardware or Hardware.choose()).cpu()
        return self.references.answers(photos, self.ridge(features), features, self.threshold)

    def save(self, folder: str | Path) -> None:
        references = {key: getattr(self.references, key) for key in References.__dataclass_fields__}
        parts = {"backbone": self.backbone.stored(), "references": references, "ridge": vars(self.ridge)}
        IDENTIFIER.write(Path(folder) / IDENTIFIER.files[0], vars(self) | parts)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        content = IDENTIFIER.read(path)
        parts = (
            cls.restore_backbone(content["backbone"]),
            References(**content["references"]),
            KernelRidge(**content["ridge"]),
        )
        return cls(*parts, content["threshold"], content["cross_validation"])

    @staticmethod
    def open_backbone(name: str | Path) -> Backbone:
        return pretrained(str(name))

    @staticmethod
    def restore_backbone(stored: dict[str, Any]) -> Backbone:
        return restore_timm(stored)

    def __repr__(self) -> str:
        references = self.references
        return f"Identifier({len(references.names):,} classes, {len(references.photos):,} photos, {self.backbone})"


def _tally(held_out: HeldOut, names: list[str]) -> dict[str, tuple[int, int]]:
    def counts(labels: Tensor) -> list[int]:
        return labels.bincount(minlength=len(names)).tolist()

    right = held_out.logits.argmax(dim=1) == held_out.labels
    return dict(zip(names, zip(counts(held_out.labels[right]), counts(held_out.labels), strict=True), strict=True))
