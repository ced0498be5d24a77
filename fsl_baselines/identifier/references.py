"""The labelled photos behind an answer."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.fingerprints import FINGERPRINT, fingerprints
from datamodules.pictures import Classes, Photo, digests, flatten, group_numbers, labels_of
from datamodules.sources.folders import name_within
from datamodules.system.errors import UserError
from datamodules.system.hardware import chunk_size
from datamodules.thumbnails import thumbnails
from fsl_baselines.predictions.answers import Catalogue

_LISTS = ("classes", "photos", "digests", "specimens", "thumbnails")


@dataclass(frozen=True)
class References:
    classes: list[str]  # by photo, as are the next six
    photos: list[str]
    digests: list[bytes]
    specimens: list[str]
    thumbnails: list[bytes]
    fingerprints: np.ndarray
    features: Tensor
    width: int | None = None  # how many of a look's features are the last layer's, if not all
    looks: int = 1  # at each photo, whose features stand side by side
    genera: dict[str, str] = field(default_factory=dict)  # by class, where it is known

    @classmethod
    def of(
        cls, classes: Classes, root: str | Path, features: Tensor, width: int | None = None, looks: int = 1
    ) -> "References":
        names, photos = list(classes), cast(list[Photo], flatten(classes))
        owners = [names[label] for label in labels_of(classes)]
        return cls(
            owners,
            [name_within(root, photo) for photo in photos],
            digests(photos),
            [photo.specimen for photo in photos],
            thumbnails(photos),
            fingerprints(photos),
            features,
            width,
            looks,
            {name: photo.genus for name, photo in zip(owners, photos, strict=True) if photo.genus},
        )

    def stored(self) -> dict[str, Any]:
        """Long runs of bytes go into tensors, which torch reads far faster."""
        pictures = torch.from_numpy(np.frombuffer(bytearray().join(self.thumbnails), np.uint8))
        return {key: getattr(self, key) for key in self.__dataclass_fields__} | {
            "fingerprints": torch.from_numpy(self.fingerprints.view(np.uint8).copy()),
            "thumbnails": (pictures, [len(each) for each in self.thumbnails]),
        }

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "References":
        pictures, lengths = stored["thumbnails"]
        file, prints = io.BytesIO(pictures.numpy().tobytes()), stored["fingerprints"].numpy().view(FINGERPRINT)
        unpacked: dict[str, Any] = {"fingerprints": prints, "thumbnails": [file.read(length) for length in lengths]}
        return cls(**stored | unpacked)

    def __len__(self) -> int:
        return len(self.photos)

    def __getitem__(self, numbers: Sequence[int] | np.ndarray) -> "References":
        chosen = np.asarray(numbers, np.int64)
        lists: dict[str, Any] = {key: [getattr(self, key)[at] for at in chosen.tolist()] for key in _LISTS}
        return replace(self, **lists, fingerprints=self.fingerprints[chosen], features=self.features[chosen])

    def __add__(self, other: "References") -> "References":
        return replace(
            self,
            **{key: getattr(self, key) + getattr(other, key) for key in _LISTS},
            fingerprints=np.concatenate([self.fingerprints, other.fingerprints]),
            features=torch.cat([self.features, other.features]),
            genera=self.genera | other.genera,
        )

    def in_own_order(self) -> "References":
        """By class and then by content, which is as good as at random and owes nothing to when a photo was added."""
        return self[sorted(range(len(self)), key=lambda at: (self.classes[at], self.digests[at]))]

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

    @cached_property
    def groups(self) -> Tensor:
        """A number for each photo, which it shares with the others of its specimen."""
        return torch.from_numpy(group_numbers(self.classes, self.specimens)).to(self.features.device)

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.names, self.genera, self.photos, self.thumbnails)

    def probes(self, most: int) -> Tensor:
        """Photos that can be held out, because their class has another group; spread evenly if there are too many."""
        able = can_be_held_out(self.labels, self.groups).nonzero()[:, 0]
        return able[:: max(1, -(-len(able) // most))]

    def closest(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """For each of the features, the cosine and the number of the photo whose last layer is the most similar."""
        own = F.normalize(self.features[:, : self.width])
        parts = F.normalize(features[:, : self.width]).split(chunk_size(own.device, len(own) // 8 + 1))
        cosines, numbers = zip(*((part @ own.T).max(dim=1) for part in parts), strict=True)
        return torch.cat(cosines), torch.cat(numbers)


def can_be_held_out(labels: Tensor, groups: Tensor) -> Tensor:
    """[N]: whether the photo's class has photos outside its group."""
    return labels.bincount()[labels] > groups.bincount()[groups]
