"""LabGNN's own loss: to predict well and, above all, not to fall behind nearest prototype."""

import math
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from datamodules.episodes import STRANGER
from metalab.models.generation import Generation
from metalab.models.losses import Terms, equation_losses

_EQUATION_WEIGHT = 0.02  # Eq. 13 keeps each graph useful alone
_GENERATION_WEIGHT = 0.05  # the graph learns even while the referee gives it no say
_DIRECT_WEIGHT = 0.3  # scales nearest prototype's logits, so that they can be mixed with the graph's
_REGRET_WEIGHT = 5.0  # for each episode's accuracy under nearest prototype's
_TOLL_WEIGHT = 1.2  # for trusting the graph on another subject, where clusters are often not classes
_LEAST_TOLL = 0.003  # of that, at home: where the graph gains next to nothing, it is not worth a risk
_CROWD = 75  # queries; with more, a loss is no bad luck, and counts for more
_HOME, _AWAY = 0.15, 0.27  # the kinship of classes of the encoder's own subject, and of another


def cautious_losses(generations: Sequence[Generation[Any]], labels: Tensor) -> Terms:
    """Every episode weighs the same, however many ways it has and however many of its queries are strangers."""
    prediction, verdict = generations[-1].logits, generations[-1].verdict
    assert verdict is not None
    known = labels != STRANGER

    def per_episode(values: Tensor) -> Tensor:
        return (values * known).sum(dim=1) / known.sum(dim=1)

    def loss(logits: Tensor) -> Tensor:
        each = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
        return per_episode(each).mean() * math.sqrt(math.log(5) / math.log(logits.shape[2]))

    away = ((verdict.kinship.detach() - _HOME) / (_AWAY - _HOME)).clamp(0, 1)
    lopsided = ~known.all(dim=1) | (labels == labels[:, :1]).all(dim=1)
    regret = per_episode(_softly_right(verdict.direct.detach(), labels) - _softly_right(prediction, labels)).relu()
    ungated = [*(each.logits for each in generations[:-1]), verdict.graph]
    return {name: _EQUATION_WEIGHT * term for name, term in equation_losses(generations, labels).items()} | {
        "prediction": loss(prediction),
        "generations": _GENERATION_WEIGHT * sum(map(loss, ungated[1:]), loss(ungated[0])),
        "direct": _DIRECT_WEIGHT * loss(verdict.direct),
        "regret": _REGRET_WEIGHT * (away.maximum(lopsided.float()) * regret).mean() * max(1, labels.shape[1] / _CROWD),
        "toll": _TOLL_WEIGHT * (away.clamp(min=_LEAST_TOLL) * verdict.weight.flatten()).mean(),
    }


def _softly_right(logits: Tensor, labels: Tensor) -> Tensor:
    """[E, Q], near 1 where the answer is right and near 0 where it is wrong, whatever the scale of the logits."""
    truth = labels.clamp(min=0)[..., None]
    margin = logits.gather(2, truth).squeeze(2) - logits.scatter(2, truth, -1e4).amax(dim=2)
    best, second = logits.topk(2).values.unbind(2)
    return (4 * margin / ((best - second).mean(dim=1, keepdim=True) + 0.05)).sigmoid()
