"""The episodic LightningDataModule."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningDataModule

from datamodules.augment import LARGE_IMAGE, Augment
from datamodules.batches import EpisodeBatch, EvaluationLoader, TrainingLoader, gather
from datamodules.episodes import Episodes, Sampler, Shape, draw, feasible_shape, generator
from datamodules.pictures import counts_of, groups_of
from datamodules.source import DataSource
from datamodules.store import Store, pack_splits
from datamodules.system.errors import UserError, require_positive
from datamodules.system.ranks import rank_and_world
from datamodules.varied import draw_varied

_USUAL = Augment(shift=4, flip=True, crop=0.65, brightness=0.15, contrast=0.15, saturation=0.15)


class EpisodicDataModule(LightningDataModule):
    """Three loaders of `EpisodeBatch`. `from_name` makes one for a benchmark or a folder of photos.

    A module that learns from something other than episodes of images can have a method `training_batches(data)`,
    which returns a function from a step's number to its batch.

    Args:
        stores: The images of "train" and, for their loaders, of "val" and "test".
        shape: The shape of the episodes, or one for each split.
        batch: Episodes a step, on each device.
        steps: Training batches an epoch. Every epoch has new episodes.
        augment: How to vary the training images. None leaves them as they are.
        varied: Vary the training episodes' shape and balance, so that a model cannot come to count on either.
        seed: Decides all episodes and their augmentation.
        validation_episodes: How many episodes a validation has.
        test_episodes: How many a test has.
        evaluation_batch: Episodes in a batch of those two. None means `batch`.
    """

    def __init__(
        self,
        stores: Mapping[str, Store],
        shape: Shape | Mapping[str, Shape],
        *,
        batch: int = 8,
        steps: int = 1000,
        augment: Augment | None = None,
        varied: bool = False,
        seed: int = 0,
        validation_episodes: int = 500,
        test_episodes: int = 10_000,
        evaluation_batch: int | None = None,
    ) -> None:
        super().__init__()
        require_positive(batch=batch, steps=steps, validation_episodes=validation_episodes, test_episodes=test_episodes)
        self.stores, self.shapes = stores, dict.fromkeys(stores, shape) if isinstance(shape, Shape) else shape
        self.batch_size, self.evaluation_batch = batch, evaluation_batch
        self.augment, self.varied, self.seed = augment or Augment(), varied, seed
        self.episodes = {"val": validation_episodes, "test": test_episodes}
        self.loader = TrainingLoader(self.training_episodes, steps)
        self.record: dict[str, Any] = {}  # where the images came from, in plain values, for a checkpoint to keep
        self.cropping: dict[str, bool] = {}  # see `DataSource.cropping`

    @classmethod
    def from_name(
        cls, name: str, root: str | Path | None = None, shape: Shape | None = None, **options: Any
    ) -> "EpisodicDataModule":
        """For "demo", a benchmark, or a "folder" of classes at `root`. A benchmark without `root` is downloaded.

        `options` are the constructor's, and `image_size`, `fit`, `labels`, `layout`, `split`, `boxes` and
        `large_download` as in the settings `data.*`.
        By default the images have the dataset's usual size, and are augmented as by `train.py`.
        """
        own = {key: options.pop(key) for key in DataSource.__dataclass_fields__ if key in options}
        source = DataSource.named(name, root, **own)
        options.setdefault("augment", _USUAL if source.image_size >= LARGE_IMAGE else replace(_USUAL, crop=0))
        return cls.from_source(source, shape or Shape(), **options)

    @classmethod
    def from_source(
        cls, source: DataSource, shape: Shape, *, seed: int = 0, exact_shape: bool = False, **options: Any
    ) -> "EpisodicDataModule":
        """Small classes in a user's folder get fewer queries than `shape` has, unless `exact_shape` forbids that."""
        splits, adapt = source.for_training(shape, seed), source.name == "folder" and not exact_shape
        shapes = {
            split: feasible_shape(shape, counts_of(classes), split, adapt, groups_of(classes))
            for split, classes in splits.items()
        }
        data = cls(pack_splits(splits, source.image_size, source.fit), shapes, seed=seed, **options)
        data.cropping = source.cropping(splits["test"])
        data.record = {
            "config": {
                "data": source.recorded,
                "episode": asdict(shape),
                "seed": seed,
            },
            "classes": source.names(splits),
            "stores": {split: store.key for split, store in data.stores.items()},
            "photos": source.photos(splits["train"]),
            "validation_photos": source.photos(splits["val"]),
        }
        return data

    def training_episodes(self, step: int) -> EpisodeBatch:
        store = self.stores["train"]
        indices, rng = self.draw(step, np.array(list(store.counts.values())), store.groups)
        return EpisodeBatch(indices, store, partial(gather, lambda numbers: self.augment(store[numbers], rng)))

    def draw(
        self, step: int, sizes: np.ndarray, groups: np.ndarray | None
    ) -> tuple[Episodes[np.ndarray], np.random.Generator]:
        """A step's episodes over classes of these sizes, and the generator for the rest of its batch.

        Both are a pure function of the seed, the step and the rank.
        """
        rng = generator(self.seed, "train", step, rank_and_world()[0])
        return (draw_varied if self.varied else draw)(rng, sizes, self.shapes["train"], self.batch_size, groups), rng

    def sampler(self, split: str) -> Sampler:
        if split not in self.stores:
            raise UserError(f"This EpisodicDataModule has no {split!r} store. Give it one, or use from_name.")
        store = self.stores[split]
        return Sampler(store.counts, self.shapes[split], self.seed, split, store.groups)

    def setup(self, stage: str) -> None:
        if self.trainer:
            for store in self.stores.values():
                store.to(self.trainer.strategy.root_device)
            if stage == "fit" and not self.trainer.global_step:  # a checkpoint's step is restored after this
                self.loader.step = 0

    def train_dataloader(self) -> TrainingLoader:
        module = self.trainer and self.trainer.lightning_module
        own: Callable[..., Callable[[int], Any]] | None = getattr(module, "training_batches", None)
        self.loader.batch = own(self) if own else self.training_episodes
        return self.loader

    def val_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader("test")

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.loader.step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loader.step = state_dict["step"]

    def _evaluation_loader(self, split: str) -> EvaluationLoader:
        sampler = self.sampler(split)
        batch_size = self.evaluation_batch or self.batch_size
        return EvaluationLoader(self.stores[split], sampler, self.episodes[split], batch_size)

    @property
    def classes(self) -> str:
        return ", ".join(f"{len(store.counts)} {split}" for split, store in self.stores.items()) + " classes"

    def __repr__(self) -> str:
        return f"EpisodicDataModule({self.classes}; {self.shapes['train']})"

    __str__ = __repr__  # Lightning's own would build all the loaders
