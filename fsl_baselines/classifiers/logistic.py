"""Multinomial logistic regression with scikit-learn's objective, fitted to all episodes of a batch at once.

The weights are a combination of the supports, W = A X, so an episode has ways x supports unknowns, however long
its features are. Newton's method finds them; each of its steps is solved by conjugate gradients.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from datamodules.system.errors import require_positive
from fsl_baselines.classifiers.baseline import Baseline

Operator = Callable[[Tensor], Tensor]
_NEWTON_STEPS, _INNER_STEPS, _HALVINGS = 100, 100, 30
_TOLERANCE = 2e-3  # on a step's largest change to a logit; the next step would be a tenth of that


class Logistic(Baseline):
    def __init__(
        self, C: float = 1.0, class_weights: bool = False, centre: bool = False, normalise: bool = False
    ) -> None:
        """`C` is the inverse of the L2 penalty. `class_weights` gives every class the same total weight."""
        super().__init__(centre, normalise)
        require_positive(**{"model.C": C})
        self.C, self.class_weights = C, class_weights

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        _, supports, ways = one_hot.shape
        targets = one_hot.mT.double().contiguous()  # [E, ways, S], as is everything below
        weights = torch.full_like(targets[:, :1], self.C)
        if self.class_weights:
            weights *= supports / ways * (targets / targets.sum(dim=2, keepdim=True)).sum(dim=1, keepdim=True)
        if ways == 2:
            weights /= 2  # scikit-learn then fits one vector, the difference of our two, at twice our penalty
        # The intercept is free, so centring changes no answer; it makes the problem far better conditioned.
        mean = support.mean(dim=1, keepdim=True)
        centred = support - mean
        combination, intercept = _fit(_kernel(centred), targets, weights)
        directions = combination.to(support.dtype) @ centred
        return query @ directions.mT + (intercept.mT.to(support.dtype) - mean @ directions.mT)


def _kernel(features: Tensor) -> Operator:
    """Multiplication by X X', through whichever is smaller: that matrix, or X itself."""
    if features.shape[1] > 2 * features.shape[2]:
        precise = features.double()
        return lambda rows: rows @ precise @ precise.mT
    # In single precision a singular matrix gets slightly negative eigenvalues, which a small ridge outweighs.
    gram = (features @ features.mT).double()
    gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-5)
    return lambda rows: rows @ gram.mT  # the same matrix, in the layout that multiplies faster


def _fit(kernel: Operator, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """A [E, ways, S] and the intercepts [E, ways, 1].

    A point is [A, b], with b as one more column. `lift` takes it to [A X X', b], so that a point times a lifted
    point is the inner product of the weights and intercepts that they stand for.
    """

    def lift(point: Tensor) -> Tensor:
        return torch.cat([kernel(point[..., :-1]), point[..., -1:]], dim=2)

    def scores(lifted: Tensor) -> Tensor:
        return lifted[..., :-1] + lifted[..., -1:]

    def pull_back(point: Tensor, errors: Tensor) -> Tensor:
        """The gradient of the penalty at `point`, plus that of a loss with these derivatives in the scores."""
        return torch.cat([point[..., :-1] + errors, errors.sum(dim=2, keepdim=True)], dim=2)

    def objective(point: Tensor, lifted: Tensor) -> Tensor:
        return _dot(point[..., :-1], lifted[..., :-1]) / 2 - _dot(weights * targets, scores(lifted).log_softmax(dim=1))

    point = targets.new_zeros(*targets.shape[:2], targets.shape[2] + 1)
    lifted = torch.zeros_like(point)
    value = objective(point, lifted)
    active = torch.ones_like(value)  # a solved episode stops moving, so its batch-mates cannot affect it
    for _ in range(_NEWTON_STEPS):
        belief = scores(lifted).softmax(dim=1)

        def hessian(direction: Tensor, lifted_direction: Tensor, belief: Tensor = belief) -> Tensor:
            change = belief * scores(lifted_direction)
            return pull_back(
                direction, weights * torch.addcmul(change, belief, change.sum(dim=1, keepdim=True), value=-1)
            )

        step = _conjugate_gradients(hessian, lift, active * -pull_back(point, weights * (belief - targets)))
        lifted_step, length = lift(step), active.clone()
        for _ in range(_HALVINGS):
            new_value = objective(point + length * step, lifted + length * lifted_step)
            worse = new_value > value * (1 + 1e-12)
            if not worse.any():
                break
            length[worse] /= 2
        point, lifted, value = point + length * step, lifted + length * lifted_step, new_value
        active = active * (scores(lifted_step).abs().amax(dim=(1, 2), keepdim=True) > _TOLERANCE)
        if not active.any():
            break
    return point[..., :-1], point[..., -1:]


def _conjugate_gradients(hessian: Callable[[Tensor, Tensor], Tensor], lift: Operator, residual: Tensor) -> Tensor:
    """Solves hessian(x) = residual to a tenth of the residual, which is all that a Newton step needs."""
    solution, direction = torch.zeros_like(residual), residual
    lifted_direction = lift(residual)
    size = _dot(residual, lifted_direction)
    goal = (size / 100).clamp(min=1e-24)
    for _ in range(_INNER_STEPS):
        unsolved = size > goal
        if not unsolved.any():
            break
        product = hessian(direction, lifted_direction)
        length = torch.where(unsolved, size / _dot(product, lifted_direction), 0)
        solution.addcmul_(length, direction)
        residual = torch.addcmul(residual, length, product, value=-1)
        lifted_residual = lift(residual)
        new_size = _dot(residual, lifted_residual)
        carry = torch.where(unsolved, new_size / size, 0)
        direction = torch.addcmul(residual, carry, direction)
        lifted_direction, size = lifted_residual.addcmul_(carry, lifted_direction), new_size
    return solution


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(dim=(1, 2), keepdim=True)
