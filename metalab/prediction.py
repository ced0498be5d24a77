"""`predict`: the answers for some photos, and the files made of them. An exported identifier needs no torch here."""

from pathlib import Path

from datamodules.sources.folders import photos_at
from datamodules.system.errors import UserError, tell
from fsl_baselines.predictions.answers import Answer, Catalogue, Judging, answers
from fsl_baselines.predictions.exported import Exported
from fsl_baselines.predictions.page import write_predictions_page
from fsl_baselines.predictions.sorting import copy_sorted
from fsl_baselines.predictions.tables import write_predictions
from metalab.output_folder import claimed
from metalab.settings.job import Job
from metalab.settings.schema import PredictSettings


def predict(job: Job[PredictSettings]) -> list[Answer]:
    model, images, settings = Path(job.require("checkpoint")), Path(job.require("images")), job.settings
    with claimed(job) as folder:
        photos, (catalogue, judge) = photos_at(images), _opened(model, job)
        found = answers(catalogue, judge, photos, settings.unknown_share)
        write_predictions(found, folder / "predictions.csv")
        home = model.parent if model.name == "identifier.pt" else model
        write_predictions_page(found, catalogue, images, home, folder / "predictions.html")
        if settings.sort:
            tell(f"Copied the photos to {copy_sorted(found, folder)}")
    return found


def _opened(model: Path, job: Job[PredictSettings]) -> tuple[Catalogue, Judging]:
    if model.suffix.lower() != ".onnx":
        from metalab.identifier import identifying

        return identifying(job)
    if job.settings.support:
        raise UserError(f"{model} is an identifier, which has its own reference photos. Leave out support=.")
    exported = Exported(model)
    return exported.catalogue, exported.verdicts
