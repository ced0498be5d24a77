"""One run: a network taken through pre-training and episodic training, selected on validation classes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from datamodules.augment import Augment
from datamodules.episodes import Shape
from datamodules.episodic import EpisodicDataModule
from datamodules.evaluation import Trial, rank_and_world
from datamodules.hardware import Hardware
from datamodules.interval import Score
from datamodules.steps import StepDataModule, WholeClassDataModule, step_trainer
from datamodules.store import Store
from metalab.checkpoint import BEST, Checkpoint
from metalab.models import MetaLab
from metalab.network import Network
from metalab.training.keeper import Keeper
from metalab.training.monitor import Monitor
from metalab.training.stages import EpisodicTraining, Pretraining, Stage


@dataclass
class Run:
    folder: Path
    record: Checkpoint  # the settings and the data; its weights and progress are where the run starts
    stores: Mapping[str, Store]
    shape: Shape  # of the training episodes
    validation: Trial
    hardware: Hardware
    board: SummaryWriter | None  # on the first rank only

    def train(self) -> tuple[Network, Score]:
        """The selected network and its validation score."""
        config, progress = self.record.config, self.record.progress
        network = self.record.network().train()
        if config["trainer"]["compile"]:
            network.encoder.compile()  # in place, so that the weights keep their names
        stages: dict[str, Callable[[Network], tuple[Stage, StepDataModule]]] = {
            "pretrain": self._pretraining,
            "episodic": self._episodic,
        }
        names = [name for name in stages if config[name]["steps"]]
        validation = Score(float("nan"), float("nan"))
        for name in names[names.index(progress["stage"]) if progress else 0 :]:
            stage, data = stages[name](network)
            keeper = Keeper(self.folder, self.record, stage)
            if progress and progress["stage"] == name:
                keeper.restore(progress)
            data.step = stage.step
            if data.step < data.steps:
                monitor = [Monitor(self.board, stage, self.validation)] if self.board else []
                options = {key: config["trainer"][key] for key in ("devices", "num_nodes")}
                trainer = step_trainer(
                    data,
                    self.hardware,
                    callbacks=[*monitor, keeper],
                    gradient_clip_val=stage.recipe.get("clip"),
                    **options,
                )
                trainer.fit(stage, datamodule=data)
            network.load_state_dict(keeper.best["weights"])
            validation = keeper.validation
        if rank_and_world()[0] == 0:
            replace(self.record, weights=network.state_dict(), progress={}).write(self.folder / BEST)
        return network.requires_grad_(True).eval().to(self.hardware.device), validation

    def _options(self, name: str) -> dict[str, Any]:
        config = self.record.config
        recipe = config[name]
        return {
            "trials": {"val": self.validation},
            "batch": recipe["batch"],
            "steps": recipe["steps"],
            "epoch_steps": -(-recipe["steps"] // recipe["validations"]),
            "augment": Augment(**config["augment"]),
            "seed": config["seed"],
        }

    def _pretraining(self, network: Network) -> tuple[Stage, StepDataModule]:
        assert isinstance(network, MetaLab)
        config = self.record.config
        torch.manual_seed(config["seed"])
        stage = Pretraining(network, config["pretrain"], config["seed"], len(self.stores["train"].counts))
        return stage, WholeClassDataModule(self.stores, **self._options("pretrain"))

    def _episodic(self, network: Network) -> tuple[Stage, StepDataModule]:
        recipe = self.record.config["episodic"]

        def frozen(images: Tensor) -> Tensor:
            with self.hardware.autocast(), network.evaluating():
                return network.embed(images)

        encoder = frozen if recipe["frozen"] else None
        data = EpisodicDataModule(
            self.stores, self.shape, varied=recipe["varied"], encoder=encoder, **self._options("episodic")
        )
        return EpisodicTraining(network, recipe, self.record.config["seed"]), data
