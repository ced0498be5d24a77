"""Callbacks that show how training goes: a progress bar, and the learning rate and throughput in the log."""

import time
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from datamodules.batches import EpisodeBatch
from datamodules.system.parallel import progress

_SHOWN = ("train/loss", "val/accuracy")


class Progress(ProgressBar):
    """One bar a stage. Unlike Lightning's own, it writes little to a log file and waits for a GPU only rarely."""

    bar: "tqdm[Any] | None" = None
    enabled = True

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        name, steps = getattr(pl_module, "stage", "training"), trainer.estimated_stepping_batches
        self.bar = progress(name, total=steps, initial=trainer.global_step, unit="step", disable=not self.enabled)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        assert self.bar is not None
        if trainer.global_step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.bar.set_postfix(_shown(trainer), refresh=False)
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        if self.bar is not None:
            self.bar.set_postfix(_shown(trainer), refresh=False)
            self.bar.close()

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        self.on_train_end(trainer)


def _shown(trainer: Trainer) -> dict[str, float]:
    return {name: value.item() for name, value in trainer.callback_metrics.items() if name in _SHOWN}


class Speed(Callback):
    """Logs `speed/learning_rate`, and `speed/images_per_second` since the last validation."""

    def on_train_start(self, *_: Any) -> None:
        self.images, self.since = 0, time.perf_counter()

    def on_validation_end(self, *_: Any) -> None:
        self.on_train_start()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, _: Any, batch: Any, __: int) -> None:
        labels = (batch.indices if isinstance(batch, EpisodeBatch) else batch)[1::2]
        self.images += trainer.world_size * sum(len(each.reshape(-1)) for each in labels)
        figures = {
            "speed/learning_rate": trainer.optimizers[0].param_groups[0]["lr"],
            "speed/images_per_second": self.images / (time.perf_counter() - self.since),
        }
        # As tensors on the CPU: Lightning would send plain numbers to the GPU, and wait for it.
        pl_module.log_dict({name: torch.tensor(value) for name, value in figures.items()})
