"""The identifier's classifier: kernel ridge regression, tuned by leaving out one specimen at a time.

Ridge regression has the left-out answers in closed form, so cross-validation costs no more than a fit, and a rare
class gives up only one of its specimens to it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fsl_baselines.identifier.calibration import fit_scale
from fsl_baselines.identifier.references import can_be_held_out
from fsl_baselines.identifier.space import Space

_MOST_PHOTOS = 30_000  # beyond this the largest classes are thinned
_LANDMARKS = 2000  # photos that span the kernel; with no more photos than this, it is exact
_DETAILS, _FLOOR = 0.7, 10.0  # see `Space`
_PENALTIES = (0.1, 0.03, 0.3)
_LIFTS = [step / 20 for step in range(12, -1, -1)]  # small classes score low: divide by size to this power
_SACRIFICE = 0.015  # of overall accuracy, at most, for the sake of the small classes
_UNTUNED_SCALE = 10.0  # for when no photo can be held out


class HeldOut(NamedTuple):
    """Answers for the photos whose class has another group, each from a fit that has not seen its own group."""

    logits: Tensor
    labels: Tensor
    photos: Tensor  # their numbers


@dataclass(frozen=True)
class KernelRidge:
    space: Space
    landmarks: Tensor  # features
    weights: Tensor  # [landmarks, classes]
    factors: Tensor  # [classes]: from scores to logits. They lift the small classes, and calibrate.

    def __call__(self, features: Tensor) -> Tensor:
        """[N, D] to logits [N, classes]."""
        return self._kernel(features) @ self.weights * self.factors

    @classmethod
    def fit(
        cls,
        features: Tensor,
        labels: Tensor,
        width: int | None = None,
        testable: Tensor | None = None,
        groups: Tensor | None = None,
        looks: int = 1,
    ) -> tuple["KernelRidge", HeldOut]:
        """Features [N, D], and labels [N] from 0 to classes - 1. `testable` limits which photos are held out.

        Photos that share a number in `groups` [N] are held out together. Of a large class the first photos count most,
        so give them in an order that means nothing.
        """
        kept = _thinned(labels, _MOST_PHOTOS)
        features, labels = features[kept], labels[kept]
        sizes, groups = labels.bincount(), kept if groups is None else groups[kept]
        able = can_be_held_out(labels, groups)
        holdable = able if testable is None else able & testable[kept]
        lifts = torch.stack([(sizes / sizes.float().mean()) ** -power for power in _LIFTS])
        kernels, tested = list(cls._kernels(features, labels, width, looks)), labels[holdable]

        def solved(kernel: KernelRidge, penalties: Sequence[float]) -> Iterator[tuple[KernelRidge, Tensor]]:
            for ridge, scores in kernel._solved(features, labels, groups, penalties):
                yield ridge, scores.float()[holdable]

        # All the settings' scores would fill the memory, so the best is solved again.
        tried = (scores for kernel in kernels for _, scores in solved(kernel, _PENALTIES))
        right = torch.stack([(scores * lift).argmax(dim=1) == tested for scores in tried for lift in lifts])
        best, lift = _choose(right, tested, sizes, bool(able.all())) if len(tested) else (0, 0)
        kernel, penalty = divmod(best, len(_PENALTIES))
        ridge, scores = next(solved(kernels[kernel], [_PENALTIES[penalty]]))

        factors = lifts[lift] * (fit_scale(scores * lifts[lift], tested) if len(tested) else _UNTUNED_SCALE)
        return replace(ridge, factors=factors), HeldOut(scores * factors, tested, kept[holdable])

    @classmethod
    def _kernels(cls, features: Tensor, labels: Tensor, width: int | None, looks: int) -> Iterator["KernelRidge"]:
        """Without weights yet: on everything, then without the closer look, then without the middle layer."""
        landmarks, has_middle = features[_thinned(labels, _LANDMARKS)], width and width * looks < features.shape[1]
        every_look, first_look = (1 / looks,) * looks, (1.0, *[0.0] * (looks - 1))
        choices = (every_look, _DETAILS), (first_look, _DETAILS), (every_look, 0.0 if has_middle else _DETAILS)
        for weights, details in dict.fromkeys(choices):
            yield cls(
                Space.fit(features, weights, width, details).whitened(landmarks, _FLOOR),
                landmarks,
                torch.empty(0),
                torch.empty(0),
            )

    def _kernel(self, features: Tensor) -> Tensor:
        return (self.space(features) @ self._units.T).sub_(1).exp_()

    @cached_property
    def _units(self) -> Tensor:
        return self.space(self.landmarks)

    def _solved(
        self, features: Tensor, labels: Tensor, groups: Tensor, penalties: Sequence[float] = _PENALTIES
    ) -> Iterator[tuple["KernelRidge", Tensor]]:
        """For each penalty, the fit and every photo's left-out scores. All classes weigh the same."""
        sizes, targets = labels.bincount().double(), F.one_hot(labels).double()
        importance = (sizes.mean() / sizes)[labels, None]
        among = self._kernel(self.landmarks)
        among.diagonal().add_(1e-8)  # two photos may have the same features
        kernel = torch.cat([self._kernel(part) for part in features.split(_LANDMARKS)])
        products, pulls = kernel.T @ (importance * kernel), kernel.T @ (importance * targets)
        products.diagonal().mul_(1 + 1e-12)
        for penalty in penalties:
            factor = torch.linalg.cholesky(products + penalty * among)
            weights = torch.cholesky_solve(pulls, factor)
            # The rows' products with one another are the hat matrix: how much each photo's target moves each fit.
            rows = torch.linalg.solve_triangular(factor, kernel.T, upper=False).T.mul_(importance.sqrt())
            yield replace(self, weights=weights), targets - _left_out(targets - kernel @ weights, rows, groups)


def _left_out(residuals: Tensor, rows: Tensor, groups: Tensor) -> Tensor:
    """Each group's residuals as they would be without it: (I - H)^-1 of them, for its block H of the hat matrix."""
    left_out = residuals / (1 - rows.square().sum(dim=1, keepdim=True))  # which is all, for a photo on its own
    order = groups.argsort(stable=True)
    sizes = groups.bincount()[groups[order]]
    for size in sizes[sizes > 1].unique().tolist():
        for members in order[sizes == size].view(-1, size).split(max(1, _LANDMARKS // size)):
            own, theirs = rows[members], residuals[members]
            identity = torch.eye(min(own.shape[1:]), dtype=own.dtype, device=own.device)
            if size <= rows.shape[1]:
                left_out[members] = torch.linalg.solve(identity - own @ own.mT, theirs)
            else:  # the same by Woodbury's identity, with the smaller matrix
                left_out[members] = theirs + own @ torch.linalg.solve(identity - own.mT @ own, own.mT @ theirs)
    return left_out


def _thinned(labels: Tensor, most: int) -> Tensor:
    """At most `most` photo numbers, taken from all classes in turn, so that small classes stay whole."""
    sizes = labels.bincount()
    place = labels.argsort(stable=True).argsort() - (sizes.cumsum(0) - sizes)[labels]
    return place.argsort(stable=True)[: max(most, len(sizes))].sort().values


def _choose(right: Tensor, labels: Tensor, sizes: Tensor, all_tested: bool) -> tuple[int, int]:
    """The setting and the lift with the best mean accuracy of a class, among those nearly the best overall."""
    right = right.double()  # [settings x lifts, photos]
    overall, merit = right.mean(dim=1), right @ (1 / sizes.double())[labels]
    if not all_tested:  # a class of one group cannot speak for itself in cross-validation, so the largest lift is best
        merit = merit - len(sizes) * (torch.arange(len(right), device=right.device) % len(_LIFTS))
    return divmod(int(merit.masked_fill(overall < overall.max() - _SACRIFICE, -torch.inf).argmax()), len(_LIFTS))
