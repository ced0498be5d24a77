"""A job's output_dir: one process writes there at a time, and none replaces an earlier result unasked."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from datamodules.system.atomic import remove_partial
from datamodules.system.errors import UserError, first_few
from datamodules.system.outputs import declare_own
from metalab.settings.job import Job
from metalab.settings.schema import Settings

_RESULTS = {
    "train": ("results.json", "episodes.csv"),
    "evaluate": ("results.json", "episodes.csv", "scores_by_class.csv"),
    "audit": ("audit.json",),
    "gather": ("summary.md", "summary.csv", "summary.tex", "summary.png"),
    "inspect": ("classes.csv", "problems.csv", "contact_sheet_*.jpg"),
    "study": ("report.html", "study.*", "classes.csv", "confusion.*", "misidentified.csv"),
    "fit": ("classes.csv", "fit.json", "suspects.csv", "report.html"),
    "predict": ("predictions.csv", "predictions.html"),
    "export": ("identifier.onnx",),
}
_BESIDES = {
    "train": ("*.ckpt", "classes.json", "tensorboard", "csv", "wandb"),
    "study": ("backbone",),
    "fit": ("identifier.pt", "backbone"),
}
_MODELS = {"best.ckpt": "a training run", "last.ckpt": "a training run", "identifier.pt": "an identifier"}
_NOT_BESIDE_A_MODEL = ("train", "evaluate", "study", "fit")  # whose results could pass for the model's own


@contextmanager
def claimed(job: Job[Settings], first_rank: bool = True) -> Iterator[Path]:
    """The folder, locked, and free of anything that the job would replace."""
    with held(job, first_rank) as folder:
        require_unused(job)
        yield folder


@contextmanager
def held(job: Job[Settings], first_rank: bool = True) -> Iterator[Path]:
    """The folder, locked. It is made now, so that a bad path fails before the work."""
    folder = Path(job.settings.output_dir)
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if first_rank:
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=0))
            except Timeout:
                raise UserError(
                    f"Another process is writing to {folder}. Wait for it to end, or choose another output_dir."
                ) from None
            remove_partial(folder / "*")
            declare_own(folder, _RESULTS[job.command] + _BESIDES.get(job.command, ()))
        yield folder


def require_unused(job: Job[Settings]) -> None:
    folder = Path(job.settings.output_dir)
    model = next((what for name, what in _MODELS.items() if (folder / name).exists()), None)
    if model and job.command in _NOT_BESIDE_A_MODEL:
        offer = "Add resume=true to go on with it, or choose" if "resume" in job.config else "Choose"
        raise UserError(f"{folder} already holds {model}, which will not be overwritten. {offer} another output_dir.")
    earlier = sorted(file.name for pattern in _RESULTS[job.command] for file in folder.glob(pattern))
    if earlier and not job.settings.overwrite:
        raise UserError(
            f"{folder} already holds {first_few(earlier)}. "
            "Choose another output_dir, or add overwrite=true to replace earlier results."
        )
