"""What the classifiers share that look at all of an episode's queries together."""

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import one_hot_labels
from fsl_baselines.classifiers.baseline import Baseline


class Transductive(Baseline):
    """Scores and probabilities inside are [E, ways, Q]: a softmax over so short a last dimension is far slower."""

    is_transductive = True

    def __init__(self, centre: bool = True, normalise: bool = True) -> None:
        """`centre` subtracts the mean of the supports and queries; `normalise` then scales to unit length."""
        super().__init__(centre, normalise)

    def __call__(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        support, query = self.transformed(support), self.transformed(query)
        if self.centre:
            centre = (support.sum(dim=1) + query.sum(dim=1))[:, None] / (support.shape[1] + query.shape[1])
            support, query = support - centre, query - centre
        if self.normalise:
            support, query = F.normalize(support, dim=-1), F.normalize(query, dim=-1)
        return self.logits(support, one_hot_labels(support_labels), query)

    def transformed(self, features: Tensor) -> Tensor:
        """Before they are centred."""
        return features


def closeness(means: Tensor, features: Tensor) -> Tensor:
    """[E, ways, N]: minus the squared distance, but for a constant in each column."""
    return torch.baddbmm(means.square().sum(dim=-1, keepdim=True), means, features.mT, beta=-1, alpha=2)


def soft_means(support: Tensor, one_hot: Tensor, query: Tensor, probs: Tensor) -> Tensor:
    """[E, ways, D], in which each support counts fully and each query by its probability [E, ways, Q]."""
    return torch.baddbmm(one_hot.mT @ support, probs, query) / (one_hot.sum(dim=1) + probs.sum(dim=2))[..., None]


def cosines(means: Tensor, unit_features: Tensor) -> Tensor:
    """[E, ways, N]."""
    return F.normalize(means, dim=-1) @ unit_features.mT
