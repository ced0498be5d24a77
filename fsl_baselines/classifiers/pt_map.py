"""PT-MAP (Hu et al., 2021): a power transform, then assignments that give every class an equal share of the queries."""

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import class_means
from fsl_baselines.classifiers.transductive import Transductive, closeness, soft_means

_SINKHORN_STEPS = 12  # in each step, which goes on from the one before


class PtMap(Transductive):
    """It assumes balanced queries. The power keeps each feature's sign, so that any backbone's features can be used.

    `power`, `temperature` and `lr` are the paper's beta, lambda and alpha.
    """

    def __init__(
        self,
        power: float = 1.0,
        temperature: float = 10.0,
        steps: int = 20,
        lr: float = 0.3,
        centre: bool = True,
        normalise: bool = True,
    ) -> None:
        super().__init__(centre, normalise)
        self.power, self.temperature, self.steps, self.lr = power, temperature, steps, lr

    def transformed(self, features: Tensor) -> Tensor:
        powers = features if self.power == 1 else features.abs().add_(1e-6).pow_(self.power).copysign_(features)
        return F.normalize(powers, dim=-1) if self.normalise else powers

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        means = class_means(support, one_hot)
        scores, bias = self._balanced(means, query, torch.zeros_like(means[..., :1]))
        for _ in range(self.steps):
            means = means.lerp(soft_means(support, one_hot, query, (scores + bias).softmax(dim=1)), self.lr)
            scores, bias = self._balanced(means, query, bias)
        return (scores + bias).mT

    def _balanced(self, means: Tensor, query: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The scores, and by Sinkhorn's iteration each class's bias [E, ways, 1] under which the shares are equal."""
        scores = self.temperature * closeness(means, query)
        share = scores.shape[2] / scores.shape[1]
        for _ in range(_SINKHORN_STEPS):
            bias = bias - ((scores + bias).softmax(dim=1).sum(dim=2, keepdim=True) / share + 1e-12).log()
        return scores, bias
