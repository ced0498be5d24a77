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

_CACHED_PER_CLASS, _TURNS = 100, 3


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
            return self._embedded(rng, self.encoder)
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
        counts = rng.multinomial(self.batch_size, [0.44, 0.48, 0.04, 0.04])
        parts = [draw(rng, sizes, kind, count) for kind, count in zip(kinds, counts, strict=True) if count]
        support, support_labels, queries, query_labels = map(np.concatenate, zip(*parts, strict=True))
        kept = rng.integers(1, shape.way + 1) if shape.query == 1 else None
        return Episodes(support, support_labels, queries[:, :kept], query_labels[:, :kept])

    def _embedded(self, rng: np.random.Generator, encoder: Embed) -> Episodes[Tensor]:
        """Each class of an episode is upright, on its side or upside down.

        The encoder knows the upright training classes far too well. Turned, they are as hard as novel classes.
        """
        if self._embeddings is None:
            self._embeddings = self._embed_training_images(encoder)
        sizes = self.sizes.clip(max=_CACHED_PER_CLASS)
        support, support_labels, query, query_labels = self._draw(rng, sizes)
        offsets = sizes.sum() * rng.integers(_TURNS, size=support.shape)
        support, query = (
            support + np.take_along_axis(offsets, support_labels, 1),
            query + np.take_along_axis(offsets, query_labels, 1),
        )
        return gather(self._embeddings, Episodes(support, support_labels, query, query_labels))

    @torch.no_grad()
    def _embed_training_images(self, encoder: Embed) -> Tensor:
        """Some augmented images of every class, then the same after each quarter turn."""
        rng = generator(self.seed, "views")
        spans = zip(self.sizes.cumsum() - self.sizes, self.sizes, strict=True)
        chosen = np.concatenate([start + rng.permutation(size)[:_CACHED_PER_CLASS] for start, size in spans])
        parts = np.array_split(chosen, -(-len(chosen) // at_a_time(self.train.device, 32 * self.train.size**2)))
        work = progress("Embedding", [(turn, part) for turn in range(_TURNS) for part in parts], leave=False)
        return torch.cat([encoder(self.augment(self.train[part], rng).rot90(turn, (2, 3))) for turn, part in work])
