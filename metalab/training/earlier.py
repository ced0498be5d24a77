"""What a run takes from an earlier one: its settings, to resume it, or its encoder."""

from pathlib import Path

from datamodules.episodic import EpisodicDataModule
from datamodules.system.errors import UserError, first_few
from metalab.checkpoint import BEST, LAST, Checkpoint
from metalab.models.metalab import MetaLab
from metalab.models.network import Network
from metalab.settings.job import NEVER_INHERITED, Job, leaves
from metalab.settings.schema import TrainSettings

# What decides a run's result, and so cannot change when it is resumed.
RECIPE = ("data", "model", "backbone", "episode", "pretrain", "episodic", "augment", "seed", "validation_episodes")
# But the images may have moved, and memory may have run out.
_FREE = ("data.root", "backbone.weights", "data.labels", "pretrain.batch", "episodic.batch", *NEVER_INHERITED)
_ENCODER = ("name", "hidden", "embedding", "colour_space", "groups", "labnet", "resolution")


def run_in(folder: Path) -> Checkpoint | None:
    """The state of the run in the folder. With none, resume=true starts one, so that a command can be repeated."""
    if not (folder / LAST).exists():
        return None
    last = Checkpoint.read(folder / LAST)
    if (folder / BEST).exists():  # then it has begun, even if it had no step to take
        last.content.setdefault("stage", None)
    return last


def inherit_recipe(job: Job[TrainSettings], earlier: Checkpoint) -> None:
    folder = job.settings.output_dir
    if "pretrain" not in earlier.config:
        raise UserError(f"{folder} was written by a Trainer of your own. Resume it with that Trainer's ckpt_path.")
    job.inherit(earlier.config, *RECIPE, "episodes")
    for key, value in earlier.config["trainer"].items():  # such as accumulate_grad_batches, but not the hardware
        if key not in job.config.trainer and not isinstance(value, dict | list):  # those could name code to run
            job.set(f"trainer.{key}", value)
    started = {"backbone": {"name": "labnet"}} | earlier.config  # which was once the only one
    now, then = (dict(leaves({key: each[key] for key in RECIPE})) for each in (job.values(), started))
    if changed := [key for key in then if now.get(key) != then[key] and key not in _FREE]:
        differences = first_few((f"{key}={then[key]} (now {now.get(key)})" for key in changed), 3)
        raise UserError(
            f"{folder} was started with {differences}. Resume with its own settings, or choose another output_dir."
        )


def require_same_images(earlier: Checkpoint, data: EpisodicDataModule, folder: Path) -> None:
    if earlier.content["stores"] != data.record["stores"]:
        source = data.record["config"]["data"]
        raise UserError(
            f"The images of {source['root'] or source['name']} have changed since {folder} was started. "
            "Restore them, or choose another output_dir."
        )


def reuse_encoder(path: str, network: Network, data: EpisodicDataModule) -> None:
    other = Checkpoint.read(path)
    # An encoder that was trained or selected on other classes may have seen this run's test classes.
    if any(other.content.get("stores", {}).get(split) != data.record["stores"][split] for split in ("train", "val")):
        raise UserError(f"pretrain.reuse: {path} has other training or validation images. Give a run on the same data.")
    if (backbone := other.description.get("backbone", "labnet")) != network.description.get("backbone"):
        raise UserError(f"pretrain.reuse: {path} is a run on another backbone, {backbone}. Give a run on the same.")
    differing = [
        f"model.{key}={own}" for key in _ENCODER if (own := other.description.get(key)) != network.description.get(key)
    ]
    if differing or not isinstance(network, MetaLab):
        raise UserError(f"pretrain.reuse: {path} has another LabNet. Reuse it with {' '.join(differing)}.")
    network.encoder.load_state_dict(other.network().encoder.state_dict())
