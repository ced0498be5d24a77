"""Matching (Vinyals et al., 2016), with the rare-species study's cap on the supports of a class."""

import torch
from torch import Tensor

from datamodules.system.errors import require_positive
from fsl_baselines.classifiers.baseline import MetricBaseline, by_class


class Matching(MetricBaseline):
    """Every support votes for its class with the softmax of its similarity; logits are the log of the votes."""

    def __init__(
        self,
        metric: str = "cosine",
        temperature: float = 0.075,
        most_vectors: int = 2000,
        centre: bool = False,
        normalise: bool = False,
    ) -> None:
        super().__init__(metric, centre, normalise)
        require_positive(**{"model.temperature": temperature, "model.most_vectors": most_vectors})
        self.temperature, self.most_vectors = temperature, most_vectors

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        scores = self.similarity(query, support) / self.temperature
        # The study allows 10% more to the classes that are under the cap, which keep every vector either way.
        cap = max(1, self.most_vectors // one_hot.shape[2])
        if one_hot.shape[1] > cap:
            scores = scores.masked_fill(_place_in_class(support, one_hot)[:, None] > cap, -torch.inf)
        # A log-sum-exp for each class: at this temperature a plain softmax rounds distant classes to zero.
        peak = by_class(scores, one_hot, "amax")
        return (peak + ((scores - peak @ one_hot.mT).exp() @ one_hot).log()).log_softmax(dim=-1)


def _place_in_class(support: Tensor, one_hot: Tensor) -> Tensor:
    """[E, S], from 1: a random order that follows from the vectors themselves, not from how they were listed."""
    direction = torch.arange(support.shape[2], device=support.device).sin()
    order = ((support * direction).sum(dim=-1) / support.norm(dim=-1) * 997).frac().abs().argsort(dim=1)
    listed = one_hot.take_along_dim(order[..., None], dim=1)
    return (listed.cumsum(dim=1) * listed).sum(dim=-1).take_along_dim(order.argsort(dim=1), dim=1)
