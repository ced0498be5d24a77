"""The identifier, with every backbone that the commands take."""

from pathlib import Path
from typing import Any

import fsl_baselines.identifier
from datamodules.sources.own import PhotoFolder, read_collection
from datamodules.system.errors import UserError, first_few, tell
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.identifier import IDENTIFIER, references_in
from fsl_baselines.identifier.answers import Answer
from fsl_baselines.identifier.merging import counted
from fsl_baselines.identifier.scoring import IdentifierResult
from fsl_baselines.identifier.tables import write_expectation, write_predictions, write_suspects
from fsl_baselines.study.protocol import StudyProtocol
from metalab.backbones import backbone_for, open_backbone, restore
from metalab.launch import provenance, start
from metalab.output_folder import claimed, held
from metalab.settings.job import Job
from metalab.settings.schema import FitSettings, PredictSettings, ScoringSettings
from metalab.with_support import identify

_FOR_AN_IDENTIFIER = (
    "data.name",
    "data.root",
    "data.labels",
    "data.layout",
    "trainer.accelerator",
    "trainer.precision",
)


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


def fit(job: Job[FitSettings]) -> str:
    """A new identifier or, on resuming, the one in the output folder with more photos. Returns what to expect of it."""
    root, hardware, settings = job.require("data.root"), start(job), job.settings
    if settings.resume and not Path(settings.output_dir, IDENTIFIER.files[0]).exists():
        raise UserError(
            f"{settings.output_dir} holds no identifier to add to. Check output_dir, or leave out resume=true to fit "
            "a new one."
        )
    with (held if settings.resume else claimed)(job) as folder:
        if settings.resume:
            earlier = _resumed(job, folder)
            identifier = earlier.add(root, hardware, labels=settings.data.labels, layout=settings.data.layout)
        else:
            classes = read_collection(settings.data).classes
            backbone = backbone_for(settings, classes, hardware, StudyProtocol())
            identifier = Identifier.of(references_in(classes, root, backbone, hardware), backbone)
            tell(f"Added {counted(identifier.references.classes)}")
        identifier.save(folder)
        return f"{write_suspects(identifier, folder / 'suspects.csv')}\n\n{write_expectation(identifier, folder)}"


def _resumed(job: Job[FitSettings], folder: Path) -> Identifier:
    earlier, asked = Identifier.load(folder), job.settings.backbone
    if any(key.startswith("backbone.") for key in job.given) and not (
        earlier.backbone.classes if asked.finetune else open_backbone(asked).digest == earlier.backbone.digest
    ):
        raise UserError(
            f"{folder} was fitted with another backbone than {asked.name}. "
            "Leave out backbone=, or choose another output_dir."
        )
    return earlier


def predict(job: Job[PredictSettings]) -> list[Answer]:
    """By an identifier, or by a run with reference photos. Writes predictions.csv."""
    model, images, hardware = Path(job.require("checkpoint")), job.require("images"), start(job)
    support = job.settings.support
    if not support and (model.suffix == ".ckpt" or (model.is_dir() and any(model.glob("*.ckpt")))):
        raise UserError(
            f"{model} is a MetaLab run, which needs reference photos. Give support=PHOTOS, "
            "with a folder for each class."
        )
    if support and IDENTIFIER.is_at(model):
        raise UserError(
            f"{model} is an identifier, which has its own reference photos. Add to them with `metalab fit resume=true`."
        )
    with claimed(job) as folder:
        found = (
            identify(model, support, images, hardware) if support else Identifier.load(model).predict(images, hardware)
        )
        write_predictions(found, folder / "predictions.csv")
    return found


def evaluate_identifier(job: Job[ScoringSettings]) -> IdentifierResult:
    """On a labelled folder."""
    settings, model = job.settings, job.require("checkpoint")
    if settings.data.name != "folder" or not settings.data.root:
        raise UserError(f"{model} is an identifier. Score it on labelled photos, with data=folder data.root=PHOTOS.")
    if unused := sorted(job.given - {"checkpoint", "output_dir", "overwrite", *_FOR_AN_IDENTIFIER}):
        raise UserError(f"An identifier is scored on each photo once, not on episodes. Leave out {first_few(unused)}.")
    hardware = start(job)
    with claimed(job) as folder:
        identifier, photos = (
            Identifier.load(model),
            PhotoFolder(settings.data.root, settings.data.labels, settings.data.layout),
        )
        new = references_in(read_collection(photos).classes, settings.data.root, identifier.backbone, hardware)
        return IdentifierResult.write(folder, identifier, new, checkpoint=model, **provenance(job, hardware))
