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

    def split(self, labels: np.ndarray, seen: np.ndarray, seed: int, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Training and test photos, class by class. A photo that the backbone has `seen` is never a test photo.

        So where the backbone was fine-tuned, a known class's test photos are the same in every split.
        """
        rng, train, test = generator(seed, "study", number), [], []
        for label in np.unique(labels):
            photos = rng.permutation(np.flatnonzero(labels == label))
            tested = photos[~seen[photos]][: np.clip(round(self.test_share * len(photos)), 1, len(photos) - 1)]
            test.append(tested)
            train.append(photos[~np.isin(photos, tested)])
        return np.concatenate([photos[: self.most_training] for photos in train]), np.concatenate(test)
