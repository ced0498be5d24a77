"""Keeps a run safe: the best network so far, a recent checkpoint to resume from, and a clean stop."""

import math
import signal
import threading
import time
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor, nn

from datamodules.system.errors import Interrupted, UserError
from fsl_baselines.evaluation.interval import Score
from metalab.checkpoint import BEST, CHECKPOINT, LAST, Checkpoint
from metalab.models.network import Network

_SAVE_EVERY = 30  # seconds
_SMALLEST_SCALE = 2**-10  # an fp16 loss scaler that has sunk below this is skipping every step


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes through the system's temporary folder, and so is not atomic on another disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        CHECKPOINT.write(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return Checkpoint.read(path).content


class Selection(Callback):
    """Keeps the network with the best validation accuracy of the whole run, whichever stage it comes from."""

    def __init__(self, folder: Path, network: Network, record: dict[str, Any]) -> None:
        self.folder, self.network, self.record = folder, network, record
        self.validation = Score(math.nan, math.nan)
        self.weights: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"validation": list(self.validation), "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.validation, self.weights = Score(*state_dict["validation"]), state_dict["weights"]

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        score = Score(*(trainer.callback_metrics[f"val/{name}"].item() for name in ("accuracy", "ci95")))
        if not score.mean < self.validation.mean:  # a tie goes to the network that has trained longer
            self.validation = score
            self.weights = {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}
            self.write()

    def restore_best(self) -> None:
        if self.weights:
            self.network.load_state_dict(self.weights)

    def write(self) -> None:
        Checkpoint.of(self.network, self.record).write(self.folder / BEST)


class Resumable(Callback):
    """Saves last.ckpt at points from which Lightning repeats the unbroken run exactly, and never a diverged one.

    Anything that makes the host wait for a GPU, or a rank for the others, is done only in the steps that log.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.signalled, self.saved_at, self.finished = 0, time.monotonic(), False

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["stage_finished"] = self.finished

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning's handlers stop within a step, or talk to other ranks from inside the handler.
        # It puts the process's own back when training ends.
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            signal.signal(number, lambda received, _: setattr(self, "signalled", received))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *step: Any) -> None:
        batches = step[-1] + 1
        trainer.should_stop |= trainer.is_last_batch or trainer.global_step == trainer.max_steps  # so it validates
        # After a checkpoint from these, Lightning would skip a validation or lose accumulated gradients.
        validating = trainer.should_stop or (trainer.enable_validation and batches % trainer.val_check_batch == 0)
        if validating or batches % trainer.accumulate_grad_batches:
            return
        logging = trainer.global_step % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]
        if logging:
            self._require_finite(trainer, pl_module)
        if logging or trainer.world_size == 1:
            self._save_or_stop(trainer, pl_module, time.monotonic() - self.saved_at > _SAVE_EVERY)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_finite(trainer, pl_module)
        self.saved_at = -math.inf

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.finished = True
        self._save_or_stop(trainer, pl_module, due=True)

    def _save_or_stop(self, trainer: Trainer, module: LightningModule, due: bool) -> None:
        stop = trainer.strategy.reduce_boolean_decision(self.signalled > 0, all=False)
        if trainer.strategy.reduce_boolean_decision(stop or due, all=False):
            self._require_finite(trainer, module)
            trainer.save_checkpoint(self.folder / LAST, weights_only=False)
            self.saved_at = time.monotonic()
        if stop:
            raise Interrupted(self.signalled or signal.SIGTERM, self.folder)

    def _require_finite(self, trainer: Trainer, module: LightningModule) -> None:
        """By the weights: a step that overflows in fp16 is skipped by the loss scaler, and does them no harm."""
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        for layer in module.modules() if scaler else ():  # but its statistics would stay infinite for good
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.track_running_stats:
                layer.get_buffer("running_mean").nan_to_num_(0, 0, 0)
                layer.get_buffer("running_var").nan_to_num_(1, 1, 1)
        stuck = scaler and scaler.get_scale() < _SMALLEST_SCALE
        if stuck or not nn.utils.get_total_norm([each.detach() for each in module.parameters()]).isfinite():
            best, stage = self.folder / BEST, module.stage
            kept = f"The best checkpoint so far is kept: {best}. " if best.exists() else ""
            raise UserError(
                f"The loss is no longer finite, by step {trainer.global_step} of the {stage} stage. {kept}"
                f"Start a new run with lower {stage} learning rates, or with trainer.precision=32-true."
            )
