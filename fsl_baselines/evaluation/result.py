"""The result of scoring episodes: an object, a table, results.json and episodes.csv."""

import csv
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from datamodules.episodes import Sampler, Shape
from datamodules.system.outputs import table, write_csv, write_json
from datamodules.system.ranks import is_first_rank
from fsl_baselines.evaluation.interval import Score, score

RESULTS, EPISODES = "results.json", "episodes.csv"


@dataclass(frozen=True)
class Result:
    accuracy: float  # in percent
    ci95: float  # the half-width of its 95% interval
    folder: Path
    shape: Shape
    episodes: list[float]  # the accuracy of each
    facts: dict[str, Any]  # all that results.json holds

    @classmethod
    def write(cls, folder: Path, sampler: Sampler, accuracies: Tensor, **more: Any) -> "Result":
        """`more` goes into results.json, and names at least the `model` and the `dataset`."""
        accuracy, ci95 = score(accuracies)
        facts = {"accuracy": accuracy, "ci95": ci95, "episodes": len(accuracies), **vars(sampler.shape)}
        facts |= {"split": sampler.split, "seed": sampler.seed, "classes": sampler.classes, **more}
        result = cls(accuracy, ci95, folder, sampler.shape, (100 * accuracies).tolist(), facts)
        if is_first_rank():
            write_csv(folder / EPISODES, ["episode", "accuracy"], enumerate(result.episodes))
            write_json(folder / RESULTS, facts)
        return result

    @classmethod
    def read(cls, folder: Path) -> "Result":
        facts = json.loads((folder / RESULTS).read_bytes())
        episodes = [float(row["accuracy"]) for row in csv.DictReader((folder / EPISODES).read_text().splitlines())]
        shape = Shape(**{key: facts[key] for key in Shape.__dataclass_fields__})
        return cls(
            facts["accuracy"], math.nan if facts["ci95"] is None else facts["ci95"], folder, shape, episodes, facts
        )

    def table(self) -> str:
        header = ["model", "dataset", "classes", "episode", "episodes", "accuracy (%, 95% interval)"]
        classes = f"{len(self.facts['classes'])} ({self.facts['split']})"
        row = [self.facts["model"], self.facts["dataset"], classes, self.shape, f"{len(self.episodes):,}"]
        return f"{table(header, [[*row, Score(self.accuracy, self.ci95)]])}\nWritten to {self.folder / RESULTS}"

    def __repr__(self) -> str:
        about = f"{self.facts['model']} on {self.facts['dataset']}, {self.shape}"
        return f"Result({Score(self.accuracy, self.ci95)}%: {about}; in {self.folder})"
