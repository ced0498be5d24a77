"""An identifier's tables: the accuracy to expect of it, its suspect labels, and its answers."""

from pathlib import Path

import torch

from datamodules.system.errors import first_few, note
from datamodules.system.outputs import table, write_csv, write_json
from fsl_baselines.identifier import Identifier
from fsl_baselines.identifier.answers import RUNNERS_UP, Answer
from fsl_baselines.identifier.scorecard import Scorecard
from fsl_baselines.identifier.unknown import NO_THRESHOLD

_SHOWN, _SUSPECTS_SHOWN = 20, 12  # rows in the terminal


def write_expectation(identifier: Identifier, folder: Path) -> str:
    """Of one that has just been fitted. Writes classes.csv and fit.json, and returns the table for the terminal."""
    references, held_out = identifier.references, identifier.held_out
    assert held_out is not None
    right = held_out.logits.argmax(dim=1) == held_out.labels
    card = Scorecard(references, held_out.labels.numpy(), right.numpy(), references.groups[held_out.photos].numpy())
    tally, sizes = identifier.cross_validation, references.labels.bincount().tolist()
    rows = ([name, size, *tally[name]] for name, size in zip(references.names, sizes, strict=True))
    write_csv(folder / "classes.csv", ["class", "photos", "right", "held_out"], rows)
    write_json(folder / "fit.json", card.by_kind("held_out"))
    if untested := [name for name in tally if not tally[name][1]]:
        note(
            "The accuracy of these classes cannot be estimated, since each has one photo or one specimen and nothing "
            f"can be held out: {first_few(untested, 50)}"
        )
    if len(untested) == len(tally):
        note("For the same reason, probabilities are not calibrated. Add photos of other specimens.")
    if identifier.threshold == NO_THRESHOLD:
        note("Too few specimens can be held out to tell what is unusual, so no photo will be flagged unknown.")
    return card.table(card.by_kind("photos"), "photos held out in turn", "accuracy to expect")


def write_suspects(identifier: Identifier, file: Path) -> str:
    """The photos that are taken for another class when held out, the surest first. Returns the first as a table."""
    references, held_out = identifier.references, identifier.held_out
    assert held_out is not None
    probs = held_out.logits.softmax(dim=1)
    own, (best, answers) = probs.gather(1, held_out.labels[:, None])[:, 0], probs.max(dim=1)
    header, rows = ["image", "label", "probability", "looks_like", "its_probability"], []
    for at in torch.argsort(own / best, stable=True).tolist():
        if answers[at] != held_out.labels[at]:
            photo, other = int(held_out.photos[at]), references.names[int(answers[at])]
            rows.append(
                [references.photos[photo], references.classes[photo], f"{own[at]:.4f}", other, f"{best[at]:.4f}"]
            )
    write_csv(file, header, rows)
    if not rows:
        return "No photo looks mislabelled."
    shown = table(header, rows[:_SUSPECTS_SHOWN])
    return f"Possibly mislabelled, most suspect first. All {len(rows):,} are in {file}\n{shown}"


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
