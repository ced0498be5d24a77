"""An identifier's accuracy on some photos: for known and for rare classes, and class by class, with intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from datamodules.system.outputs import table
from fsl_baselines.identifier.references import References
from fsl_baselines.study.protocol import StudyProtocol

Figures = dict[str, Any]
_TITLES = {"known": f"known ({StudyProtocol.known_from} photos or more)"}


@dataclass(frozen=True)
class Scorecard:
    references: References
    labels: np.ndarray  # by tested photo, as are the next two
    right: np.ndarray
    groups: np.ndarray

    def by_kind(self, count: str) -> dict[str, Figures]:
        """`count` is the key for the number of photos."""
        known = self.references.labels.bincount().numpy() >= StudyProtocol.known_from
        kinds = {"known": np.flatnonzero(known), "rare": np.flatnonzero(~known)}
        return {kind: self.of_classes(labels, count) for kind, labels in kinds.items() if len(labels)}

    def of_classes(self, labels: np.ndarray, count: str) -> Figures:
        chosen = np.isin(self.labels, labels)
        figures = _accuracy(self.right[chosen], self.groups[chosen]) if chosen.any() else {}
        return {"classes": len(labels), count: int(chosen.sum()), **figures}

    @staticmethod
    def table(kinds: dict[str, Figures], count: str, accuracy: str) -> str:
        """Of figures that count "photos", under these titles."""

        def row(kind: str, figures: Figures) -> list[object]:
            shown = "{accuracy:.1f} ({low:.1f} to {high:.1f})".format(**figures) if figures["photos"] else "n/a"
            return [_TITLES.get(kind, kind), figures["classes"], figures["photos"], shown]

        header = ["classes", "number", count, f"{accuracy} (%, 95% interval)"]
        return table(header, (row(*each) for each in kinds.items()))


def _accuracy(right: np.ndarray, groups: np.ndarray) -> Figures:
    """With the Jeffreys interval, which holds for few photos and for none wrong.

    A specimen's photos are right or wrong together, so they count as fewer: Kish's effective sample size.
    """
    share, groups = right.mean(), np.unique(groups, return_inverse=True)[1]
    variance = (np.bincount(groups, right - share) ** 2).sum() / len(right) ** 2
    least = len(right) ** 2 / (np.bincount(groups) ** 2).sum()
    count = np.clip(share * (1 - share) / variance, least, len(right)) if variance > 1e-12 else least
    low, high = 100 * betaincinv(share * count + 0.5, (1 - share) * count + 0.5, [0.025, 0.975])
    return {"accuracy": 100 * share, "low": low if share else 0.0, "high": high if share < 1 else 100.0}
