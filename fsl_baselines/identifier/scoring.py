"""Scoring an identifier on labelled photos that are new to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.system.errors import UserError, first_few, note
from datamodules.system.outputs import write_csv, write_json
from fsl_baselines.backbones.looks import Sight
from fsl_baselines.identifier import Identifier
from fsl_baselines.identifier.merging import earlier_versions, in_spelling_of
from fsl_baselines.identifier.references import References
from fsl_baselines.identifier.scorecard import Scorecard

_KINDS = ("overall", "known", "rare")


@dataclass(frozen=True)
class IdentifierResult:
    accuracy: float  # in percent
    ci95: float  # half the width of its 95% interval
    folder: Path
    facts: dict[str, Any]  # all that results.json holds

    @classmethod
    def write(cls, folder: Path, identifier: Identifier, photos: References, **more: Any) -> "IdentifierResult":
        """Writes scores_by_class.csv and results.json, into which `more` goes."""
        own = identifier.references
        new = _new_to(identifier, in_spelling_of(photos, own))
        number = {name: label for label, name in enumerate(own.names)}
        labels = np.array([number.get(name, -1) for name in new.classes])
        if not (scored := labels >= 0).any():
            raise UserError(
                f"The identifier has none of these classes: {first_few(sorted({*new.classes}))}. Check the names."
            )
        if strangers := sorted({*new.classes} - number.keys()):
            note(
                f"The identifier lacks these classes, so they count only towards `unknown`: {first_few(strangers, 50)}"
            )
        verdicts = identifier.judge.in_parts(Sight.of(new.features))
        right, unknown = verdicts.ranking[:, 0] == labels, verdicts.unknown

        card = Scorecard(own, labels[scored], right[scored], new.groups.numpy()[scored])
        overall = card.of_classes(np.arange(len(own.names)), "photos")
        facts = {"accuracy": overall["accuracy"], "ci95": (overall["high"] - overall["low"]) / 2, "overall": overall}
        facts |= card.by_kind("photos") | {"fitted_photos_left_out": len(photos) - len(new), "other_classes": strangers}
        flagged = {"own_classes": unknown[scored], "other_classes": unknown[~scored]}
        facts["flagged_unknown"] = {name: 100 * each.mean() for name, each in flagged.items() if len(each)}
        by_class = {own.names[label]: card.of_classes(np.array([label]), "photos") for label in np.unique(card.labels)}
        columns = ["photos", "accuracy", "low", "high"]
        rows = ([name, *(round(figures[key], 2) for key in columns)] for name, figures in by_class.items())
        write_csv(folder / "scores_by_class.csv", ["class", *columns], rows)
        write_json(folder / "results.json", facts | more)
        return cls(facts["accuracy"], facts["ci95"], folder, facts | more)

    def table(self) -> str:
        kinds = {kind: self.facts[kind] for kind in _KINDS if kind in self.facts}
        shares = (
            f"{share:.1f}% of photos of {name.replace('_', ' ')}"
            for name, share in self.facts["flagged_unknown"].items()
        )
        return (
            f"{Scorecard.table(kinds, 'photos', 'accuracy')}\nFlagged unknown: {', '.join(shares)}.\n"
            f"Written to {self.folder}: results.json and scores_by_class.csv"
        )


def _new_to(identifier: Identifier, photos: References) -> References:
    own = identifier.references
    fitted, specimens = earlier_versions(own, photos), {*zip(own.classes, own.specimens, strict=True)}
    seen = identifier.backbone.has_seen(photos.digests)
    seen[list(fitted)] = True
    seen |= [bool(key[1]) and key in specimens for key in zip(photos.classes, photos.specimens, strict=True)]
    if (seen := np.isin(photos.groups.numpy(), photos.groups.numpy()[seen])).all():
        raise UserError(
            f"The identifier was fitted on all {len(photos):,} of these photos, or on their specimens. Give other "
            "photos. If the sub-folders are not specimens, give data.layout=species."
        )
    if seen.any():
        note(f"Left out {seen.sum():,} photos that the identifier was fitted on, with their copies and specimens.")
    return photos[np.flatnonzero(~seen)]
