"""The commands as functions."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.system.errors import UserError
from metalab.settings.job import Job

if TYPE_CHECKING:
    from fsl_baselines.evaluation.result import Result
    from fsl_baselines.identifier.scoring import IdentifierResult


def train(settings: Mapping[str, Any] | None = None, config_dir: str | Path | None = None) -> "Result":
    """As `metalab train`, with its keys: `train({"data": "cifar_fs", "episode.shot": 5})`.

    `config_dir` is a folder of your own config files, as for `--config-dir`.
    """
    job = _job("train", settings, config_dir)
    from metalab.training.run import train  # only now, so that a mistake is reported at once

    return train(job)


def evaluate(
    settings: Mapping[str, Any] | None = None, config_dir: str | Path | None = None
) -> "Result | IdentifierResult":
    """As `metalab evaluate`, with its keys: `evaluate({"checkpoint": RUN, "episode.balance": "dirichlet"})`."""
    job = _job("evaluate", settings, config_dir)
    from metalab.evaluation import evaluate

    return evaluate(job)


def _job(command: str, settings: Mapping[str, Any] | None, config_dir: str | Path | None) -> Job[Any]:
    job = Job[Any](command, settings or {}, config_dir)
    for key, choices in job.sweep.items():
        if key == "experiment" or key not in job.overrides:
            raise UserError(f"This experiment is a sweep over {key}={choices}. Call {command} once with each value.")
    return job.check()
