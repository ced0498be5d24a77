"""What a stage shows while it trains: a progress bar, and scalars and pictures in TensorBoard."""

import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch.utils.tensorboard import SummaryWriter

from datamodules.evaluation import Trial
from datamodules.parallel import progress
from metalab.models import GraphNetwork
from metalab.training.figures import edge_maps, episode_channels
from metalab.training.stages import EpisodicTraining, Stage

_LOG_EVERY = 20  # steps


class Monitor(Callback):
    def __init__(self, writer: SummaryWriter, stage: Stage, trial: Trial) -> None:
        self.writer, self.stage, self.trial = writer, stage, trial
        self.shown: dict[str, str] = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = progress(self.stage.name, total=self.stage.recipe["steps"], initial=self.stage.step, unit="step")

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.images, self.since = 0, time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, _: int
    ) -> None:
        self.images += trainer.world_size * sum(labels.numel() for labels in batch[1::2])
        if self.stage.step % _LOG_EVERY == 0 or trainer.is_last_batch:
            loss = outputs["loss"].item()
            rate = trainer.optimizers[0].param_groups[0]["lr"]
            speed = self.images / (time.perf_counter() - self.since)
            self._log(
                {
                    "loss/total": loss,
                    **outputs["figures"],
                    "speed/learning_rate": rate,
                    "speed/images_per_second": speed,
                }
            )
            self._show(loss=f"{loss:.3f}")
            self.on_train_epoch_start(trainer, pl_module)
        self.bar.update()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        mean, ci95 = self.stage.validation
        self._log({"validation/accuracy": mean, "validation/lower": mean - ci95, "validation/upper": mean + ci95})
        self._show(validation=str(self.stage.validation))
        if isinstance(self.stage, EpisodicTraining) and isinstance(self.stage.network, GraphNetwork):
            self._draw(self.stage.network)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    def _log(self, figures: dict[str, Any]) -> None:
        for name, value in figures.items():
            self.writer.add_scalar(f"{self.stage.name}_{name}", value, self.stage.step)

    def _show(self, **figures: str) -> None:
        self.shown |= figures
        self.bar.set_postfix(self.shown, refresh=False)

    @torch.no_grad()
    def _draw(self, network: GraphNetwork) -> None:
        """The edges of the first validation episode."""
        support, support_labels, query, query_labels = (field[0] for field in self.trial.sampler[:1])
        with network.evaluating():
            first, rest = (network.embed(self.trial.store[indices])[None] for indices in (support, query))
            generations = list(
                network.generations(first, torch.from_numpy(support_labels)[None].to(first.device), rest)
            )
        self.writer.add_image(
            "graphs/edges_by_generation", edge_maps(generations, query_labels), self.stage.step, dataformats="HWC"
        )


def open_board(folder: Path, trial: Trial) -> SummaryWriter:
    """A TensorBoard writer that already holds an episode's picture and the layout of the interval charts."""
    writer = SummaryWriter(str(folder), flush_secs=10)
    charts = {
        stage: ["Margin", [f"{stage}_validation/{name}" for name in ("accuracy", "lower", "upper")]]
        for stage in ("pretrain", "episodic")
    }
    writer.add_custom_scalars({"Validation accuracy with its 95% interval": charts})
    support, _, query, _ = (field[0] for field in trial.sampler[:1])
    writer.add_image(
        "episode/rgb_L_a_b", episode_channels(trial.store[support], trial.store[query]), 0, dataformats="HWC"
    )
    return writer


def log_hyperparameters(writer: SummaryWriter, settings: dict[str, Any], validation: float, test: float) -> None:
    flat = {key: value if isinstance(value, int | float) else str(value) for key, value in settings.items()}
    writer.add_hparams(flat, {"result/validation": validation, "result/test": test}, run_name=".")
