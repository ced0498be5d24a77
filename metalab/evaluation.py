"""Scoring a checkpoint, a classifier on frozen features, or an identifier."""

from typing import TYPE_CHECKING

from datamodules.system.ranks import is_first_rank
from fsl_baselines.evaluation.evaluator import accuracies
from fsl_baselines.evaluation.result import Result
from fsl_baselines.identifier import IDENTIFIER
from metalab.entrant import entrant_of
from metalab.launch import provenance, start
from metalab.output_folder import claimed
from metalab.settings.job import Job
from metalab.settings.schema import ScoringSettings

if TYPE_CHECKING:
    from fsl_baselines.identifier.scoring import IdentifierResult


def evaluate(job: Job[ScoringSettings]) -> "Result | IdentifierResult":
    if job.settings.checkpoint and IDENTIFIER.is_at(job.settings.checkpoint):
        from metalab.identifier import evaluate_identifier

        return evaluate_identifier(job)
    hardware = start(job)
    with claimed(job, is_first_rank()) as folder:
        entrant = entrant_of(job, hardware)
        sampler = entrant.scoring.sampler
        scores = accuracies(entrant.classify, entrant.features, sampler, job.settings.episodes)
        return Result.write(folder, sampler, scores, **provenance(job, hardware) | entrant.facts)
