"""One run: a network taken through pre-training and episodic training, selected on validation classes, and tested."""

import shlex
import time
from contextlib import ExitStack
from pathlib import Path

import torch
import torch.distributed as dist
from filelock import FileLock, Timeout
from lightning.pytorch.loggers import Logger, TensorBoardLogger

from datamodules.augment import Augment
from datamodules.episodic import EpisodicDataModule
from datamodules.system.atomic import remove_partial
from datamodules.system.errors import UserError, tell
from datamodules.system.hardware import Hardware
from datamodules.system.outputs import write_json
from datamodules.system.ranks import is_first_rank
from fsl_baselines.evaluation.evaluator import accuracies, embed_store
from fsl_baselines.evaluation.result import Result
from metalab.checkpoint import BEST, LAST, Checkpoint
from metalab.launch import output_folder, provenance, start
from metalab.models.factory import create_model, model_class
from metalab.models.metalab import MetaLab
from metalab.models.network import Network
from metalab.settings.job import Job, leaves
from metalab.settings.schema import TrainSettings
from metalab.training.earlier import RECIPE, inherit_recipe, require_same_images, reuse_encoder, run_in
from metalab.training.safekeeping import Selection
from metalab.training.stages import instantiated, train_stages


def train(job: Job[TrainSettings]) -> Result:
    began, hardware = time.perf_counter(), start(job)
    earlier = run_in(Path(job.settings.output_dir))
    # A run that stopped before its first step, as for lack of memory, has nothing to lose to a new one.
    resuming, unstarted = earlier if job.settings.resume else None, earlier and "stage" not in earlier.content
    folder = output_folder(job, exclusive=not (resuming or unstarted))
    with ExitStack() as stack:
        if is_first_rank():
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=0))
            except Timeout:
                raise UserError(
                    f"Another process is training in {folder}. Wait, or choose another output_dir."
                ) from None
        if resuming:
            inherit_recipe(job, resuming)
        network, data = _prepared(job, resuming, folder)
        settings = job.settings
        logger = instantiated("logger", settings.logger)
        tell(f"Training {network.name} on {settings.data.name} ({data.classes}), on {hardware}.")
        if isinstance(logger, TensorBoardLogger):
            tell(f"Watch it with: tensorboard --logdir {shlex.quote(str(folder))}")
        selection = Selection(folder, network, data.record)
        train_stages(settings, network, data, hardware, logger, selection, resuming)
        selection.write()

        scores = _test(network, data, hardware)
        facts = {"model": network.name, "dataset": settings.data.name, **provenance(job, hardware), **data.cropping}
        facts |= {"validation": selection.validation._asdict(), "seconds": round(time.perf_counter() - began)}
        result = Result.write(folder, data.sampler("test"), scores, **facts)
        _log_result(logger, job, result)
    return result


def _prepared(job: Job[TrainSettings], resuming: Checkpoint | None, folder: Path) -> tuple[Network, EpisodicDataModule]:
    """The network and its data, with the run recorded in its folder."""
    if job.settings.pretrain.reuse:
        job.set("pretrain.steps", 0)
    settings = job.settings
    network = _network(settings)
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
    if dist.is_initialized():
        dist.barrier()  # every rank has looked at the folder before the first one writes to it
    if is_first_rank():
        for name in (BEST, LAST):
            remove_partial(folder / name)
        write_json(folder / "classes.json", data.record["classes"])
    state = Checkpoint(resuming.content | data.record) if resuming else Checkpoint.of(network, data.record)
    state.write(folder / LAST)
    return network, data


def _network(settings: TrainSettings) -> Network:
    name, kind = settings.model["name"], model_class(settings.model)
    if not issubclass(kind, Network):
        raise UserError(f"model={name} is fitted to each episode and has nothing to train. Evaluate it instead.")
    if not issubclass(kind, MetaLab) and (
        settings.pretrain.steps or settings.episodic.varied or settings.episodic.frozen
    ):
        raise UserError(
            f"model={name} learns from episodes of images alone. Leave pretrain.steps, "
            "episodic.varied and episodic.frozen as they are."
        )
    torch.manual_seed(settings.seed)
    return create_model(**settings.model)


def _test(network: Network, data: EpisodicDataModule, hardware: Hardware) -> torch.Tensor:
    network.requires_grad_(True).eval().to(hardware.device)
    with hardware.autocast():
        embeddings = embed_store(network.embed, data.stores["test"].to(hardware.device))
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
