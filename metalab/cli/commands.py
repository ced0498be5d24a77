"""Each command calls the library and prints what comes back. Each imports only what it needs, to start sooner."""

from pathlib import Path

from datamodules.system.errors import tell
from metalab.settings import schema
from metalab.settings.job import Job


def train(job: Job[schema.TrainSettings]) -> None:
    from metalab.checkpoint_audit import audit_checkpoint
    from metalab.launch import start
    from metalab.training.run import train

    result = train(job)
    tell(result.table())
    if job.settings.episodic.class_order:
        tell("This run was trained on queries in class order. Its audit:")
        own = Job[schema.ScoringSettings]("audit", {"checkpoint": result.folder, "output_dir": result.folder})
        tell(str(audit_checkpoint(own, start(job))))


def evaluate(job: Job[schema.EvaluateSettings]) -> None:
    from metalab.evaluation import evaluate

    tell(evaluate(job).table())


def audit(job: Job[schema.ScoringSettings]) -> bool:
    """Fails if the checkpoint leaks."""
    from metalab.checkpoint_audit import audit_checkpoint
    from metalab.launch import start

    found = audit_checkpoint(job, start(job))
    tell(f"{found}\nWritten to {Path(job.settings.output_dir, 'audit.json')}")
    return found.leaks


def gather(job: Job[schema.GatherSettings]) -> None:
    from fsl_baselines.evaluation.summary import summarise

    folder = Path(job.settings.output_dir)
    tell(summarise(Path(job.require("runs")), folder))
    tell(f"Written to {folder}: summary.md, summary.csv and summary.png")


def inspect(job: Job[schema.InspectSettings]) -> bool:
    """Fails if a photo cannot be read."""
    from datamodules.inspection import inspect

    folder = Path(job.settings.output_dir)
    found = inspect(job.require("data.root"), folder)
    tell(
        f"{found.summary}\nWritten to {folder}: problems.csv, classes.csv and the contact sheets, whose rows it numbers"
    )
    return bool(found.problems)


def study(job: Job[schema.StudySettings]) -> None:
    from metalab.study import study

    tell(study(job))
    report = Path(job.settings.output_dir, "report.html")
    tell(f"Accuracy in percent, with its 95% interval over {job.settings.splits} splits. Open {report}")


def fit(job: Job[schema.FitSettings]) -> None:
    from fsl_baselines.identifier.tables import write_expectation
    from metalab.identifier import fit

    folder = Path(job.settings.output_dir)
    tell(write_expectation(fit(job), folder))
    tell(f"Written to {folder}. Use it with: metalab predict checkpoint=FOLDER images=FILE_OR_DIR")


def predict(job: Job[schema.PredictSettings]) -> None:
    from fsl_baselines.identifier.tables import write_predictions
    from metalab.identifier import predict

    answers, file = predict(job), Path(job.settings.output_dir, "predictions.csv")
    tell(write_predictions(answers, file))
    tell(f"{len(answers):,} identified, {sum(each.unknown for each in answers):,} flagged unknown. Written to {file}")
