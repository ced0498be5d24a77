"""An identifier for a user's own classes: a frozen backbone, a classifier and the reference photos, in one file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from datamodules.pictures import Classes, Picture, flatten
from datamodules.sources.inputs import Input, pictures_in
from datamodules.sources.nesting import LAYOUTS
from datamodules.sources.own import PhotoFolder, read_collection
from datamodules.system.errors import tell
from datamodules.system.hardware import Hardware
from datamodules.system.saved import Format
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.backbones.features import extract
from fsl_baselines.backbones.timm_models import DEFAULT, pretrained, restore_timm
from fsl_baselines.identifier.answers import Answer, answers, for_readable
from fsl_baselines.identifier.merging import earlier_versions, merged
from fsl_baselines.identifier.references import References
from fsl_baselines.identifier.ridge import HeldOut, KernelRidge
from fsl_baselines.identifier.unknown import threshold_for

IDENTIFIER = Format("identifier", version=2, files=("identifier.pt",))


@dataclass(frozen=True, repr=False)
class Identifier:
    backbone: Backbone
    references: References
    ridge: KernelRidge
    threshold: float  # the similarity under which a photo is unknown
    cross_validation: dict[str, tuple[int, int]]  # by class: right answers, and photos held out
    held_out: HeldOut | None = None  # those answers themselves, after a fit; they are not stored

    @classmethod
    def fit(
        cls,
        root: str | Path,
        backbone: Backbone | str | Path | None = None,
        hardware: Hardware | None = None,
        *,
        labels: str | Path | None = None,
        layout: str = LAYOUTS[0],
    ) -> Self:
        """From a folder with one sub-folder of photos for each class. `backbone` may be a name.

        `labels` and `layout` are the settings `data.labels` and `data.layout`.
        """
        classes = read_collection(PhotoFolder(root, labels, layout)).classes
        backbone = backbone if isinstance(backbone, Backbone) else cls.open_backbone(backbone or DEFAULT)
        return cls.of(references_in(classes, root, backbone, hardware), backbone)

    def add(
        self,
        root: str | Path,
        hardware: Hardware | None = None,
        *,
        labels: str | Path | None = None,
        layout: str = LAYOUTS[0],
    ) -> Self:
        """A new identifier that also knows the photos in `root`. The earlier photos are not needed."""
        found = read_collection(PhotoFolder(root, labels, layout))
        new, disputed = (
            references_in(each, root, self.backbone, hardware) for each in (found.classes, {"": found.disputed})
        )
        references, changes = merged(self.references, new, disputed)
        tell(str(changes))
        backbone = self.backbone
        if (trained := backbone.has_seen(self.references.digests)).any():  # so it has seen their new versions too
            versions = earlier_versions(self.references[trained.nonzero()[0]], new)
            backbone = replace(backbone, photos=sorted({*backbone.photos, *(new.digests[at] for at in versions)}))
        return self.of(references, backbone)

    @classmethod
    def of(cls, references: References, backbone: Backbone) -> Self:
        references = references.in_own_order()
        features, labels, groups = references.features, references.labels, references.groups
        # A backbone flatters the specimens that it was trained on, so only the others are held out.
        testable = ~torch.isin(groups, groups[backbone.has_seen(references.digests)])
        ridge, held_out = KernelRidge.fit(features, labels, backbone.width, testable, groups)
        return cls(backbone, references, ridge, threshold_for(references), _tally(held_out, references.names), held_out)

    def predict(self, images: Input | Iterable[Input], hardware: Hardware | None = None) -> list[Answer]:
        """An answer for each photo: a file, all those at any depth in a folder, a Pillow image, or a list of these.

        A photo that cannot be read gets an answer with no label, and the cause as its `problem`.
        """
        device = hardware or Hardware.choose()

        def identify(photos: list[Picture]) -> list[Answer]:
            features = extract(self.backbone, photos, device).cpu()
            return answers(self.references, photos, self.ridge(features), features, self.threshold)

        return for_readable(identify, pictures_in(images))

    def save(self, folder: str | Path) -> None:
        parts = {"backbone": self.backbone.stored(), "references": self.references.stored(), "ridge": vars(self.ridge)}
        figures = {"threshold": self.threshold, "cross_validation": self.cross_validation}
        IDENTIFIER.write(Path(folder) / IDENTIFIER.files[0], parts | figures)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        content = IDENTIFIER.read(path)
        parts = (
            cls.restore_backbone(content["backbone"]),
            References.restored(content["references"]),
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


def references_in(classes: Classes, root: str | Path, backbone: Backbone, hardware: Hardware | None) -> References:
    features = extract(backbone, flatten(classes), hardware or Hardware.choose()).cpu()
    return References.of(classes, root, features, backbone.width)


def _tally(held_out: HeldOut, names: list[str]) -> dict[str, tuple[int, int]]:
    def counts(labels: Tensor) -> list[int]:
        return labels.bincount(minlength=len(names)).tolist()

    right = held_out.logits.argmax(dim=1) == held_out.labels
    return dict(zip(names, zip(counts(held_out.labels[right]), counts(held_out.labels), strict=True), strict=True))
