"""The rare-species protocol: which classes count as known or rare, and which photos are held out."""

from dataclasses import dataclass

import numpy as np

from datamodules.episodes import generator
from datamodules.system.errors import UserError, require_positive


@dataclass(frozen=True)
class StudyProtocol:
    known_from: int = 25  # photos
    rare_from: int = 6
    test_share: float = 0.2
    most_training: int = 50
    copies: int = 3

    def __post_init__(self) -> None:
        require_positive(**{f"protocol.{key}": value for key, value in vars(self).items()})
        if self.rare_from < 2 or self.test_share >= 1:
            raise UserError(
                "A class needs photos to train and to test on: protocol.rare_from must be 2 or more, "
                "and protocol.test_share under 1."
            )

    def split(
        self, labels: np.ndarray, seen: np.ndarray, seed: int, number: int, groups: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Training and test photos, class by class. Photos that share a number in `groups` stay on one side.

        A group that the backbone has `seen` is never tested. So where the backbone was fine-tuned, a known class's
        test photos are the same in every split.
        """
        rng, train, test = generator(seed, "study", number), [], []
        groups = np.arange(len(labels)) if groups is None else groups
        sizes = np.bincount(groups)
        for label in np.unique(labels):
            photos = np.flatnonzero(labels == label)
            order = rng.permutation(np.unique(groups[photos]))
            unseen = order[~np.isin(order, groups[photos[seen[photos]]])][: len(order) - 1]
            # As many groups as come nearest to the share, and at least one.
            wanted = round(self.test_share * len(photos))
            tested = unseen[: 1 + np.abs(sizes[unseen].cumsum() - wanted).argmin()] if len(unseen) else unseen
            test.append(photos[np.isin(groups[photos], tested)])
            train.append(rng.permutation(np.setdiff1d(photos, test[-1]))[: self.most_training])
        return np.concatenate(train), np.concatenate(test)
