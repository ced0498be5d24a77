"""The episodic LightningDataModule."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.episodes import Episodes, Shape, draw, generator
from datamodules.evaluation import Embed, gather, rank_and_world
from datamodules.hardware import at_a_time, to_device
from datamodules.parallel import progress
from datamodules.steps import StepDataModule
from datamodules.store import Store

_CACHED_PER_CLASS = 300


class EpisodicDataModule(StepDataModule):
    """Batches of `Episodes` of augmented images or, given a frozen `encoder`, of their embeddings.

    With `varied`, shapes and balances vary around `shape`, so that a model cannot learn to count on any of them.
    """

    def __init__(
        self,
        stores: Mapping[str, Store],
        shape: Shape,
        *,
        varied: bool = False,
        encoder: Embed | None = None,
        **options: Any,
    ) -> None:
        super().__init__(stores, **options)
        self.shape, self.varied, self.encoder = shape, varied, encoder
        self.sizes = np.array(list(self.train.counts.values()))
        self._embeddings: Tensor | None = None

    def batch(self, step: int) -> Episodes[Tensor]:
        rng = generator(self.seed, "train", step, rank_and_world()[0])
        if self.encoder:
            if self._embeddings is None:
                self._embeddings = self._embed_training_images(self.encoder)
            return gather(self._embeddings, self._draw(rng, self.sizes.clip(max=_CACHED_PER_CLASS)))
        support, support_labels, query, query_labels = self._draw(rng, self.sizes)
        indices = np.hstack([support, query])
        images = self.augment(self.train[indices.ravel()], rng).unflatten(0, indices.shape)
        first, rest = images.tensor_split([support.shape[1]], dim=1)
        return Episodes(first, to_device(support_labels, images.device), rest, to_device(query_labels, images.device))

    def _draw(self, rng: np.random.Generator, sizes: np.ndarray) -> Episodes[np.ndarray]:
        if not self.varied:
            return draw(rng, sizes, self.shape, self.batch_size)
        way, query = self.shape.way, self.shape.query
        shot = min(rng.choice([1, 1, self.shape.shot, 2, 5, 5]), np.sort(sizes)[-way] - 1)
        way = np.clip(rng.choice([way] * 5 + [way * 0.6, way * 1.6]).round(), 2, (sizes > shot).sum())
        shape = Shape(int(way), int(shot), int(rng.choice([query] * 3 + [15, 5, 1])))
        kinds = [shape, *(replace(shape, balance="dirichlet", concentration=each) for each in (2.0, 0.3))]
        kinds.append(replace(shape, balance="one_class"))
        counts = rng.multinomial(self.batch_size, [0.42, 0.42, 0.08, 0.08])
        parts = [draw(rng, sizes, kind, count) for kind, count in zip(kinds, counts, strict=True) if count]
        support, support_labels, queries, query_labels = map(np.concatenate, zip(*parts, strict=True))
        kept = rng.integers(1, shape.way + 1) if shape.query == 1 else None
        return Episodes(support, support_labels, queries[:, :kept], query_labels[:, :kept])

    @torch.no_grad()
    def _embed_training_images(self, encoder: Embed) -> Tensor:
        """One augmented view of each: clean training images are far easier than the novel classes will be."""
        rng = generator(self.seed, "views")
        starts = self.sizes.cumsum() - self.sizes
        chosen = np.concatenate(
            [start + rng.permutation(size)[:_CACHED_PER_CLASS] for start, size in zip(starts, self.sizes, strict=True)]
        )
        parts = np.array_split(chosen, -(-len(chosen) // at_a_time(self.train.device, 32 * self.train.size**2)))
        return torch.cat(
            [encoder(self.augment(self.train[part], rng)) for part in progress("Embedding", parts, leave=False)]
        )
