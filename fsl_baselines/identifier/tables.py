"""An identifier's tables: the accuracy to expect of it, and its suspect labels."""

from pathlib import Path

from datamodules.system.errors import first_few, note
from datamodules.system.outputs import table, write_csv, write_json
from fsl_baselines.identifier.review import Review

_SUSPECTS_SHOWN = 12  # rows in the terminal


def write_expectation(review: Review, folder: Path) -> str:
    """Writes classes.csv and fit.json, and returns the table for the terminal."""
    identifier, references, card = review.identifier, review.references, review.card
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
    if not len(identifier.resemblance.held_out):
        note("Too few specimens can be held out to tell what is unusual, so no photo will be flagged unknown.")
    return card.table(card.by_kind("photos"), "photos held out in turn", "accuracy to expect")


def write_suspects(review: Review, file: Path) -> str:
    """Returns the first as a table."""
    photos, names = review.references.photos, review.references.names
    header = ["image", "label", "probability", "looks_like", "its_probability"]
    rows = [
        [photos[photo], names[label], f"{own:.4f}", names[answer], f"{best:.4f}"]
        for photo, label, own, answer, best in review.suspects
    ]
    write_csv(file, header, rows)
    if not rows:
        return "No photo looks mislabelled."
    shown = table(header, rows[:_SUSPECTS_SHOWN])
    return f"Possibly mislabelled, most suspect first. All {len(rows):,} are in {file}\n{shown}"
