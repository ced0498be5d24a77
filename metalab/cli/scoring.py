"""Which classes and episodes `evaluate` and `audit` score on."""

from dataclasses import dataclass

from datamodules.dataset import ClassNames, Dataset
from datamodules.episodes import Sampler, Shape, fitted
from datamodules.errors import UserError
from datamodules.pictures import Classes, digests, flatten, labels_of
from metalab.checkpoint import Checkpoint
from metalab.cli.settings import Config


@dataclass(frozen=True)
class Scoring:
    dataset: Dataset
    classes: Classes
    sampler: Sampler
    left_out: list[str]  # classes that the model was trained on
    few_shot: bool  # false if some such classes were kept

    @classmethod
    def of(
        cls,
        config: Config,
        checkpoint: Checkpoint | None,
        trained: list[str],
        photos: list[bytes],
        fixed: Shape | None = None,
        recorded: ClassNames | None = None,
    ) -> "Scoring":
        """`trained` and `photos` are what the model has seen; `fixed` is its only episode shape, if it has one."""
        if checkpoint:
            _inherit(config, checkpoint)
        dataset, shape = Dataset(**config["data"]), Shape(**config["episode"])
        split, classes = dataset.for_scoring(
            config["split"], shape, config["seed"], checkpoint.classes if checkpoint else recorded
        )
        if seen := {*photos}:  # a class under a new name is still known by its photos
            holders = zip(labels_of(classes), digests(flatten(classes)), strict=True)
            trained = [
                *trained,
                *(list(classes)[label] for label in {label for label, each in holders if each in seen}),
            ]
        kept = classes if config["keep_trained_classes"] else dataset.unseen(classes, split, trained)
        counts = {name: len(pictures) for name, pictures in kept.items()}
        shape = fitted(shape, counts, split, adapt=dataset.name == "folder" and not fixed)
        left_out = [name for name in classes if name not in kept]
        return cls(dataset, kept, Sampler(counts, shape, config["seed"], split), left_out, not kept.keys() & trained)


def _inherit(config: Config, checkpoint: Checkpoint) -> None:
    stored = checkpoint.config
    if config.get("trained_on", stored["data"]["name"]) != stored["data"]["name"]:
        raise UserError(
            f"This experiment is for a checkpoint trained on {config['trained_on']}, "
            f"and this one was trained on {stored['data']['name']}."
        )
    if (
        "data.image_size" in config.given
        and "trained_on" not in config
        and config["data"]["image_size"] != checkpoint.image_size
    ):
        raise UserError(
            f"A checkpoint is evaluated at the size it was trained at, {checkpoint.image_size} px. "
            "Leave out data.image_size."
        )
    config.inherit(stored, "data", "episode", "seed")
    config["data"]["image_size"] = checkpoint.image_size
