"""The stages of a run, each a LightningModule under a Trainer that is made from the settings."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning import Callback, Trainer
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint as CheckpointCallback
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger

from datamodules.episodic import EpisodicDataModule
from datamodules.system.errors import UserError
from datamodules.system.hardware import Hardware
from datamodules.system.ranks import rank_and_world
from fsl_baselines.evaluation.evaluator import episodes_per_chunk
from metalab.checkpoint import LAST, Checkpoint
from metalab.models.network import Network
from metalab.settings.configs import nearest
from metalab.settings.job import literal
from metalab.settings.schema import EpisodicSettings, PretrainSettings, TrainSettings
from metalab.training.episodic import EpisodicModule
from metalab.training.module import NetworkModule
from metalab.training.pretrain import PretrainModule
from metalab.training.safekeeping import AtomicCheckpointIO, Resumable, Selection

_LOG_EVERY = 20  # steps


def train_stages(
    settings: TrainSettings,
    network: Network,
    data: EpisodicDataModule,
    hardware: Hardware,
    logger: Logger,
    selection: Selection,
    resuming: Checkpoint | None,
) -> None:
    """Leaves the network at its best validation. Each stage starts from the best one before it."""
    folder, progress = Path(settings.output_dir), resuming.content if resuming else {}
    if state := progress.get("callbacks", {}).get(selection.state_key):
        selection.load_state_dict(state)
    stages: list[tuple[str, PretrainSettings | EpisodicSettings, Callable[[], NetworkModule]]] = [
        ("pretrain", settings.pretrain, partial(pretrain_module, network, settings.pretrain)),
        ("episodic", settings.episodic, partial(episodic_module, network, settings.episodic)),
    ]
    if progress.get("stage") == "episodic":
        del stages[0]
    with network.evaluating(), torch.no_grad():
        probe = network.embed(data.stores["val"][np.zeros(1, np.int64)])
    data.evaluation_batch = episodes_per_chunk(hardware.device, data.shapes["val"], probe.numel())
    for name, recipe, make_module in stages:
        resumed = progress.get("stage") == name
        if recipe.steps and not (resumed and progress["stage_finished"]):
            torch.manual_seed(settings.seed)
            module = make_module().train()
            if settings.trainer.compile and not (name == "episodic" and settings.episodic.varied):
                module.compute_loss = torch.compile(module.compute_loss, fullgraph=True, dynamic=False)
            trainer = _trainer(settings, recipe, hardware, logger, [selection, Resumable(folder)])
            data.loader.length = recipe.steps * trainer.accumulate_grad_batches
            if name == "episodic":  # Lightning has no public way to go on along the logs' axis
                trainer.fit_loop.epoch_loop._batches_that_stepped = settings.pretrain.steps
            with warnings.catch_warnings():
                warnings.filterwarnings(
                    "ignore", "You're resuming from a checkpoint that ended"
                )  # the data resumes too
                trainer.fit(module, data, ckpt_path=folder / LAST if resumed else None)
        selection.restore_best()


def pretrain_module(network: Any, recipe: PretrainSettings) -> PretrainModule:
    return PretrainModule(
        network,
        batch_size=recipe.batch,
        rotations=recipe.rotations,
        label_smoothing=recipe.smoothing,
        filter_lr=recipe.filter_rate,
        filter_weight_decay=recipe.filter_decay,
        lr=recipe.rate,
        weight_decay=recipe.decay,
        cutmix=recipe.cutmix,
    )


def episodic_module(network: Network, recipe: EpisodicSettings) -> EpisodicModule:
    return EpisodicModule(
        network,
        frozen=recipe.frozen,
        lr=recipe.rate,
        weight_decay=recipe.decay,
        scalar_lr=recipe.scalar_rate,
        halve_every=recipe.halve_every,
        class_order=recipe.class_order,
    )


def instantiated(key: str, config: Any) -> Any:
    """By Hydra, if the config has a `_target_`."""
    try:
        return instantiate(literal(config), _convert_="all") if isinstance(config, dict) else config
    except InstantiationException as error:
        raise UserError(f"{key} cannot be made: {error.__cause__ or error}") from error


def _trainer(
    settings: TrainSettings,
    recipe: PretrainSettings | EpisodicSettings,
    hardware: Hardware,
    logger: Logger,
    own_callbacks: list[Callback],
) -> Trainer:
    """For one epoch, which is the whole stage. The user's arguments override all others."""
    given, known = instantiated("trainer", settings.trainer.arguments), inspect.signature(Trainer).parameters
    if unknown := [key for key in given if key not in known]:
        raise UserError(f"Lightning's Trainer has no argument {unknown[0]}. {nearest(unknown[0], known)}")
    callbacks = [each for each in instantiated("callbacks", settings.callbacks).values() if each]
    callbacks += _listed(given.pop("callbacks", []))
    if given.get("enable_progress_bar") is False:
        callbacks = [each for each in callbacks if not isinstance(each, ProgressBar)]
    plugins = [AtomicCheckpointIO(), *_listed(given.pop("plugins", []))]
    if SLURMEnvironment.detect() and not TorchElasticEnvironment.detect():
        # Lightning's requeueing would write and resume checkpoints of its own, beside the run's.
        plugins.append(SLURMEnvironment(auto_requeue=False))
    arguments = hardware.for_trainer() | {
        "default_root_dir": settings.output_dir,
        "logger": logger,
        "max_epochs": 1,
        "log_every_n_steps": min(_LOG_EVERY, recipe.steps),
        "num_sanity_val_steps": 0,
        "gradient_clip_val": getattr(recipe, "clip", None),
        "enable_checkpointing": any(isinstance(each, CheckpointCallback) for each in callbacks),
        "enable_progress_bar": any(isinstance(each, ProgressBar) for each in callbacks),
        "enable_model_summary": False,
    }
    if rank_and_world()[1] > 1:
        arguments |= {"devices": settings.trainer.devices, "num_nodes": settings.trainer.num_nodes}
    try:
        if not given.keys() & {"val_check_interval", "check_val_every_n_epoch"}:
            batches = -(-recipe.steps // recipe.validations) * given.get("accumulate_grad_batches", 1)
            arguments |= {"val_check_interval": batches, "check_val_every_n_epoch": None}
        return Trainer(**arguments | given, callbacks=[*callbacks, *own_callbacks], plugins=plugins)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UserError(f"Lightning's Trainer refuses these settings: {error}") from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
