"""The results under a folder, side by side: summary.md, summary.csv and summary.png."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from datamodules.system.atomic import atomic_write, write_text
from datamodules.system.errors import UserError
from datamodules.system.outputs import table, write_csv
from fsl_baselines.evaluation.interval import Score, score

_EPISODES = ("dataset", "split", "classes", "seed", "episodes", "way", "shot", "query", "balance", "concentration")
_SHOWN = ("model", "dataset", "way", "shot", "query", "balance", "episodes")


def summarise(root: Path, folder: Path) -> str:
    """Writes the three files to `folder`, and returns the table."""
    # In the order in which they finished, which is the sweep's own.
    files = sorted(
        (file.with_name("results.json") for file in root.rglob("episodes.csv")),
        key=lambda file: file.stat().st_mtime_ns,
    )
    if not files:
        raise UserError(f"There are no results under {root}. Give the output_dir of a sweep, or a folder of runs.")
    results = [json.loads(file.read_bytes()) for file in files]
    names = [str(file.parent.relative_to(root)) for file in files]
    scores = [Score(result["accuracy"], result["ci95"] or float("nan")) for result in results]
    gaps = [_paired(file, result, files[0], results[0]) for file, result in zip(files, results, strict=True)]
    rows = [[name, *(result[key] for key in _SHOWN)] for name, result in zip(names, results, strict=True)]
    figures = list(zip(rows, scores, gaps, strict=True))

    text = table(
        ["run", *_SHOWN, "accuracy", "minus the first, paired"], ([*row, each, gap or ""] for row, each, gap in figures)
    )
    write_text(folder / "summary.md", text + "\n")
    header = ["run", *_SHOWN, "accuracy", "ci95", "paired_difference", "paired_ci95"]
    write_csv(folder / "summary.csv", header, ([*row, *each, *(gap or ("", ""))] for row, each, gap in figures))
    _plot(names, scores, folder / "summary.png")
    return text


def _paired(file: Path, result: dict[str, Any], first_file: Path, first: dict[str, Any]) -> Score | None:
    """The difference from the first run, if the two were scored on the same episodes."""
    if file == first_file or any(result[key] != first[key] for key in _EPISODES):
        return None
    own, other = (
        np.loadtxt(each.with_name("episodes.csv"), delimiter=",", skiprows=1, ndmin=2)[:, 1]
        for each in (file, first_file)
    )
    return score(torch.from_numpy(own - other) / 100)


def _plot(names: list[str], scores: list[Score], path: Path) -> None:
    figure = Figure(figsize=(7, 1 + 0.35 * len(names)), layout="constrained")
    axes = figure.subplots()
    means, intervals = zip(*scores, strict=True)
    axes.errorbar(means, range(len(names)), xerr=intervals, fmt="o", capsize=3)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="accuracy (%), with its 95% interval", ylim=(len(names) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=120)
