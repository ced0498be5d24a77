"""Keeps a run safe: the best checkpoint, a recent one to resume from, and a clean stop."""

import signal
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from datamodules.errors import UserError
from datamodules.interval import Score
from metalab.checkpoint import BEST, LAST, Checkpoint
from metalab.training.stages import Stage

_SAVE_EVERY = 30  # seconds
_CHECK_EVERY = 20  # steps; looking at the loss makes the host wait for the GPU


class Interrupted(BaseException):
    def __init__(self, signal_number: int, folder: Path) -> None:
        super().__init__(
            f"Stopped, and saved in {folder}. To go on, run the same command with output_dir={folder} resume=true."
        )
        self.exit_code = 128 + signal_number


class Keeper(Callback):
    """Selects on validation accuracy within a stage, so that a later stage's model always replaces an earlier one's."""

    def __init__(self, folder: Path, record: Checkpoint, stage: Stage) -> None:
        self.folder, self.record, self.stage = folder, record, stage
        self.best: dict[str, Any] = {}  # its validation score and weights
        self.signalled, self.saved_at = 0, time.monotonic()
        self.losses: Tensor | float = 0.0

    def restore(self, progress: dict[str, Any]) -> None:
        self.stage.load_state_dict(progress["module"])
        self.stage.step, self.stage.optimizer_state, self.best = (
            progress["step"],
            progress["optimizer"],
            progress["best"],
        )

    @property
    def validation(self) -> Score:
        return Score(*self.best["validation"])

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning's handlers stop within a step, or talk to other ranks from inside the handler.
        # It puts the process's own back when training ends.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: setattr(self, "signalled", received))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        self.losses = self.losses + outputs["loss"].detach()
        if self.stage.step % _CHECK_EVERY == 0:
            self._require_finite()
        if not trainer.is_last_batch:  # otherwise validation comes first, and saves
            self._stop_if_signalled(trainer)
            if time.monotonic() - self.saved_at > _SAVE_EVERY:
                self._save(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_finite(*self.stage.parameters())
        if not self.best or self.stage.validation.mean > self.validation.mean:
            weights = {name: value.to("cpu", copy=True) for name, value in self.stage.network.state_dict().items()}
            self.best = {"validation": list(self.stage.validation), "weights": weights}
            if trainer.is_global_zero:
                replace(self.record, weights=weights).write(self.folder / BEST)
        self._save(trainer)
        self._stop_if_signalled(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_signalled(trainer)

    def _stop_if_signalled(self, trainer: Trainer) -> None:
        if trainer.strategy.reduce_boolean_decision(self.signalled > 0, all=False):
            self._save(trainer)
            trainer.strategy.barrier()
            raise Interrupted(self.signalled or signal.SIGTERM, self.folder)

    def _require_finite(self, *tensors: Tensor) -> None:
        if not all(torch.as_tensor(each).isfinite().all() for each in (self.losses, *tensors)):
            kept = (
                f"The best checkpoint so far is kept: {self.folder / BEST}. " if (self.folder / BEST).exists() else ""
            )
            raise UserError(
                f"The loss is no longer finite, by step {self.stage.step} of the {self.stage.name} stage. {kept}"
                f"Start a new run with lower {self.stage.name} learning rates, or with trainer.precision=32-true."
            )

    def _save(self, trainer: Trainer) -> None:
        self.saved_at = time.monotonic()
        self._require_finite(*self.stage.parameters())
        if trainer.is_global_zero:
            progress = {
                "stage": self.stage.name,
                "step": self.stage.step,
                "module": self.stage.state_dict(),
                "optimizer": trainer.optimizers[0].state_dict(),
                "best": self.best,
            }
            replace(self.record, weights=self.stage.network.state_dict(), progress=progress).write(self.folder / LAST)
