"""The rare-species study: five classifiers in all their settings, over repeated splits of one folder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.augment import FOR_SPECIMENS
from datamodules.pictures import Classes, Picture, digests, flatten, groups_of, labels_of
from datamodules.system.errors import UserError, first_few, note
from datamodules.system.hardware import Hardware, chunk_size, to_device
from datamodules.system.parallel import progress
from fsl_baselines.backbones.backbone import Backbone
from fsl_baselines.backbones.features import extract
from fsl_baselines.backbones.looks import Looks
from fsl_baselines.classifiers.baseline import Baseline
from fsl_baselines.classifiers.knn import NearestNeighbour
from fsl_baselines.classifiers.logistic import Logistic
from fsl_baselines.classifiers.matching import Matching
from fsl_baselines.classifiers.prototype import Prototype
from fsl_baselines.classifiers.relation import Relation
from fsl_baselines.evaluation.interval import Score, score
from fsl_baselines.identifier.ridge import KernelRidge
from fsl_baselines.study.protocol import StudyProtocol

GROUPS = ("overall", "known", "rare")
NORMALISED, COSINE = "augmented, normalised", "augmented, normalised, cosine"


class Method(NamedTuple):
    classifier: str
    setting: str


IDENTIFIER = Method("metalab fit", "default")


def _settings(name: str, make: Callable[..., Baseline]) -> dict[Method, Baseline]:
    return {
        Method(name, "plain"): make(),
        Method(name, "augmented"): make(),
        Method(name, NORMALISED): make(normalise=True),
    }


def methods() -> dict[Method, Baseline | None]:
    """None where cosine changes nothing: on unit vectors it ranks neighbours as distance does, and the logistic
    regression and the relation network have no metric to change."""
    return {
        **_settings("nearest neighbour", NearestNeighbour),
        Method("nearest neighbour", COSINE): None,
        **_settings("prototype", Prototype),
        Method("prototype", COSINE): Prototype("cosine", normalise=True),
        **_settings("matching", lambda **options: Matching("euclidean", **options)),
        Method("matching", COSINE): Matching("cosine", normalise=True),
        **_settings("logistic regression", Logistic),
        Method("logistic regression", COSINE): None,
        Method("logistic regression", "class-weighted"): Logistic(class_weights=True),
        **_settings("relation network", Relation),
        Method("relation network", COSINE): None,
    }


def eligible(classes: Classes, protocol: StudyProtocol) -> tuple[Classes, dict[str, int]]:
    """The classes that are large enough, and the sizes of the others."""
    kept = {name: photos for name, photos in classes.items() if len(photos) >= protocol.rare_from}
    left_out = {name: len(photos) for name, photos in classes.items() if name not in kept}
    if len(kept) < 2:
        raise UserError(
            f"The study needs two classes of {protocol.rare_from} or more photos, and there are {len(kept)}. "
            "Lower protocol.rare_from, or fit an identifier, which takes classes of any size."
        )
    if left_out:
        sizes = (f"{name} ({count})" for name, count in left_out.items())
        note(f"Fewer than {protocol.rare_from} photos, so left out of the study: {first_few(sizes, 50)}")
    return kept, left_out


@dataclass(frozen=True)
class Study:
    names: list[str]
    known: np.ndarray  # by class
    photos: list[Picture]
    labels: np.ndarray  # by photo
    tested: np.ndarray  # [tests], split after split: photo numbers
    split_of: np.ndarray  # [tests]: split numbers
    predicted: dict[Method, np.ndarray]  # [tests]: class numbers
    repeats: list[Method]  # the settings that equal the normalised one, and were not run again

    @classmethod
    def run(
        cls, classes: Classes, backbone: Backbone, hardware: Hardware, protocol: StudyProtocol, splits: int, seed: int
    ) -> "Study":
        photos, labels = flatten(classes), labels_of(classes)
        known, seen = np.bincount(labels) >= protocol.known_from, backbone.has_seen(digests(photos))
        groups = np.arange(len(photos)) if (found := groups_of(classes)) is None else found
        seen = np.isin(groups, groups[seen])
        alone = [name for label, name in enumerate(classes) if len(set(groups[labels == label])) == 1]
        if len(alone) == len(classes):
            raise UserError(
                "Each class is one specimen, so none can be tested. If the sub-folders are not specimens, "
                "give data.layout=species."
            )
        if alone:
            note(f"These classes are one specimen each, so they are trained on but not tested: {first_few(alone, 50)}")
        if untestable := [name for label, name in enumerate(classes) if seen[labels == label].all()]:
            raise UserError(
                f"The backbone was trained on every photo of {first_few(untestable)}, so none can be tested. "
                "Use another backbone."
            )
        looks = Looks.most(backbone)
        features = looks.sight(extract(looks.encoder, photos, hardware)).features
        rare = np.flatnonzero(~known[labels])
        varied = [
            extract(backbone, [photos[each] for each in rare], hardware, "pad", FOR_SPECIMENS, copy)
            for copy in range(protocol.copies)
            if len(rare)
        ]
        # Every row, copies included, with the photo that it comes from: a split then takes photos, never rows.
        rows = torch.cat([each[:, : backbone.width] for each in (features, *varied)])
        source = np.concatenate([np.arange(len(photos)), *[rare] * len(varied)])
        row_labels = to_device(labels[source], rows.device)

        tested, predicted = [], dict[Method, list[Tensor]]()
        for number in progress("Studying", range(splits), unit="split"):
            train, test = protocol.split(labels, seen, seed, number, groups)
            tested.append(test)
            with_variants: np.ndarray = np.flatnonzero(np.isin(source, train))
            for method, classifier in methods().items():
                if classifier:
                    used = with_variants if "augmented" in method.setting else train
                    answers = _answers(classifier, rows[used], row_labels[used], rows[test], seed + number)
                else:
                    answers = predicted[method._replace(setting=NORMALISED)][-1]
                predicted.setdefault(method, []).append(answers)
            together = to_device(groups[train], rows.device)
            ridge, _ = KernelRidge.fit(
                features[train], row_labels[train], backbone.width, groups=together, looks=looks.count
            )
            predicted.setdefault(IDENTIFIER, []).append(ridge(features[test]).argmax(dim=1))
        stacked = {method: torch.cat(each).numpy(force=True) for method, each in predicted.items()}
        repeats = [method for method, classifier in methods().items() if not classifier]
        split_of = np.repeat(np.arange(splits), [len(test) for test in tested])
        return cls(list(classes), known, photos, labels, np.concatenate(tested), split_of, stacked, repeats)

    def scores(self, method: Method) -> dict[str, Score]:
        """Accuracy on all test photos, on the known classes' and on the rare classes', with intervals over splits."""
        truth = self.labels[self.tested]
        right, known = self.predicted[method] == truth, self.known[truth]

        def by_split(mask: np.ndarray) -> Tensor:
            return torch.from_numpy(np.bincount(self.split_of, mask))

        masks = np.ones_like(known), known, ~known
        return {
            group: score(by_split(right & mask) / by_split(mask)) for group, mask in zip(GROUPS, masks, strict=True)
        }

    @cached_property
    def best(self) -> Method:
        """By the mean of known and rare accuracy."""
        return max(
            self.predicted, key=lambda method: np.nanmean([self.scores(method)[group].mean for group in GROUPS[1:]])
        )


def _answers(classifier: Baseline, support: Tensor, labels: Tensor, query: Tensor, seed: int) -> Tensor:
    if isinstance(classifier, Relation):
        classifier.fit(support, labels, seed)
    # Logistic regression would be fitted anew for each part, and needs no memory for pairs of photos.
    size = len(query) if isinstance(classifier, Logistic) else chunk_size(query.device, len(support) // 8 + 1)
    return torch.cat(
        [classifier(support[None], labels[None], part[None])[0].argmax(dim=1) for part in query.split(size)]
    )
