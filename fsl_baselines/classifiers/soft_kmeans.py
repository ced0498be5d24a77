"""Soft k-means (Ren et al., 2018): the plain transductive method that a graph has to beat."""

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import one_hot_labels


class SoftKMeans:
    """On features centred on the episode and normalised, queries pull each class's mean towards themselves."""

    is_transductive = True

    def __init__(self, temperature: float = 10.0, steps: int = 8) -> None:
        self.temperature, self.steps = temperature, steps

    def __call__(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        everything = torch.cat([support, query], dim=1)
        everything = F.normalize(everything - everything.mean(dim=1, keepdim=True), dim=-1)
        support, query = everything.tensor_split([support.shape[1]], dim=1)
        means = sums = one_hot_labels(support_labels).mT @ support
        for _ in range(self.steps):
            means = sums + self._scores(query, means).softmax(dim=-1).mT @ query
        return self._scores(query, means)

    def _scores(self, query: Tensor, means: Tensor) -> Tensor:
        return query @ (self.temperature * F.normalize(means, dim=-1)).mT
