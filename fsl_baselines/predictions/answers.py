"""From an identifier's verdicts to an answer for each photo."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from datamodules.decode import UnreadableImages
from datamodules.pictures import Picture, class_key
from datamodules.system.errors import UserError

RUNNERS_UP = 2
UNKNOWN_SHARE = 0.05  # of the classes' own photos, that may be called unknown


class Verdicts[T](NamedTuple):
    """On N photos. These are the outputs of an exported identifier, too."""

    probabilities: T  # [N, classes]
    unknown: T  # [N], at `UNKNOWN_SHARE`
    typicality: T  # [N]: the least share at which the photo is unknown
    ranking: T  # [N, 3]: the most probable classes
    similar: T  # [N, 3, 2]: the most similar reference photos of each of those, and -1 where it has too few
    similarity: T  # their cosines
    evidence: T  # [N, side, side]

    @staticmethod
    def joined(parts: Iterable[Sequence[np.ndarray]]) -> "Verdicts[np.ndarray]":
        return Verdicts(*map(np.concatenate, zip(*parts, strict=True)))


Judging = Callable[[list[Picture]], Verdicts[np.ndarray]]


class Catalogue(NamedTuple):
    """What the numbers in verdicts stand for."""

    classes: list[str]
    genera: dict[str, str]  # by class, where it is known
    photos: list[str]  # the references
    thumbnails: list[bytes]


class Grounds(NamedTuple):
    similar: list[list[int]]  # in the catalogue: references of the label, and of each runner-up
    evidence: list[list[float]]  # a map of the photo, from 0 to 1; of one place if the backbone gives none


class Answer(NamedTuple):
    image: str
    label: str  # always the best guess, unless there is a `problem`
    probability: float  # that the label is right, if the photo is of one of the classes
    unknown: bool  # the photo resembles no class
    runners_up: list[tuple[str, float]]
    similar_photo: str  # the label's most similar reference photo, within the folder that it came from
    similarity: float
    genus: str = ""  # the most probable, where the classes' genera are known
    genus_probability: float = math.nan
    problem: str = ""  # why the photo cannot be read
    grounds: Grounds = Grounds([], [])


def is_unknown(typicality: Any, share: float) -> Any:
    return typicality <= share * (1 + 1e-6)  # single precision may round an equal one up


def require_share(share: float) -> None:
    if not 0 <= share <= 0.5:
        raise UserError(f"unknown_share must be from 0 to 0.5, not {share}. For 5% of good photos, give 0.05.")


def answers(catalogue: Catalogue, judge: Judging, images: list[Picture], share: float) -> list[Answer]:
    """An answer for every image: by `judge`, or with the reason that it cannot be read."""
    require_share(share)
    try:
        return _answers(catalogue, judge(images), images, share)
    except UnreadableImages as error:
        problems = error.problems
    readable = [image for image in images if image not in problems]
    found = iter(answers(catalogue, judge, readable, share) if readable else [])
    blank = Answer("", "", math.nan, False, [], "", math.nan)
    return [
        blank._replace(image=str(each), problem=problems[each]) if each in problems else next(found) for each in images
    ]


def _answers(catalogue: Catalogue, verdicts: Verdicts[np.ndarray], images: list[Picture], share: float) -> list[Answer]:
    found = []
    for image, genus, *own in zip(images, _genera(catalogue, verdicts.probabilities), *verdicts, strict=True):
        probs, _, typicality, ranking, similar, similarity, evidence = own
        first, *others = ((catalogue.classes[label], float(probs[label])) for label in ranking)
        unknown, nearest = (
            bool(is_unknown(typicality, share)),
            (catalogue.photos[similar[0, 0]], float(similarity[0, 0])),
        )
        grounds = Grounds([row[row >= 0].tolist() for row in similar], evidence.tolist())
        found.append(Answer(str(image), *first, unknown, others, *nearest, *genus)._replace(grounds=grounds))
    return found


def _genera(catalogue: Catalogue, probs: np.ndarray) -> list[tuple[str, float]]:
    """For each photo the genus whose classes are together the most probable. A class of no known genus stands alone."""
    if not catalogue.genera:
        return [("", math.nan)] * len(probs)
    genera = [catalogue.genera.get(name, "") for name in catalogue.classes]
    first: dict[object, int] = {}
    places = [first.setdefault(class_key(genus) or at, at) for at, genus in enumerate(genera)]
    shares = (np.bincount(places, row) for row in probs)
    return [(genera[row.argmax()], float(row.max())) for row in shares]
