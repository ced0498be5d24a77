"""One run: a network taken through pre-training and episodic training, selected on validation classes, and tested."""

import shlex
import time
from pathlib import Path

import torch
import torch.distributed as dist
from lightning.pytorch.loggers import Logger, TensorBoardLogger

from datamodules.augment import Augment
from datamodules.episodic import EpisodicDataModule
from datamodules.system.errors import UserError, tell
from datamodules.system.hardware import Hardware
from datamodules.system.outputs import write_json
from datamodules.system.ranks import is_first_rank
from fsl_baselines.evaluation.evaluator import accuracies, embed_once
from fsl_baselines.evaluation.result import RESULTS, Result
from metalab.checkpoint import LAST, Checkpoint
from metalab.facts import of_run
from metalab.launch import provenance, start
from metalab.models.network import Network
from metalab.output_folder import held, require_unused
from metalab.settings.job import Job, leaves
from metalab.settings.schema import TrainSettings
from metalab.training.backbone import centre_on, network_for
from metalab.training.earlier import RECIPE, inherit_recipe, require_same_images, reuse_encoder, run_in
from metalab.training.safekeeping import Selection
from metalab.training.stages import instantiated, train_stages


def train(job: Job[TrainSettings]) -> Result:
    began, hardware = time.perf_counter(), start(job)
    with held(job, is_first_rank()) as folder:
        earlier = run_in(folder)
        if resuming := earlier if job.settings.resume else None:
            inherit_recipe(job, resuming)
        elif not earlier or "stage" in earlier.content:  # one that stopped before its first step has nothing to lose
            require_unused(job)
        finished = _earlier_result(job, folder) if resuming else None
        network, data = _prepared(job, resuming, folder, hardware)
        if finished:
            tell(f"{folder} has already finished.")
            return finished
        settings = job.settings
        logger = instantiated("logger", settings.logger)
        tell(f"Training {network.name} on {settings.data.name} ({data.classes}), on {hardware}.")
        if isinstance(logger, TensorBoardLogger):
            tell(f"Watch it with: tensorboard --logdir {shlex.quote(str(folder))}")
        selection = Selection(folder, network, data.record)
        train_stages(settings, network, data, hardware, logger, selection, resuming)
        selection.write()

        scores = _test(network, data, hardware)
        facts = settings.data.facts | provenance(job, hardware) | data.cropping
        facts |= of_run(Checkpoint.of(network, data.record), settings.data.name)
        facts |= {"validation": selection.validation._asdict(), "seconds": round(time.perf_counter() - began)}
        result = Result.write(folder, data.sampler("test"), scores, **facts)
        _log_result(logger, job, result)
    return result


def _earlier_result(job: Job[TrainSettings], folder: Path) -> Result | None:
    """That of a finished run, which stands unless the user asks to replace it."""
    if job.settings.overwrite or not (folder / RESULTS).exists():
        return None
    result = Result.read(folder)
    if "episodes" in job.given and job.settings.episodes != len(result.episodes):
        raise UserError(
            f"{folder} has finished, and was tested on {len(result.episodes):,} episodes. For another test, use "
            f"`evaluate checkpoint={folder}`, or add overwrite=true to replace this one."
        )
    return result


def _prepared(
    job: Job[TrainSettings], resuming: Checkpoint | None, folder: Path, hardware: Hardware
) -> tuple[Network, EpisodicDataModule]:
    """The network and its data, with the run recorded in its folder."""
    if job.settings.pretrain.reuse:
        job.set("pretrain.steps", 0)
    network, settings = network_for(job, resuming), job.settings
    data = EpisodicDataModule.from_source(
        settings.data,
        settings.episode,
        seed=settings.seed,
        exact_shape=network.shape is not None,
        batch=settings.episodic.batch,
        augment=Augment(**settings.augment),
        varied=settings.episodic.varied,
        validation_episodes=settings.validation_episodes,
        test_episodes=settings.episodes,
    )
    # A logger's settings may hold a key to its service, and checkpoints get passed around.
    kept = {key: value for key, value in job.values().items() if key not in ("logger", "callbacks")}
    data.record["config"] = kept | {"data": data.record["config"]["data"]}
    if resuming:
        require_same_images(resuming, data, folder)
        network.load_state_dict(resuming.weights)
    elif settings.pretrain.reuse:
        reuse_encoder(settings.pretrain.reuse, network, data)
    else:
        centre_on(data.stores["train"], network, hardware)
    if dist.is_initialized():
        dist.barrier()  # every rank has looked at the folder before the first one writes to it
    if is_first_rank():
        if not resuming:
            (folder / RESULTS).unlink(missing_ok=True)  # under overwrite=true; it would mark this run as finished
        write_json(folder / "classes.json", data.record["classes"])
    state = Checkpoint(resuming.content | data.record) if resuming else Checkpoint.of(network, data.record)
    state.write(folder / LAST)
    return network, data


def _test(network: Network, data: EpisodicDataModule, hardware: Hardware) -> torch.Tensor:
    network.requires_grad_(True).eval().to(hardware.device)
    with hardware.autocast():
        embeddings = embed_once(network.embed, data.stores["test"].to(hardware.device))
    return accuracies(network.classify, embeddings, data.sampler("test"), data.episodes["test"])


def _log_result(logger: Logger, job: Job[TrainSettings], result: Result) -> None:
    recipe = {key: value for key, value in leaves(job.values()) if key.startswith(RECIPE)}
    figures = {"test/accuracy": result.accuracy, "test/ci95": result.ci95}
    if isinstance(logger, TensorBoardLogger):  # which shows settings only beside figures
        logger.log_hyperparams(recipe, figures | {"result/validation": result.facts["validation"]["mean"]})
    else:
        logger.log_hyperparams(recipe)
        logger.log_metrics(figures)
    logger.finalize("success")
