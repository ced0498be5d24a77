"""Answers as predictions.csv, and as a table for the terminal."""

from pathlib import Path

from datamodules.system.outputs import table, write_csv
from fsl_baselines.predictions.answers import RUNNERS_UP, Answer

_SHOWN = 20  # rows in the terminal


def write_predictions(answers: list[Answer], file: Path) -> None:
    write_csv(file, *_predictions(answers))


def first_predictions(answers: list[Answer]) -> str:
    """For the terminal."""
    header, rows = _predictions(answers[:_SHOWN])
    shown = [at for at, name in enumerate(header) if at < 5 or name.startswith("genus")]
    return table([header[at] for at in shown], ([row[at] for at in shown] for row in rows))


def _predictions(answers: list[Answer]) -> tuple[list[str], list[list[str]]]:
    places = [name for place in range(2, 2 + RUNNERS_UP) for name in (f"label_{place}", f"probability_{place}")]
    genus = ["genus", "genus_probability"] * any(answer.genus for answer in answers)
    header = ["image", "label", "probability", "unknown", *places, "similar_photo", "similarity", *genus, "problem"]

    def row(answer: Answer) -> list[str]:
        cells = answer._asdict() | {"unknown": str(answer.unknown).lower()}
        cells |= zip(places, (each for pair in answer.runners_up for each in pair), strict=False)
        if answer.problem:
            cells = {"image": answer.image, "problem": answer.problem}
        return [f"{cell:.4f}" if isinstance(cell := cells.get(name, ""), float) else cell for name in header]

    return header, [row(answer) for answer in answers]
