"""The identifier, with every backbone that the commands take."""

from pathlib import Path
from typing import Any

import fsl_baselines.identifier
from datamodules.sources.own import read_pooled
from datamodules.system.errors import UserError
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.identifier import IDENTIFIER
from fsl_baselines.identifier.references import Answer
from fsl_baselines.study.protocol import StudyProtocol
from metalab.backbones import backbone_for, open_backbone, restore
from metalab.launch import output_folder, start
from metalab.settings.job import Job
from metalab.settings.schema import FitSettings, PredictSettings
from metalab.with_support import identify


class Identifier(fsl_baselines.identifier.Identifier):
    """`backbone` may be a preset such as "resnet18", any timm name, a run's folder or a fine-tuned backbone's."""

    @staticmethod
    def open_backbone(name: str | Path) -> Backbone:
        settings = Job[FitSettings]("fit", {"backbone": name}).settings.backbone
        if settings.finetune:
            raise UserError("Fine-tune with `metalab fit backbone=finetuned`, then give backbone=OUTPUT_DIR/backbone.")
        return open_backbone(settings)

    @staticmethod
    def restore_backbone(stored: dict[str, Any]) -> Backbone:
        return restore(stored)


def fit(job: Job[FitSettings]) -> Identifier:
    """A new identifier or, on resuming, the one in the output folder with more photos. Saves it there."""
    root, hardware, settings = job.require("data.root"), start(job), job.settings
    resuming = settings.resume and Path(settings.output_dir, IDENTIFIER.files[0]).exists()
    folder = output_folder(job, exclusive=not resuming)
    if resuming:
        earlier = Identifier.load(folder)
        if any(key.startswith("backbone.") for key in job.given) and not (
            earlier.backbone.classes
            if settings.backbone.finetune
            else open_backbone(settings.backbone).digest == earlier.backbone.digest
        ):
            raise UserError(
                f"{folder} was fitted with another backbone than {settings.backbone.name}. "
                "Leave out backbone=, or choose another output_dir."
            )
        identifier = earlier.add(root, hardware)
    else:
        classes = read_pooled(root)
        identifier = Identifier.of(classes, root, backbone_for(settings, classes, hardware, StudyProtocol()), hardware)
    identifier.save(folder)
    return identifier


def predict(job: Job[PredictSettings]) -> list[Answer]:
    """By an identifier, or by a run with reference photos."""
    model, images, hardware = Path(job.require("checkpoint")), job.require("images"), start(job)
    support = job.settings.support
    if not support and (model.suffix == ".ckpt" or (model.is_dir() and any(model.glob("*.ckpt")))):
        raise UserError(
            f"{model} is a MetaLab run, which needs reference photos. Give support=PHOTOS, "
            "with a folder for each class."
        )
    if support and (model / IDENTIFIER.files[0]).exists():
        raise UserError(
            f"{model} is an identifier, which has its own reference photos. Add to them with `metalab fit resume=true`."
        )
    output_folder(job, exclusive=False)
    return identify(model, support, images, hardware) if support else Identifier.load(model).predict(images, hardware)
