"""The labelled photos behind an answer: which is most like a new photo, and whether any is like it at all."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.pictures import Classes, Picture, digests, flatten, labels_of
from datamodules.sources.folders import name_within
from datamodules.system.errors import UserError
from datamodules.system.hardware import chunk_size

RUNNERS_UP = 2
_FLAGGED = 0.05  # the share of the classes' own photos that is called unknown
_MOST_PROBES = 2000


class Answer(NamedTuple):
    image: str
    label: str  # always the best guess
    probability: float  # that the label is right, if the photo is of one of the classes
    unknown: bool  # the photo resembles no class
    runners_up: list[tuple[str, float]]
    similar_photo: str  # the most similar reference photo, within the folder that it came from
    similarity: float


@dataclass(frozen=True)
class References:
    classes: list[str]  # by photo, as are the next three
    photos: list[str]
    digests: list[bytes]
    features: Tensor
    width: int | None = None  # how many of the features to compare photos by, if not all

    @classmethod
    def of(cls, classes: Classes, root: str | Path, features: Tensor, width: int | None = None) -> "References":
        names, photos = list(classes), flatten(classes)
        within = [name_within(root, photo) for photo in photos]
        return cls([names[label] for label in labels_of(classes)], within, digests(photos), features, width)

    def __add__(self, newer: "References") -> "References":
        """A photo that is in both has its newer class, so that moving it to another folder corrects a label."""
        again = set(newer.digests)
        kept = [index for index, digest in enumerate(self.digests) if digest not in again]
        lists = (
            [getattr(self, key)[index] for index in kept] + getattr(newer, key)
            for key in ("classes", "photos", "digests")
        )
        classes, photos, keys = lists
        return References(classes, photos, keys, torch.cat([self.features[kept], newer.features]), self.width)

    @cached_property
    def names(self) -> list[str]:
        names = sorted(set(self.classes))
        if len(names) < 2:
            raise UserError(
                f"Identifying needs at least two classes, and there is only {names[0]}. Add a folder for another."
            )
        return names

    @cached_property
    def labels(self) -> Tensor:
        number = {name: label for label, name in enumerate(self.names)}
        return torch.tensor([number[name] for name in self.classes], device=self.features.device)

    def probes(self, most: int = _MOST_PROBES) -> Tensor:
        """Photos that can be held out, because their class has another; spread evenly if there are too many."""
        able = (self.labels.bincount()[self.labels] > 1).nonzero()[:, 0]
        return able[:: max(1, -(-len(able) // most))]

    def threshold(self) -> float:
        """The similarity that nearly all photos reach with some other photo. With one photo a class, there is none."""
        if not len(probes := self.probes()):
            return -1.0
        closest = self.closest(self.features[probes], 2)[0][:, 1]  # the first is the photo itself
        return closest.quantile(_FLAGGED, interpolation="lower").item()

    def answers(self, images: list[Picture], logits: Tensor, features: Tensor, threshold: float) -> list[Answer]:
        best = logits.softmax(dim=1).topk(min(1 + RUNNERS_UP, len(self.names)))
        similarities, nearest = (each[:, 0].tolist() for each in self.closest(features))
        answers = []
        for image, labels, shares, similarity, photo in zip(
            images, best.indices.tolist(), best.values.tolist(), similarities, nearest, strict=True
        ):
            first, *others = ((self.names[label], share) for label, share in zip(labels, shares, strict=True))
            answers.append(Answer(str(image), *first, similarity < threshold, others, self.photos[photo], similarity))
        return answers

    def closest(self, features: Tensor, count: int = 1) -> tuple[Tensor, Tensor]:
        """Cosines and photo numbers. In double precision, so that the rounding of a batch shows in no answer."""
        own = F.normalize(self.features[:, : self.width].double())
        parts = [
            (F.normalize(part[:, : self.width].double()) @ own.T).topk(count)
            for part in features.split(chunk_size(own.device, len(own) // 8 + 1))
        ]
        return torch.cat([part.values for part in parts]), torch.cat([part.indices for part in parts])
