"""What an identifier's held-out answers say about its photos and classes."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import torch

from fsl_baselines.identifier import Identifier
from fsl_baselines.identifier.scorecard import Scorecard


class Suspect(NamedTuple):
    """A reference photo that is taken for another class when it is held out."""

    photo: int
    label: int
    probability: float
    answer: int
    its_probability: float


class Review:
    def __init__(self, identifier: Identifier) -> None:
        """Of one that has just been fitted."""
        assert identifier.held_out is not None
        self.identifier, self.references, self.held_out = identifier, identifier.references, identifier.held_out

    @cached_property
    def card(self) -> Scorecard:
        logits, labels, photos = self.held_out
        right = logits.argmax(dim=1) == labels
        return Scorecard(self.references, labels.numpy(), right.numpy(), self.references.groups[photos].numpy())

    @cached_property
    def suspects(self) -> list[Suspect]:
        """The surest first."""
        logits, labels, photos = (each[~self.card.right] for each in self.held_out)
        probs = logits.softmax(dim=1)
        own, (best, answers) = probs.gather(1, labels[:, None])[:, 0], probs.max(dim=1)
        order = torch.argsort(own / best, stable=True)
        return list(map(Suspect, *(each[order].tolist() for each in (photos, labels, own, answers, best))))

    @cached_property
    def confusions(self) -> Counter[tuple[int, int]]:
        """How often the first class is taken for the second."""
        return Counter((each.label, each.answer) for each in self.suspects)

    def most_similar(self, photo: int, label: int, count: int) -> list[int]:
        """References of this class, of other specimens than the photo's."""
        references = self.references
        cosines = self.identifier.resemblance.cosines(references.features[photo, None])[0]
        others = ((references.labels == label) & (references.groups != references.groups[photo])).nonzero()[:, 0]
        return others[cosines[others].argsort(descending=True)[:count]].tolist()
