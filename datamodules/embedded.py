"""Training episodes of cached embeddings, for a classifier on top of a frozen encoder.

The encoder knows its upright training classes far too well, and nothing of other subjects. So classes are also turned,
which makes them as hard as novel ones, and some episodes are changed as a whole, as if they were of another subject.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.augment import unit_range
from datamodules.batches import EpisodeBatch
from datamodules.embedding_cache import Embed, cached_embeddings
from datamodules.episodes import Episodes, generator, most_shots
from datamodules.episodic import EpisodicDataModule
from datamodules.system.hardware import images_per_chunk, to_device
from datamodules.system.parallel import progress

# How many images are embedded under each change: a short run has no use for many.
_PER_CLASS, _PER_STEP, _MOST_IMAGES = 100, 3, 10_000
Change = Callable[[Tensor], Tensor]
_TURNS: tuple[Change, ...] = tuple(partial(torch.rot90, k=turns, dims=(2, 3)) for turns in range(3))  # by class
_SHIFTS: tuple[Change, ...] = (  # by episode
    lambda images: images.roll(1, dims=1) / 2 + 0.25,
    lambda images: 1 - images,
)
_SHIFTED_SHARE = 0.15  # of varied episodes
_CLUTTERED_SHARE = 0.25  # of varied episodes, to whose embeddings those of unrelated images are added
_MOST_CLUTTER, _MOST_OFFSET = 1.3, 2.5  # the weights of such an image, and of one that all of the episode shares
_MOST_BACKGROUNDS = 4  # classes that an episode's clutter comes from


class EmbeddedEpisodes:
    """From a step's number to its batch. `embed` gives unit vectors along its last dimension.

    A `pretrained` encoder was not trained on these classes, and is costly. It sees each image once, as it is.
    """

    def __init__(self, data: EpisodicDataModule, embed: Embed, pretrained: bool = False) -> None:
        self.data, self.embed, self.store = data, embed, data.stores["train"]
        all_sizes, shape = np.array(list(self.store.counts.values())), data.shapes["train"]
        each = min(_PER_STEP * len(data.loader), _MOST_IMAGES) // len(all_sizes)
        self._choose(all_sizes, max(min(each, _PER_CLASS), shape.shot + shape.query))
        if (most_shots(self.sizes, self.groups) >= shape.shot).sum() < shape.way:  # too few specimens among those
            self._choose(all_sizes, int(all_sizes.max()))
        self.labels = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.turns, self.shifts = (_TURNS[:1], ()) if pretrained else (_TURNS, _SHIFTS * data.varied)

    def __call__(self, step: int) -> EpisodeBatch:
        indices, rng = self.data.draw(step, self.sizes, self.groups)
        return EpisodeBatch(indices, self.store, partial(self._load, rng), embedded=True)

    def _choose(self, all_sizes: np.ndarray, most: int) -> None:
        """The same images under every seed, so that runs on one encoder share their embeddings."""
        rng, self.sizes = generator(0, "views"), all_sizes.clip(max=most)
        spans = zip(all_sizes.cumsum() - all_sizes, all_sizes, strict=True)
        self.chosen = np.concatenate([start + rng.permutation(size)[:most] for start, size in spans])
        self.groups = None if self.store.groups is None else self.store.groups[self.chosen]

    def _load(self, rng: np.random.Generator, indices: Episodes[np.ndarray]) -> Episodes[Tensor]:
        images, device = np.hstack([indices.support, indices.query]), self.store.device
        count, varied = len(images), self.data.varied
        changes = np.take_along_axis(
            rng.integers(len(self.turns), size=(count, len(self.sizes))), self.labels[images], 1
        )
        shifted = bool(self.shifts) & (rng.random((count, 1)) < _SHIFTED_SHARE)
        changes = np.where(shifted, len(self.turns) + rng.integers(len(_SHIFTS), size=(count, 1)), changes)
        embeddings = self._rows(changes, images)
        if len(cluttered := np.flatnonzero(varied & (rng.random(count) < _CLUTTERED_SHARE))):
            rows = to_device(cluttered, device)
            mixed = embeddings.index_select(0, rows) + self._clutter(rng, images[cluttered])
            embeddings.index_copy_(0, rows, F.normalize(mixed, dim=-1))
        support, query = embeddings.tensor_split([indices.support.shape[1]], dim=1)
        support_labels, query_labels = (to_device(each.astype(np.int64), device) for each in indices[1::2])
        return Episodes(support, support_labels, query, query_labels)

    def _clutter(self, rng: np.random.Generator, images: np.ndarray) -> Tensor:
        """Like backgrounds: it crowds an episode together, and sorts it into clusters that are not its classes."""
        count = len(images)
        backgrounds = rng.integers(len(self.sizes), size=(count, _MOST_BACKGROUNDS))
        choices = rng.integers(rng.integers(1, _MOST_BACKGROUNDS + 1, (count, 1)), size=images.shape)
        classes = np.take_along_axis(backgrounds, choices, 1)
        others = (self.sizes.cumsum() - self.sizes)[classes] + rng.integers(self.sizes[classes])
        clutter = self._rows(rng.integers(len(self.turns + self.shifts), size=(count, 1)), others)
        weights = rng.random((2, count), np.float32) * np.array([[_MOST_CLUTTER], [_MOST_OFFSET]], np.float32)
        own, shared = to_device(weights, clutter.device).view(2, count, *[1] * (clutter.ndim - 1))
        return own * clutter + shared * clutter[:, :1]

    def _rows(self, changes: np.ndarray, images: np.ndarray) -> Tensor:
        numbers = to_device((changes * len(self.labels) + images).ravel(), self.store.device)
        return self._embeddings.index_select(0, numbers).unflatten(0, images.shape)

    @cached_property
    def _embeddings(self) -> Tensor:
        """The chosen images, under each change in turn."""
        store, changes = self.store, self.turns + self.shifts

        def compute() -> Tensor:
            parts = np.array_split(self.chosen, -(-len(self.chosen) // images_per_chunk(store.device, store.size)))
            work = progress("Embedding", [(change, part) for change in changes for part in parts], leave=False)
            return torch.cat([self.embed(change(unit_range(store[part]))) for change, part in work])

        images = store.key, self.chosen.tobytes(), len(changes)
        return cached_embeddings(self.embed, images, store.size, store.device, compute)
