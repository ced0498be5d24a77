"""`metalab evaluate`."""

from typing import Any

import torch
from hydra.utils import get_class
from torch import Tensor

from datamodules.contract import Classifier
from datamodules.errors import UserError, note
from datamodules.evaluation import accuracies, embed_store
from datamodules.hardware import Hardware
from datamodules.pictures import Classes, flatten, labels_of
from datamodules.seen import Seen
from datamodules.store import Store
from fsl_baselines.classifiers.relation import Relation
from fsl_baselines.features import extract
from metalab.checkpoint import NETWORKS, Checkpoint
from metalab.cli.backbones import of_run, open_backbone, run_behind
from metalab.cli.launch import output_folder, start
from metalab.cli.results import report
from metalab.cli.scoring import Scoring
from metalab.cli.settings import Config

_RELATION_PER_CLASS = 100  # images: more cost embeddings and teach it little
Prepared = tuple[Scoring, Classifier, Tensor, dict[str, Any]]  # ..., the features, and facts for the result


def run(config: Config) -> None:
    hardware = start(config)
    name = config.get("model", {}).get("name")
    baseline = name is not None and name not in NETWORKS
    if not baseline and not config["checkpoint"]:
        raise UserError(
            "Give checkpoint=RUN to evaluate a trained network, or a classifier on frozen features, "
            "such as model=logistic."
        )
    if config["checkpoint"] and "backbone.name" in config.given:
        raise UserError("A checkpoint has its own encoder. Give either checkpoint= or backbone=.")
    output_folder(config, exclusive=True)
    scoring, classify, features, facts = (_baseline if baseline else _trained)(config, hardware)
    scores = accuracies(classify, features, scoring.sampler, config["episodes"])
    report(config, facts.pop("model"), scoring.sampler, scores, hardware, **scoring.facts | facts)


def _trained(config: Config, hardware: Hardware) -> Prepared:
    checkpoint = Checkpoint.read(config["checkpoint"])
    name = checkpoint.config["model"]["name"]
    if (
        any(key.startswith("model.") for key in config.given - {"model.name"})
        or config.get("model", {"name": name})["name"] != name
    ):
        raise UserError(f"The checkpoint holds model={name}, with its own settings. Leave out model=.")
    network = checkpoint.network().to(hardware.device)
    scoring = Scoring.of(config, checkpoint, checkpoint.seen, network.shape)
    shape = scoring.sampler.shape
    network.check(shape.way, shape.way * shape.shot, shape.way * shape.query)
    store = Store(scoring.classes, checkpoint.image_size, scoring.dataset.fit).to(hardware.device)
    with hardware.autocast():
        embeddings = embed_store(network.embed, store)
    return scoring, network.classify, embeddings, {"model": name, "checkpoint": config["checkpoint"]}


def _baseline(config: Config, hardware: Hardware) -> Prepared:
    options = dict(config["model"])
    name = options.pop("name")
    classify = get_class(options.pop("_target_"))(**options)
    if config["checkpoint"]:
        config["backbone"]["name"] = config["checkpoint"]
    checkpoint = run_behind(config["backbone"]["name"])
    backbone = of_run(checkpoint) if checkpoint else open_backbone(config["backbone"])
    seen = checkpoint.seen if checkpoint else Seen({"train": backbone.classes}, {"train": backbone.photos})
    scoring = Scoring.of(config, checkpoint, seen)
    dataset, facts = scoring.dataset, {"model": name, "backbone": config["backbone"]["name"]}

    def features(classes: Classes) -> Tensor:
        return extract(backbone, flatten(classes), hardware, dataset.fit)[:, : backbone.width].contiguous()

    if isinstance(classify, Relation):
        # It learns on training classes, so a folder is split as it would be for training.
        splits = dataset.for_training(scoring.sampler.shape, config["seed"])
        if scoring.sampler.split == "all":
            recorded = Seen({split: list(classes) for split, classes in splits.items()})
            scoring = Scoring.of(config, None, seen, recorded=recorded)
        training = {
            name: pictures[:_RELATION_PER_CLASS]
            for name, pictures in splits["train"].items()
            if name not in scoring.classes
        }
        if len(training) < 2:
            raise UserError(
                "model=relation is trained on the training classes, so it cannot be scored on them. "
                "Use split=val or split=test."
            )
        classify.fit(
            features(training),
            torch.from_numpy(labels_of(training)),
            config["seed"],
        )
    if backbone.pretrained and dataset.name in ("mini_imagenet", "tiered_imagenet"):
        note(
            f"Backbones pretrained on ImageNet have seen the test classes of {dataset.name}: report this figure apart."
        )
        facts["few_shot"] = False
    return scoring, classify, features(scoring.classes), facts
