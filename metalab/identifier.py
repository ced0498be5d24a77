"""The identifier, with every backbone that the commands take."""

from functools import partial
from pathlib import Path
from typing import Any

import fsl_baselines.identifier
from datamodules.sources.own import PhotoFolder, read_collection
from datamodules.system.errors import UserError, first_few, tell
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.backbones.looks import Looks
from fsl_baselines.identifier import IDENTIFIER, references_in
from fsl_baselines.identifier.export import write_onnx
from fsl_baselines.identifier.merging import counted
from fsl_baselines.identifier.report import write_report
from fsl_baselines.identifier.review import Review
from fsl_baselines.identifier.scoring import IdentifierResult
from fsl_baselines.identifier.tables import write_expectation, write_suspects
from fsl_baselines.predictions.answers import Catalogue, Judging
from fsl_baselines.study.protocol import StudyProtocol
from metalab import with_support
from metalab.backbones import backbone_for, open_backbone, restore
from metalab.launch import provenance, start
from metalab.output_folder import claimed, held
from metalab.settings.job import Job
from metalab.settings.schema import ExportSettings, FitSettings, PredictSettings, ScoringSettings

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
        earlier, found = _resumed(job, folder) if settings.resume else None, read_collection(settings.data)
        if earlier:
            identifier = earlier.including(found, root, hardware)
        else:
            backbone = backbone_for(settings, found.classes, hardware, StudyProtocol())
            identifier = Identifier.of(references_in(found.classes, root, Looks.most(backbone), hardware), backbone)
            tell(f"Added {counted(identifier.references.classes)}")
        identifier.save(folder)
        review = Review(identifier)
        write_report(review, found.copies, root, folder / "report.html")
        return f"{write_suspects(review, folder / 'suspects.csv')}\n\n{write_expectation(review, folder)}"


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


def identifying(job: Job[PredictSettings]) -> tuple[Catalogue, Judging]:
    """By an identifier, or by a run with reference photos."""
    model, support, hardware = Path(job.require("checkpoint")), job.settings.support, start(job)
    if support:
        if IDENTIFIER.is_at(model):
            raise UserError(
                f"{model} is an identifier, which has its own reference photos. "
                "Add to them with `metalab fit resume=true`."
            )
        return with_support.identifying(model, support, hardware)
    if _is_a_run(model):
        raise UserError(
            f"{model} is a MetaLab run, which needs reference photos. Give support=PHOTOS, "
            "with a folder for each class."
        )
    identifier = Identifier.load(model)
    return identifier.references.catalogue, partial(identifier.verdicts, hardware=hardware)


def export(job: Job[ExportSettings]) -> Path:
    if _is_a_run(model := Path(job.require("checkpoint"))):
        raise UserError(f"{model} is a MetaLab run. Make an identifier of it first: metalab fit backbone={model}")
    with claimed(job) as folder:
        write_onnx(Identifier.load(model), file := folder / "identifier.onnx")
    return file


def _is_a_run(model: Path) -> bool:
    return model.suffix == ".ckpt" or (model.is_dir() and any(model.glob("*.ckpt")))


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
        new = references_in(read_collection(photos).classes, settings.data.root, identifier.looks, hardware)
        return IdentifierResult.write(folder, identifier, new, checkpoint=model, **provenance(job, hardware))
