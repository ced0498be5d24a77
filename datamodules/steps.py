"""LightningDataModules whose every training batch is a pure function of the seed, the step and the rank."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule, Trainer
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from torch import Tensor

from datamodules.augment import Augment
from datamodules.episodes import generator
from datamodules.evaluation import Trial, rank_and_world
from datamodules.hardware import Hardware, to_device
from datamodules.store import Store


class Steps:
    """A training loader. It needs no workers, because the batches are made on the device."""

    def __init__(self, data: "StepDataModule") -> None:
        self.data = data
        # A resumed run starts within an epoch, and the last epoch may be short.
        self.length = min(data.epoch_steps - data.step % data.epoch_steps, data.steps - data.step)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        for _ in range(self.length):
            self.data.step += 1
            yield self.data.batch(self.data.step - 1)


class StepDataModule(LightningDataModule):
    """`stores` and `trials` are by split. A validation or test loader yields its one `Trial`."""

    def __init__(
        self,
        stores: Mapping[str, Store],
        trials: Mapping[str, Trial] | None = None,
        *,
        batch: int,
        steps: int,
        epoch_steps: int | None = None,
        augment: Augment | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.stores, self.trials, self.train = stores, trials or {}, stores["train"]
        self.batch_size, self.steps, self.epoch_steps = batch, steps, epoch_steps or steps
        self.augment, self.seed = augment or Augment(), seed
        self.step = 0  # how many batches have been delivered; set it to resume

    def batch(self, step: int) -> Any:
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        for store in self.stores.values():
            store.to(self.trainer.strategy.root_device if self.trainer else store.device)

    def train_dataloader(self) -> Steps:
        return Steps(self)

    def val_dataloader(self) -> Any:
        return _alone(self.trials["val"])

    def test_dataloader(self) -> Any:
        return _alone(self.trials["test"])


def _alone(trial: Trial) -> torch.utils.data.DataLoader[Trial]:
    return torch.utils.data.DataLoader([trial], batch_size=None, collate_fn=lambda item: item)  # type: ignore[arg-type]


class WholeClassDataModule(StepDataModule):
    """Batches of (augmented images, labels) that go through all the training images in turn."""

    _shuffled: tuple[int, np.ndarray] | None = None

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        rank, world = rank_and_world()
        start = (step * world + rank) * self.batch_size
        passes, places = np.divmod(np.arange(start, start + self.batch_size), len(self.train))
        indices = np.concatenate([self._order(turn)[places[passes == turn]] for turn in np.unique(passes)])
        images = self.augment(self.train[indices], generator(self.seed, "augment", step, rank))
        return images, to_device(self.train.labels[indices], images.device)

    def _order(self, turn: int) -> np.ndarray:
        if self._shuffled is None or self._shuffled[0] != turn:
            self._shuffled = turn, generator(self.seed, "order", turn).permutation(len(self.train))
        return self._shuffled[1]


def step_trainer(data: StepDataModule, hardware: Hardware, **options: Any) -> Trainer:
    """A Trainer for the steps that `data` has left, with validation after each epoch, and no output of its own."""
    defaults: dict[str, Any] = {
        "accelerator": hardware.device.type,
        "precision": hardware.precision,
        "devices": 1,
        "max_epochs": -(-data.steps // data.epoch_steps) - data.step // data.epoch_steps,
        "reload_dataloaders_every_n_epochs": 1,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,  # the batches already differ by rank
        "inference_mode": False,  # MAML takes gradients while it is validated
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    if SLURMEnvironment.detect() and not TorchElasticEnvironment.detect():
        # Lightning's requeueing would write and resume checkpoints of its own, beside the run's.
        defaults["plugins"] = [SLURMEnvironment(auto_requeue=False)]
    return Trainer(**defaults | options)
