"""Soft k-means (Ren et al., 2018): the plain transductive method that a graph has to beat."""

import torch
from torch import Tensor

from fsl_baselines.classifiers.transductive import Transductive, cosines


class SoftKMeans(Transductive):
    """Queries pull each class's mean towards themselves. A support weighs as much as `support_weight` queries."""

    def __init__(
        self, temperature: float = 10.0, steps: int = 8, support_weight: float = 1.0, centre: bool = True
    ) -> None:
        super().__init__(centre)
        self.temperature, self.steps, self.support_weight = temperature, steps, support_weight

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        means = sums = self.support_weight * one_hot.mT @ support
        for _ in range(self.steps):
            means = torch.baddbmm(sums, (self.temperature * cosines(means, query)).softmax(dim=1), query)
        return self.temperature * cosines(means, query).mT
