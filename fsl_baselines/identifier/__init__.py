"""An identifier for a user's own classes: a frozen backbone, a classifier and the reference photos, in one file."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from datamodules.pictures import Classes, Picture, flatten
from datamodules.sources.inputs import Input, pictures_in
from datamodules.sources.nesting import LAYOUTS
from datamodules.sources.own import Collection, PhotoFolder, read_collection
from datamodules.system.errors import tell
from datamodules.system.hardware import Hardware
from datamodules.system.saved import Format
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.backbones.features import extract
from fsl_baselines.backbones.looks import Looks, Sight
from fsl_baselines.backbones.pretrained import DEFAULT, pretrained, restore_pretrained
from fsl_baselines.identifier.judge import Judge
from fsl_baselines.identifier.merging import earlier_versions, merged
from fsl_baselines.identifier.migration import upgraded
from fsl_baselines.identifier.references import References
from fsl_baselines.identifier.ridge import HeldOut, KernelRidge
from fsl_baselines.identifier.space import Space
from fsl_baselines.identifier.unknown import Resemblance
from fsl_baselines.predictions.answers import UNKNOWN_SHARE, Answer, Verdicts, answers

IDENTIFIER = Format("identifier", version=2, files=("identifier.pt",))


@dataclass(frozen=True, repr=False)
class Identifier:
    backbone: Backbone
    references: References
    ridge: KernelRidge
    resemblance: Resemblance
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
        return cls.of(references_in(classes, root, Looks.most(backbone), hardware), backbone)

    def add(
        self,
        root: str | Path,
        hardware: Hardware | None = None,
        *,
        labels: str | Path | None = None,
        layout: str = LAYOUTS[0],
    ) -> Self:
        """A new identifier that also knows the photos in `root`. The earlier photos are not needed."""
        return self.including(read_collection(PhotoFolder(root, labels, layout)), root, hardware)

    def including(self, found: Collection, root: str | Path, hardware: Hardware | None) -> Self:
        """As `add`, for photos that have been read from `root`."""
        left_out = {"": [photo for copies in found.copies.disputed for photo in copies]}
        new, disputed = (references_in(each, root, self.looks, hardware) for each in (found.classes, left_out))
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
        ridge, held_out = KernelRidge.fit(features, labels, backbone.width, testable, groups, references.looks)
        resemblance = Resemblance.fit(references, (ridge, held_out))
        return cls(backbone, references, ridge, resemblance, _tally(held_out, references.names), held_out)

    @cached_property
    def looks(self) -> Looks:
        return Looks(self.backbone, self.references.looks)

    @property
    def judge(self) -> Judge:
        return Judge(self.ridge, self.resemblance)

    def predict(
        self, images: Input | Iterable[Input], hardware: Hardware | None = None, *, unknown_share: float = UNKNOWN_SHARE
    ) -> list[Answer]:
        """An answer for each photo: a file, all those at any depth in a folder, a Pillow image, or a list of these.

        `unknown_share` is the share of the classes' own photos that may be flagged `unknown`. A photo that cannot be
        read gets an answer with no label, and the cause as its `problem`.
        """
        judge = partial(self.verdicts, hardware=hardware)
        return answers(self.references.catalogue, judge, pictures_in(images), unknown_share)

    def verdicts(self, photos: list[Picture], hardware: Hardware | None) -> Verdicts[np.ndarray]:
        return self.judge.in_parts(seen(photos, self.looks, hardware))

    def save(self, folder: str | Path) -> None:
        content = {
            "backbone": self.backbone.stored(),
            "references": self.references.stored(),
            "ridge": _stored(self.ridge, "landmarks", "weights", "factors"),
            "resemblance": _stored(self.resemblance, "neighbours", "trust", "held_out", "shares"),
            "cross_validation": self.cross_validation,
        }
        IDENTIFIER.write(Path(folder) / IDENTIFIER.files[0], content)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        content = IDENTIFIER.read(path)
        content = upgraded(content) if content["version"] == 1 else content
        references = References.restored(content["references"])
        ridge, resemblance = (
            content[key] | {"space": Space(**content[key]["space"])} for key in ("ridge", "resemblance")
        )
        return cls(
            cls.restore_backbone(content["backbone"]),
            references,
            KernelRidge(**ridge),
            Resemblance(**resemblance, features=references.features, labels=references.labels),
            content["cross_validation"],
        )

    @staticmethod
    def open_backbone(name: str | Path) -> Backbone:
        return pretrained(str(name))

    @staticmethod
    def restore_backbone(stored: dict[str, Any]) -> Backbone:
        return restore_pretrained(stored)

    def __repr__(self) -> str:
        references = self.references
        return f"Identifier({len(references.names):,} classes, {len(references.photos):,} photos, {self.backbone})"


def seen(photos: list[Picture], looks: Looks, hardware: Hardware | None) -> Sight:
    return looks.sight(extract(looks.encoder, photos, hardware or Hardware.choose()).cpu())


def references_in(classes: Classes, root: str | Path, looks: Looks, hardware: Hardware | None) -> References:
    features = seen(flatten(classes), looks, hardware).features
    return References.of(classes, root, features, looks.backbone.width, looks.count)


def _stored(part: KernelRidge | Resemblance, *fields: str) -> dict[str, Any]:
    return {"space": asdict(part.space)} | {field: getattr(part, field) for field in fields}


def _tally(held_out: HeldOut, names: list[str]) -> dict[str, tuple[int, int]]:
    def counts(labels: Tensor) -> list[int]:
        return labels.bincount(minlength=len(names)).tolist()

    right = held_out.logits.argmax(dim=1) == held_out.labels
    return dict(zip(names, zip(counts(held_out.labels[right]), counts(held_out.labels), strict=True), strict=True))
