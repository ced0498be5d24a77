"""From a classifier's logits to an answer for each photo."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.decode import UnreadableImages
from datamodules.pictures import Picture, class_key
from fsl_baselines.identifier.references import References

RUNNERS_UP = 2


class Answer(NamedTuple):
    image: str
    label: str  # always the best guess, unless there is a `problem`
    probability: float  # that the label is right, if the photo is of one of the classes
    unknown: bool  # the photo resembles no class
    runners_up: list[tuple[str, float]]
    similar_photo: str  # the most similar reference photo, within the folder that it came from
    similarity: float
    genus: str = ""  # the most probable, where the classes' genera are known
    genus_probability: float = math.nan
    problem: str = ""  # why the photo cannot be read


def answers(
    references: References, images: list[Picture], logits: Tensor, features: Tensor, threshold: float
) -> list[Answer]:
    probs = logits.softmax(dim=1).cpu()
    best = probs.topk(min(1 + RUNNERS_UP, len(references.names)))
    labels, shares, genera = best.indices.tolist(), best.values.tolist(), _genera(references, probs)
    similarities, nearest = (each.tolist() for each in references.closest(features))
    found = []
    for at, image in enumerate(images):
        first, *others = ((references.names[label], share) for label, share in zip(labels[at], shares[at], strict=True))
        similar = references.photos[nearest[at]], similarities[at]
        found.append(Answer(str(image), *first, similarities[at] < threshold, others, *similar, *genera[at]))
    return found


def for_readable(identify: Callable[[list[Picture]], list[Answer]], images: list[Picture]) -> list[Answer]:
    """An answer for every image: by `identify`, or with the reason that it cannot be read."""
    try:
        return identify(images)
    except UnreadableImages as error:
        problems = error.problems
    readable = [image for image in images if image not in problems]
    found = iter(for_readable(identify, readable) if readable else [])
    blank = Answer("", "", math.nan, False, [], "", math.nan)
    return [
        blank._replace(image=str(each), problem=problems[each]) if each in problems else next(found) for each in images
    ]


def _genera(references: References, probs: Tensor) -> list[tuple[str, float]]:
    """For each photo the genus whose classes are together the most probable. A class of no known genus stands alone."""
    if not references.genera:
        return [("", math.nan)] * len(probs)
    genera = [references.genera.get(name, "") for name in references.names]
    first: dict[object, int] = {}
    places = torch.tensor([first.setdefault(class_key(genus) or at, at) for at, genus in enumerate(genera)])
    shares, best = torch.zeros_like(probs).index_add_(1, places, probs).max(dim=1)
    return [(genera[at], share) for at, share in zip(best.tolist(), shares.tolist(), strict=True)]
