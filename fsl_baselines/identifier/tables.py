"""An identifier's tables: the accuracy to expect of it, and its answers."""

from collections import Counter
from pathlib import Path
from typing import Any

from scipy.special import betaincinv

from datamodules.system.errors import first_few, note
from datamodules.system.outputs import table, write_csv, write_json
from fsl_baselines.identifier import Identifier
from fsl_baselines.identifier.references import RUNNERS_UP, Answer
from fsl_baselines.study.protocol import StudyProtocol

_SHOWN = 20  # answers in the terminal


def write_expectation(identifier: Identifier, folder: Path) -> str:
    """Writes classes.csv and fit.json, and returns the table for the terminal."""
    sizes, tally = Counter(identifier.references.classes), identifier.cross_validation
    write_csv(
        folder / "classes.csv",
        ["class", "photos", "right", "held_out"],
        ([name, sizes[name], *tally[name]] for name in tally),
    )
    known = [name for name in tally if sizes[name] >= StudyProtocol.known_from]
    groups = {"known": known, "rare": [name for name in tally if name not in known]}
    expected = {group: _expected([tally[name] for name in names]) for group, names in groups.items() if names}
    write_json(folder / "fit.json", expected)
    if untested := [name for name in tally if not tally[name][1]]:
        note(f"No photo can be held out of these classes, so their accuracy is not known: {first_few(untested, 50)}")
    if len(untested) == len(tally):
        note("With one photo a class, probabilities are not calibrated and no photo is flagged unknown. Add photos.")
    titles = {"known": f"known ({StudyProtocol.known_from} photos or more)", "rare": "rare"}
    rows = (
        [
            titles[group],
            each["classes"],
            each["held_out"],
            "{accuracy:.1f} ({low:.1f} to {high:.1f})".format(**each) if each["held_out"] else "n/a",
        ]
        for group, each in expected.items()
    )
    return table(["classes", "number", "photos held out in turn", "accuracy to expect (%, 95% interval)"], rows)


def write_predictions(answers: list[Answer], file: Path) -> str:
    """Writes the CSV file, and returns its first rows for the terminal."""
    places = [name for place in range(2, 2 + RUNNERS_UP) for name in (f"label_{place}", f"probability_{place}")]
    header = ["image", "label", "probability", "unknown", *places, "similar_photo", "similarity"]
    rows = [_row(answer) for answer in answers]
    write_csv(file, header, rows)
    return table(header[:5], (row[:5] for row in rows[:_SHOWN]))


def _expected(tallies: list[tuple[int, int]]) -> dict[str, Any]:
    """With the Jeffreys interval, which holds for few photos and for none wrong."""
    right, tested = map(sum, zip(*tallies, strict=True))
    low, high = 100 * betaincinv(right + 0.5, tested - right + 0.5, [0.025, 0.975])
    figures = (
        {"accuracy": 100 * right / tested, "low": low if right else 0.0, "high": high if right < tested else 100.0}
        if tested
        else {}
    )
    return {"classes": len(tallies), "held_out": tested, **figures}


def _row(answer: Answer) -> list[str]:
    others = [cell for name, share in answer.runners_up for cell in (name, f"{share:.4f}")]
    first = [answer.image, answer.label, f"{answer.probability:.4f}", str(answer.unknown).lower()]
    return [*first, *others, *[""] * (2 * RUNNERS_UP - len(others)), answer.similar_photo, f"{answer.similarity:.4f}"]
