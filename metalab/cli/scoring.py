"""Which classes and episodes `evaluate` and `audit` score on."""

from dataclasses import dataclass
from typing import Any

from datamodules.dataset import Dataset
from datamodules.episodes import Sampler, Shape, fitted
from datamodules.errors import UserError, note
from datamodules.pictures import Classes
from datamodules.seen import Seen
from metalab.checkpoint import Checkpoint
from metalab.cli.settings import Config


@dataclass(frozen=True)
class Scoring:
    dataset: Dataset
    classes: Classes
    sampler: Sampler
    left_out: list[str]  # classes that the model was trained or selected on
    few_shot: bool  # false if some such classes were kept

    @classmethod
    def of(
        cls,
        config: Config,
        checkpoint: Checkpoint | None,
        seen: Seen,
        fixed: Shape | None = None,
        recorded: Seen | None = None,
    ) -> "Scoring":
        """`fixed` is the model's only episode shape, if it has one; `recorded` splits a folder, failing a run."""
        if checkpoint:
            _inherit(config, checkpoint)
        dataset, shape = Dataset(**config["data"]), Shape(**config["episode"])
        split, classes = dataset.for_scoring(
            config["split"], shape, config["seed"], checkpoint.seen if checkpoint else recorded
        )
        keep = config["keep_trained_classes"]
        kept = classes if keep else dataset.unseen(classes, split, seen)
        few_shot = not (keep and dataset.familiar(classes, split, seen))
        if not few_shot:
            note("The model was trained or selected on some of these classes, so this is not a few-shot result.")
        counts = {name: len(pictures) for name, pictures in kept.items()}
        shape = fitted(shape, counts, split, adapt=dataset.name == "folder" and not fixed)
        left_out = [name for name in classes if name not in kept]
        return cls(dataset, kept, Sampler(counts, shape, config["seed"], split), left_out, few_shot)

    @property
    def facts(self) -> dict[str, Any]:
        """What a result must say of its classes and images."""
        facts = {"trained_classes_left_out": self.left_out, "few_shot": self.few_shot}
        return facts | self.dataset.cropping(self.classes)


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
