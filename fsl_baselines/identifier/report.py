"""report.html of `fit`: what an identifier has learnt, and what a curator can do about the rest."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.sources.folders import as_text, name_within
from datamodules.sources.once import Copies
from datamodules.thumbnails import thumbnails
from fsl_baselines.identifier.review import Review
from fsl_baselines.pages import write_page
from fsl_baselines.study.protocol import StudyProtocol

_NEEDIEST, _PAIRS, _SUSPECTS, _COPIES, _OF_A_COPY = 10, 18, 40, 150, 4  # the most that are shown
_EXAMPLES, _EXAMPLES_IN_ALL = 6, 2400


def write_report(review: Review, copies: Copies, root: str | Path, file: Path) -> None:
    """The `copies` are among the photos in `root`."""
    classes, pairs = _classes(review), Counter[frozenset[int]]()
    for pair, count in review.confusions.items():
        pairs[frozenset(pair)] += count
    sets = [(True, each) for each in copies.disputed] + [(False, each) for each in copies.repeated]
    shown = [photo for _, photos in sets[:_COPIES] for photo in photos[:_OF_A_COPY]]
    files = {photo: (name_within(root, photo), each) for photo, each in zip(shown, thumbnails(shown), strict=True)}
    write_page(
        file,
        "fit",
        references=review.references,
        backbone=review.identifier.backbone.name,
        folder=as_text(Path(root).resolve().name),
        kinds=review.card.by_kind("photos"),
        known_from=StudyProtocol.known_from,
        classes=classes,
        neediest=sorted(classes, key=lambda each: (each["figures"].get("low", -1), each["size"]))[:_NEEDIEST],
        pairs=[_pair(review, pair) for pair, _ in pairs.most_common(_PAIRS)],
        pair_count=len(pairs),
        suspects=[
            (each, review.most_similar(each.photo, each.answer, 2) + review.most_similar(each.photo, each.label, 1))
            for each in review.suspects[:_SUSPECTS]
        ],
        suspect_count=len(review.suspects),
        copies=[
            (disputed, len(photos), [files[photo] for photo in photos[:_OF_A_COPY]])
            for disputed, photos in sets[:_COPIES]
        ],
        copy_count=len(sets),
    )


def _classes(review: Review) -> list[dict[str, Any]]:
    references, suspects = review.references, {each.photo for each in review.suspects}
    labels, examples = references.labels.numpy(), np.clip(_EXAMPLES_IN_ALL // len(references.names), 1, _EXAMPLES)

    def described(label: int, name: str) -> dict[str, Any]:
        photos = sorted(np.flatnonzero(labels == label), key=lambda at: (not references.thumbnails[at], at in suspects))
        figures = review.card.of_classes(np.array([label]), "photos")
        return {"name": name, "size": len(photos), "examples": photos[:examples], "figures": figures}

    return [described(*each) for each in enumerate(references.names)]


def _pair(review: Review, pair: frozenset[int]) -> list[tuple[int, int, int]]:
    """For each of two classes: a photo, how many of its photos are taken for the other, and how many were tested."""
    mildest = next(each for each in reversed(review.suspects) if {each.label, each.answer} == pair)
    one, other = mildest.label, mildest.answer
    return [
        (photo, review.confusions[label, taken_for], int((review.card.labels == label).sum()))
        for photo, label, taken_for in (
            (mildest.photo, one, other),
            (review.most_similar(mildest.photo, other, 1)[0], other, one),
        )
    ]
