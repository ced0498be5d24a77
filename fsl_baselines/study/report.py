"""What a study writes: its figures as JSON and CSV, and one self-contained page."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch

from datamodules.sources.folders import name_within
from datamodules.system.outputs import table, write_csv, write_json
from datamodules.thumbnails import thumbnails
from fsl_baselines.evaluation.class_figures import ClassFigures
from fsl_baselines.pages import write_page
from fsl_baselines.study.comparison import GROUPS, Study

_MOST_PHOTOS = 240
_MOST_IN_MATRIX = 100  # classes; with more, the page shows the matrix as a picture


def write_report(study: Study, root: Path, folder: Path, about: dict[str, Any]) -> str:
    """`about` holds the settings. Returns the comparison as a table for the terminal."""
    scores = {method: study.scores(method) for method in study.predicted}
    best, truth = study.best, study.labels[study.tested]
    figures = ClassFigures.of(torch.from_numpy(study.predicted[best]), torch.from_numpy(truth), study.names)
    figures.write(folder)

    columns = [
        "classifier",
        "setting",
        *(name for group in GROUPS for name in (group, f"{group}_ci95")),
        "same_as_normalised",
    ]
    rows = [
        [*method, *(value for each in row.values() for value in each), method in study.repeats]
        for method, row in scores.items()
    ]
    write_csv(folder / "study.csv", columns, rows)
    kinds = {
        kind: [name for name, known in zip(study.names, study.known, strict=True) if known == (kind == "known")]
        for kind in GROUPS[1:]
    }
    results = [dict(zip(columns, row, strict=True)) for row in rows]
    write_json(folder / "study.json", about | kinds | {"best": best._asdict(), "results": results})

    mistakes = _mistakes(study, root)
    header = ["image", "class", "identified_as", "times", "tests"]
    write_csv(folder / "misidentified.csv", header, ([each[key] for key in header] for each in mistakes))
    shown = mistakes[:_MOST_PHOTOS]
    for each, thumbnail in zip(shown, thumbnails([each["photo"] for each in shown]), strict=True):
        each["thumbnail"] = thumbnail

    large = len(study.names) > _MOST_IN_MATRIX
    picture = (folder / "confusion.png").read_bytes() if large else None
    write_page(
        folder / "report.html",
        "study",
        **about | kinds,
        folder=root.resolve().name,
        study=study,
        scores=scores,
        best=best,
        figures=figures,
        picture=picture,
        shown=shown,
        mistakes=len(mistakes),
    )
    lines = (
        [*method, *(["same as above"] * 3 if method in study.repeats else row.values())]
        for method, row in scores.items()
    )
    return table(["classifier", "setting", *GROUPS], lines)


def _mistakes(study: Study, root: Path) -> list[dict[str, Any]]:
    """The best method's, those of rare classes first, then the most often made."""
    tested, predicted = study.tested.tolist(), study.predicted[study.best].tolist()
    tests = Counter(tested)
    wrong = Counter(pair for pair in zip(tested, predicted, strict=True) if study.labels[pair[0]] != pair[1])
    return [
        {
            "photo": study.photos[photo],
            "image": name_within(root, study.photos[photo]),
            "class": study.names[study.labels[photo]],
            "identified_as": study.names[answer],
            "times": times,
            "tests": tests[photo],
        }
        for (photo, answer), times in sorted(
            wrong.most_common(), key=lambda item: bool(study.known[study.labels[item[0][0]]])
        )
    ]
