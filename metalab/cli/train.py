"""`metalab train`."""

import os
import shlex
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch
import torch.distributed as dist

from datamodules.atomic import remove_partial
from datamodules.dataset import Dataset
from datamodules.episodes import Shape, fitted
from datamodules.errors import UserError, some
from datamodules.evaluation import Trial, rank_and_world
from datamodules.outputs import write_json
from datamodules.store import pack_splits
from metalab.checkpoint import BEST, LAST, Checkpoint, build_network
from metalab.cli.launch import output_folder, start
from metalab.cli.results import report, say
from metalab.cli.settings import CONSENT, Config, leaves
from metalab.training.keeper import Interrupted
from metalab.training.monitor import log_hyperparameters, open_board
from metalab.training.run import Run

# What decides a run's result, and so cannot change when it is resumed.
_RECIPE = ("data", "model", "episode", "pretrain", "episodic", "augment", "seed", "validation_episodes")


def run(config: Config) -> int:
    began = time.perf_counter()
    hardware = start(config)
    earlier = _earlier(config)
    folder = output_folder(config, exclusive=earlier is None)
    if earlier:
        config.inherit(earlier.config, *_RECIPE, "episodes")
    _settle(config, "gpu" if hardware.device.type == "cuda" else "cpu")
    if earlier:
        _require_same_recipe(config, earlier)
    _check_recipe(config)
    torch.manual_seed(config["seed"])
    network = build_network(config)

    dataset, shape = Dataset(**config["data"]), Shape(**config["episode"])
    splits = dataset.for_training(shape, config["seed"])
    adapt = dataset.name == "folder" and network.shape is None
    shapes = {
        split: fitted(shape, {name: len(each) for name, each in splits[split].items()}, split, adapt)
        for split in splits
    }
    stores = pack_splits(splits, dataset.image_size, dataset.fit)
    record = Checkpoint(
        dict(config),
        dataset.names(splits),
        {split: store.key for split, store in stores.items()},
        dataset.photos(splits["train"]),
        network.state_dict(),
        validation_photos=dataset.photos(splits["val"]),
    )
    cropping = dataset.cropping(splits["test"])
    del splits  # an archive's index of its images can take a gigabyte
    if earlier:
        if earlier.stores != record.stores:
            raise UserError(
                f"The images of {dataset.root or dataset.name} have changed since {folder} was started. Restore them, "
                "or choose another output_dir."
            )
        record = replace(record, weights=earlier.weights, progress=earlier.progress)
    elif config["pretrain"]["reuse"]:
        record.weights |= _reused_encoder(config["pretrain"]["reuse"], record)

    validation = Trial(stores["val"], shapes["val"], config["validation_episodes"], config["seed"], "val")
    board = None
    if dist.is_initialized():
        dist.barrier()  # every rank has looked at the folder before the first one writes to it
    if rank_and_world()[0] == 0:
        for name in (BEST, LAST):
            remove_partial(folder / name)
        record.write(folder / LAST)
        write_json(folder / "classes.json", record.classes)
        board = open_board(folder / "tensorboard", validation)
    classes = ", ".join(f"{len(store.counts)} {split}" for split, store in stores.items())
    say(
        f"Training {config['model']['name']} on {dataset.name} ({classes} classes), "
        f"on {hardware.device.type} in {hardware.precision}."
    )
    say(f"Watch it with: tensorboard --logdir {shlex.quote(str(folder))}")
    try:
        network, validated = Run(folder, record, stores, shapes["train"], validation, hardware, board).train()
        test = Trial(stores["test"].to(hardware.device), shapes["test"], config["episodes"], config["seed"], "test")
        with hardware.autocast():
            accuracies = test.run(network.embed, network.classify)
        seconds = round(time.perf_counter() - began)
        result = report(
            config,
            config["model"]["name"],
            test.sampler,
            accuracies,
            hardware,
            validation=validated._asdict(),
            seconds=seconds,
            **cropping,
        )
        if board:
            log_hyperparameters(
                board,
                {key: value for key, value in leaves(config) if key.startswith(_RECIPE)},
                validated.mean,
                result.mean,
            )
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(stop.exit_code)
    finally:
        if board:
            board.close()
    if config["episodic"].get("class_order"):
        from metalab.cli import audit

        say("This run was trained on queries in class order. Its audit:")
        audit.examine(Config("audit", [f"checkpoint={folder}", f"output_dir={folder}"]), hardware)
    return 0


def _earlier(config: Config) -> Checkpoint | None:
    """With nothing to resume yet, resume=true starts the run, so that one command can be repeated until it ends."""
    last = Path(config["output_dir"]) / LAST
    return Checkpoint.read(last) if config["resume"] and last.exists() else None


def _settle(config: Config, device: str) -> None:
    """Make the settings mean the same wherever the checkpoint is opened."""
    for stage in ("pretrain", "episodic"):
        config[stage] |= {key: value[device] for key, value in config[stage].items() if isinstance(value, dict)}
    if config["data"]["root"]:
        config["data"]["root"] = os.path.abspath(config["data"]["root"])
    if config["pretrain"]["reuse"]:
        config["pretrain"]["steps"] = 0


def _check_recipe(config: Config) -> None:
    name = config["model"]["name"]
    if name in ("metalab_paper", "maml") and (
        config["pretrain"]["steps"] or config["episodic"]["varied"] or config["episodic"]["frozen"]
    ):
        raise UserError(
            f"model={name} learns from episodes of images alone. Leave pretrain.steps, "
            "episodic.varied and episodic.frozen as they are."
        )
    if config["pretrain"]["batch"] < 2:
        raise UserError("pretrain.batch must be at least 2, for BatchNorm.")


def _require_same_recipe(config: Config, earlier: Checkpoint) -> None:
    now, then = (dict(leaves({section: each[section] for section in _RECIPE})) for each in (config, earlier.config))
    free = ("data.root", CONSENT)  # the images may have moved
    changed = [key for key in then if now.get(key) != then[key] and key not in free]
    if changed:
        differences = some((f"{key}={then[key]} (now {now.get(key)})" for key in changed), 3)
        raise UserError(
            f"{config['output_dir']} was started with {differences}. Resume with its own settings, "
            "or choose another output_dir."
        )


def _reused_encoder(path: str, record: Checkpoint) -> dict[str, torch.Tensor]:
    other = Checkpoint.read(path)
    layers = [
        {key: each.config["model"].get(key) for key in ("name", "hidden", "embedding", "colour_space", "groups")}
        for each in (other, record)
    ]
    # An encoder that was trained or selected on other classes may have seen this run's test classes.
    if layers[0] != layers[1] or any(other.stores[split] != record.stores[split] for split in ("train", "val")):
        raise UserError(
            f"pretrain.reuse: {path} has another LabNet or other training or validation images. Give a run on the "
            "same data, with the same widths."
        )
    return {name: weight for name, weight in other.weights.items() if name.startswith("encoder.")}
