"""Which classes and episodes `evaluate` and `audit` score on."""

import os
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from datamodules.embedding_cache import cached_embeddings
from datamodules.episodes import Sampler, feasible_shape
from datamodules.pictures import Classes, counts_of, groups_of
from datamodules.seen import Seen
from datamodules.source import DataSource
from datamodules.store import Store, store_key
from datamodules.system.errors import UserError, note
from datamodules.system.hardware import Hardware
from fsl_baselines.evaluation.evaluator import embed_store
from metalab.checkpoint import Checkpoint
from metalab.models.network import Network
from metalab.settings.job import Job
from metalab.settings.schema import ScoringSettings


@dataclass(frozen=True)
class Scoring:
    source: DataSource
    classes: Classes
    sampler: Sampler
    left_out: list[str]  # classes that the model was trained or selected on
    few_shot: bool  # false if some such classes were kept

    @classmethod
    def of(cls, settings: ScoringSettings, seen: Seen, recorded: Seen | None, exact_shape: bool = False) -> "Scoring":
        """`seen` is what the model has met, and `recorded` how a folder was split for it."""
        source, keep = settings.data, settings.keep_trained_classes
        split, classes = source.for_scoring(settings.split, settings.episode, settings.seed, recorded)
        kept = classes if keep else source.unseen(classes, split, seen)
        few_shot = not (keep and source.familiar(classes, split, seen))
        if not few_shot:
            note("The model was trained or selected on some of these classes, so this is not a few-shot result.")
        counts, groups = counts_of(kept), groups_of(kept)
        shape = feasible_shape(settings.episode, counts, split, source.name == "folder" and not exact_shape, groups)
        left_out = [name for name in classes if name not in kept]
        return cls(source, kept, Sampler(counts, shape, settings.seed, split, groups), left_out, few_shot)

    @property
    def facts(self) -> dict[str, Any]:
        """What a result must say of its classes and images."""
        facts = {**self.source.facts, "trained_classes_left_out": self.left_out, "few_shot": self.few_shot}
        return facts | self.source.cropping(self.classes)


def embed_classes(network: Network, classes: Classes, source: DataSource, hardware: Hardware) -> Tensor:
    """Their images are packed only if their embeddings are not in the cache."""
    size, device = source.image_size, hardware.device

    def compute() -> Tensor:
        return embed_store(network.embed, Store(classes, size, source.fit).to(device))

    with hardware.autocast():
        return cached_embeddings(network.embed, store_key(classes, size, source.fit), size, device, compute)


def inherit_from_run(job: Job[ScoringSettings], checkpoint: Checkpoint) -> None:
    """The data, episode and seed that are not given become the run's own."""
    settings, size = job.settings, checkpoint.image_size
    if "data" not in checkpoint.config:
        if "data.name" not in job.given:
            raise UserError("This checkpoint does not record its data. Give data=, with classes that it has not seen.")
        note("This checkpoint does not record its training classes, so none can be left out.")
    elif settings.trained_on not in (None, trained_on := checkpoint.config["data"]["name"]):
        raise UserError(
            f"This experiment is for a checkpoint trained on {settings.trained_on}, "
            f"and this one was trained on {trained_on}."
        )
    if size and "data.image_size" in job.given and not settings.trained_on and settings.data.image_size != size:
        raise UserError(
            f"A checkpoint is evaluated at the size it was trained at, {size} px. Leave out data.image_size."
        )
    job.inherit(checkpoint.config, "data", "episode", "seed")
    own_root, root = checkpoint.config.get("data", {}).get("root"), settings.data.root
    if root and os.path.abspath(root) != own_root:  # the run's sheet and layout are those of its own folder
        job.set("data.labels", settings.data.labels)
        job.set("data.layout", settings.data.layout)
    job.set("data.image_size", size or settings.data.image_size)
