"""Scoring a checkpoint, or a classifier on a frozen backbone's features."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from datamodules.contract import Classifier
from datamodules.pictures import Classes, flatten, labels_of
from datamodules.seen import Seen
from datamodules.system.errors import UserError, note
from datamodules.system.hardware import Hardware
from datamodules.system.ranks import is_first_rank
from fsl_baselines.backbones.features import extract
from fsl_baselines.evaluation.evaluator import accuracies
from fsl_baselines.evaluation.result import Result
from fsl_baselines.identifier import IDENTIFIER
from fsl_baselines.identifier.scoring import IdentifierResult
from metalab.backbones import of_run, open_backbone, run_behind
from metalab.checkpoint import Checkpoint
from metalab.identifier import evaluate_identifier
from metalab.launch import provenance, start
from metalab.models.factory import create_model, model_class
from metalab.models.network import Network
from metalab.output_folder import claimed
from metalab.scoring import Scoring, embed_for_scoring, inherit_from_run
from metalab.settings.job import Job
from metalab.settings.schema import EvaluateSettings

_FIT_PER_CLASS = 100  # images for a classifier that learns beforehand: more cost embeddings and teach it little


class _Prepared(NamedTuple):
    scoring: Scoring
    classify: Classifier
    features: Tensor
    facts: dict[str, Any]  # for the result


def evaluate(job: Job[EvaluateSettings]) -> Result | IdentifierResult:
    if job.settings.checkpoint and IDENTIFIER.is_at(job.settings.checkpoint):
        return evaluate_identifier(job)
    hardware, settings = start(job), job.settings
    baseline = settings.model is not None and not issubclass(model_class(settings.model), Network)
    if not baseline and not settings.checkpoint:
        raise UserError(
            "Give checkpoint=RUN to evaluate a trained network, or a classifier on frozen features, "
            "such as model=logistic."
        )
    if settings.checkpoint and "backbone.name" in job.given:
        raise UserError("A checkpoint has its own encoder. Give either checkpoint= or backbone=.")
    with claimed(job, is_first_rank()) as folder:
        scoring, classify, features, facts = (_baseline if baseline else _trained)(job, hardware)
        scores = accuracies(classify, features, scoring.sampler, settings.episodes)
        return Result.write(folder, scoring.sampler, scores, **provenance(job, hardware) | scoring.facts | facts)


def _trained(job: Job[EvaluateSettings], hardware: Hardware) -> _Prepared:
    checkpoint = Checkpoint.read(path := job.require("checkpoint"))
    name, asked = checkpoint.description["name"], job.settings.model
    if any(key.startswith("model.") for key in job.given - {"model.name"}) or (asked and asked["name"] != name):
        raise UserError(f"The checkpoint holds model={name}, with its own settings. Leave out model=.")
    network, scoring, _, embeddings = embed_for_scoring(job, checkpoint, hardware)
    return _Prepared(scoring, network.classify, embeddings, {"model": name, "checkpoint": path})


def _baseline(job: Job[EvaluateSettings], hardware: Hardware) -> _Prepared:
    backbone_name = job.settings.checkpoint or job.settings.backbone.name
    if run := run_behind(backbone_name):
        inherit_from_run(job, run)
    settings, source = job.settings, job.settings.data
    assert settings.model is not None
    classify, backbone = create_model(**settings.model), of_run(run) if run else open_backbone(settings.backbone)
    seen = run.seen if run else Seen({"train": backbone.classes}, {"train": backbone.photos})
    scoring = Scoring.of(settings, seen, run.seen if run else None)
    facts = {"model": settings.model["name"], "backbone": backbone_name}

    def features(classes: Classes) -> Tensor:
        return extract(backbone, flatten(classes), hardware, source.fit)[:, : backbone.width].contiguous()

    if hasattr(classify, "fit"):  # it learns on training classes, so a folder is split as it would be for training
        splits = source.for_training(scoring.sampler.shape, settings.seed)
        if scoring.sampler.split == "all":
            scoring = Scoring.of(settings, seen, Seen({split: list(classes) for split, classes in splits.items()}))
        training = {
            name: each[:_FIT_PER_CLASS] for name, each in splits["train"].items() if name not in scoring.classes
        }
        if len(training) < 2:
            raise UserError(
                f"model={facts['model']} is trained on the training classes, so it cannot be scored on them. "
                "Use split=val or split=test."
            )
        classify.fit(features(training), torch.from_numpy(labels_of(training)), settings.seed)
    if backbone.pretrained and source.name in ("mini_imagenet", "tiered_imagenet"):
        note(f"Backbones pretrained on ImageNet have seen the test classes of {source.name}: report this figure apart.")
        facts["few_shot"] = False
    return _Prepared(scoring, classify, features(scoring.classes), facts)
