"""Each command calls the library and prints what comes back. Each imports only what it needs, to start sooner."""

from pathlib import Path

from datamodules.system.errors import note, tell
from datamodules.system.listing import listing
from metalab.output_folder import claimed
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
        settings = {"checkpoint": result.folder, "output_dir": result.folder, "overwrite": True}  # its own audit
        own = Job[schema.ScoringSettings]("audit", settings)
        tell(str(audit_checkpoint(own, start(job))))


def evaluate(job: Job[schema.ScoringSettings]) -> None:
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

    with claimed(job) as folder:
        tell(summarise(Path(job.require("runs")), folder, job.settings.reference))
    tell(f"Written to {folder}: summary.md, summary.csv, summary.tex and summary.png")


def inspect(job: Job[schema.InspectSettings]) -> bool:
    """Fails if a photo cannot be read."""
    from datamodules.inspection import inspect

    job.require("data.root")
    with claimed(job) as folder:
        found = inspect(job.settings.data, folder)
    tell(f"{found.summary}\nWritten to {folder}: problems.csv, classes.csv and the contact sheets")
    return bool(found.problems)


def study(job: Job[schema.StudySettings]) -> None:
    from metalab.study import study

    tell(study(job))
    report = Path(job.settings.output_dir, "report.html")
    tell(f"Accuracy in percent, with its 95% interval over {job.settings.splits} splits. Open {report}")


def fit(job: Job[schema.FitSettings]) -> None:
    from metalab.identifier import fit

    tell(fit(job))
    tell(f"Open {Path(job.settings.output_dir, 'report.html')} to see what it has learnt.")
    tell(f"Written to {job.settings.output_dir}. Use it with: metalab predict checkpoint=FOLDER images=FILE_OR_DIR")


def predict(job: Job[schema.PredictSettings]) -> bool:
    """Fails if a photo cannot be read, after answering for the others."""
    from fsl_baselines.predictions.tables import first_predictions
    from metalab.prediction import predict

    answers, folder = predict(job), job.settings.output_dir
    if problems := [f"{each.image}: {each.problem}" for each in answers if each.problem]:
        note(f"{len(problems):,} of the photos cannot be read, and have no answer:{listing(problems)}")
    tell(first_predictions(answers))
    tell(
        f"{len(answers) - len(problems):,} identified, {sum(each.unknown for each in answers):,} flagged unknown. "
        f"Written to {Path(folder, 'predictions.csv')}. To see them, open {Path(folder, 'predictions.html')}"
    )
    return bool(problems)


def export(job: Job[schema.ExportSettings]) -> None:
    from metalab.identifier import export

    file = export(job)
    tell(f"Written to {file}, which gives the identifier's answers. Use it with: metalab predict checkpoint={file}")
