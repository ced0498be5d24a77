"""What `evaluate` and `audit` score: a checkpoint's own classifier, or another on a run's or a backbone's features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.contract import Classifier, checked
from datamodules.pictures import Classes, flatten, labels_of
from datamodules.seen import Seen
from datamodules.system.errors import UserError, note
from datamodules.system.hardware import Hardware
from fsl_baselines.backbones.features import extract
from metalab.backbones import open_backbone, run_behind
from metalab.checkpoint import Checkpoint
from metalab.facts import of_pretraining, of_run
from metalab.models.factory import create_model, model_class
from metalab.models.network import Network
from metalab.scoring import Scoring, embed_classes, inherit_from_run
from metalab.settings.job import Job
from metalab.settings.schema import ScoringSettings

_FIT_PER_CLASS = 100  # images for a classifier that learns beforehand: more cost embeddings and teach it little


@dataclass(frozen=True)
class Entrant:
    scoring: Scoring
    classify: Classifier
    features: Tensor  # of the scored images, as `classify` takes them
    facts: dict[str, Any]  # for the result
    network: Network | None = None  # if it is the classifier


def entrant_of(job: Job[ScoringSettings], hardware: Hardware) -> Entrant:
    settings = job.settings
    baseline = settings.model is not None and not issubclass(model_class(settings.model), Network)
    if not baseline and not settings.checkpoint:
        raise UserError(
            f"Give checkpoint=RUN to {job.command} a trained network, or a classifier on frozen features, "
            "such as model=logistic."
        )
    if settings.checkpoint and "backbone.name" in job.given:
        raise UserError("A checkpoint has its own encoder. Give either checkpoint= or backbone=.")
    return (_baseline if baseline else _trained)(job, hardware)


def _trained(job: Job[ScoringSettings], hardware: Hardware) -> Entrant:
    run = Checkpoint.read(path := job.require("checkpoint"))
    name, asked = run.description["name"], job.settings.model
    if any(key.startswith("model.") for key in job.given - {"model.name"}) or (asked and asked["name"] != name):
        raise UserError(f"The checkpoint holds model={name}, with its own settings. Leave out model=.")
    inherit_from_run(job, run)
    network = run.network().to(hardware.device)
    scoring = Scoring.of(job.settings, run.seen, run.seen, exact_shape=network.shape is not None)
    shape = scoring.sampler.shape
    network.check(shape.way, shape.way * shape.shot, shape.way * shape.query)
    embeddings = embed_classes(network, scoring.classes, scoring.source, hardware)
    facts = scoring.facts | {"checkpoint": path} | of_run(run, scoring.source.name)
    return Entrant(scoring, network.classify, embeddings, facts, network)


def _baseline(job: Job[ScoringSettings], hardware: Hardware) -> Entrant:
    name = job.settings.checkpoint or job.settings.backbone.name
    if run := Checkpoint.read(name) if job.settings.checkpoint else run_behind(name):
        inherit_from_run(job, run)
    settings, source = job.settings, job.settings.data
    assert settings.model is not None
    classify = create_model(**settings.model)
    facts: dict[str, Any]
    if run:
        network, seen, facts = (
            run.network().to(hardware.device),
            run.seen,
            {"checkpoint": name} | of_run(run, source.name),
        )

        def features(classes: Classes) -> Tensor:
            return network.features(embed_classes(network, classes, source, hardware))

    else:
        backbone = open_backbone(settings.backbone)
        seen = Seen({"train": backbone.classes}, {"train": backbone.photos})
        facts = {"backbone": name, "training_seed": None, "recipe": {"backbone.image_size": backbone.image_size}}
        facts |= of_pretraining(backbone.pretrained, source.name)

        def features(classes: Classes) -> Tensor:
            return extract(backbone, flatten(classes), hardware, source.fit)[:, : backbone.width].contiguous()

    scoring = Scoring.of(settings, seen, run.seen if run else None)
    if isinstance(classify, nn.Module):
        classify.to(hardware.device)
    if hasattr(classify, "fit"):
        scoring = _fit(classify, features, settings, scoring, seen)
    options = {key: value for key, value in settings.model.items() if key not in ("name", "_target_")}
    facts |= {"model": settings.model["name"], "recipe": facts["recipe"] | options}
    return Entrant(scoring, checked(classify), features(scoring.classes), scoring.facts | facts)


def _fit(
    classify: Any, features: Callable[[Classes], Tensor], settings: ScoringSettings, scoring: Scoring, seen: Seen
) -> Scoring:
    """On the training classes. A folder that has none is split as it would be for training, which changes `scoring`."""
    source, split, standard = settings.data, scoring.sampler.split, settings.data.standard
    if getattr(classify, "fit_is_optional", False) and (
        split in ("all", "train") or (standard and "train" not in standard.sizes)
    ):
        note("There are no training classes beside the scored ones, so the classifier goes without their statistics.")
        return scoring
    splits = source.for_training(scoring.sampler.shape, settings.seed)
    if split == "all":
        scoring = Scoring.of(settings, seen, Seen({each: list(classes) for each, classes in splits.items()}))
    training = {name: each[:_FIT_PER_CLASS] for name, each in splits["train"].items() if name not in scoring.classes}
    if len(training) < 2:
        raise UserError(
            "This classifier is trained on the training classes, so it cannot be scored on them. "
            "Use split=val or split=test."
        )
    found = features(training)
    classify.fit(found, torch.from_numpy(labels_of(training)).to(found.device), settings.seed)
    return scoring
