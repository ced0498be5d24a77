"""What the loaders yield. A batch is made on the device from its number, so no loader needs workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.augment import Augment, unit_range
from datamodules.episodes import Episodes, Sampler, generator
from datamodules.store import Store
from datamodules.system.hardware import to_device
from datamodules.system.ranks import rank_and_world

Fetch = Callable[[np.ndarray], Tensor]  # image numbers [N] to the images, or their features, [N, ...]


def gather(source: Tensor | Fetch, indices: Episodes[np.ndarray]) -> Episodes[Tensor]:
    """The episodes with each image number replaced by that row of `source`, or by what `source` fetches for it."""

    def rows(numbers: np.ndarray) -> Tensor:
        flat = numbers.ravel()
        found = source.index_select(0, to_device(flat, source.device)) if isinstance(source, Tensor) else source(flat)
        return found.unflatten(0, numbers.shape)

    support, query = rows(indices.support), rows(indices.query)
    labels = (to_device(each.astype(np.int64), query.device) for each in indices[1::2])
    return Episodes(support, next(labels), query, next(labels))


@dataclass(frozen=True)
class EpisodeBatch:
    """Unpacks as `support, support_labels, query, query_labels`, which are its attributes too.

    The images are float RGB from 0 to 1, [episodes, images, 3, H, W]. They are fetched on first use, so a model that
    has embedded them before can go by `indices` and pay nothing for them.
    """

    indices: Episodes[np.ndarray]  # into the store
    store: Store
    load: Callable[[Episodes[np.ndarray]], Episodes[Tensor]]
    embedded: bool = False  # it holds embeddings, not images

    @cached_property
    def episodes(self) -> Episodes[Tensor]:
        return self.load(self.indices)

    @property
    def ways(self) -> int:
        """Known on the host, whereas counting the labels would wait for the GPU."""
        return int(self.indices.support_labels.max()) + 1

    def to(self, device: torch.device, non_blocking: bool = True) -> "EpisodeBatch":
        self.store.to(device)
        return self

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.episodes)

    def __getitem__(self, index: Any) -> Any:
        return self.episodes[index]

    def __getattr__(self, name: str) -> Tensor:
        if name not in Episodes._fields:
            raise AttributeError(name)
        return getattr(self.episodes, name)

    def __repr__(self) -> str:
        (episodes, supports), queries = self.indices.support.shape, self.indices.query.shape[1]
        return f"EpisodeBatch({episodes} episodes of {self.ways} ways, {supports} supports and {queries} queries)"


@dataclass
class TrainingLoader:
    """`length` batches an epoch. Their numbers run on from epoch to epoch, so that none is repeated."""

    batch: Callable[[int], Any]
    length: int
    step: int = 0  # how many have been delivered; set it to resume

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        for _ in range(self.length):
            self.step += 1
            yield self.batch(self.step - 1)


@dataclass(frozen=True)
class EvaluationLoader:
    """The first `episodes` episodes of a split, unaugmented. Several ranks share them out in equally many batches."""

    store: Store
    numbered: Sampler  # not `sampler`, which Lightning would take for a DataLoader's
    episodes: int
    batch_size: int

    def __len__(self) -> int:
        return max(1, -(-(self.episodes // rank_and_world()[1]) // self.batch_size))

    def __iter__(self) -> Iterator[EpisodeBatch]:
        rank, world = rank_and_world()
        for numbers in np.array_split(np.array_split(np.arange(self.episodes), world)[rank], len(self)):
            if len(numbers):
                yield EpisodeBatch(self.numbered[numbers[0] : numbers[-1] + 1], self.store, self._load)

    def _load(self, indices: Episodes[np.ndarray]) -> Episodes[Tensor]:
        return gather(lambda numbers: unit_range(self.store[numbers]), indices)


class ImageBatches:
    """Training batches of (augmented images, class numbers) that go through all of a store's images in turn."""

    def __init__(self, store: Store, batch_size: int, augment: Augment, seed: int) -> None:
        self.store, self.batch_size, self.augment, self.seed = store, batch_size, augment, seed
        self._shuffled: tuple[int, np.ndarray] | None = None

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        rank, world = rank_and_world()
        start = (step * world + rank) * self.batch_size
        passes, places = np.divmod(np.arange(start, start + self.batch_size), len(self.store))
        indices = np.concatenate([self._order(int(turn))[places[passes == turn]] for turn in np.unique(passes)])
        images = self.augment(self.store[indices], generator(self.seed, "augment", step, rank))
        return images, to_device(self.store.labels[indices], images.device)

    def _order(self, turn: int) -> np.ndarray:
        if self._shuffled is None or self._shuffled[0] != turn:
            self._shuffled = turn, generator(self.seed, "order", turn).permutation(len(self.store))
        return self._shuffled[1]
