"""LaplacianShot (Ziko et al., 2020): nearest prototype, with neighbouring queries made to agree."""

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import class_means
from datamodules.system.hardware import chunk_size
from fsl_baselines.classifiers.transductive import Transductive, closeness, cosines


class LaplacianShot(Transductive):
    """`agreement` is the paper's lambda. `neighbours` does not count the query itself, as EasyFSL's `knn` does."""

    def __init__(self, neighbours: int = 2, agreement: float = 0.7, steps: int = 20, centre: bool = False) -> None:
        super().__init__(centre)
        self.neighbours, self.agreement, self.steps = neighbours, agreement, steps

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        logits = own = closeness(_rectified(support, one_hot, query), query)
        nearest = self._nearest(query)
        places = nearest.flatten(1)[:, None].expand(-1, own.shape[1], -1)
        for _ in range(self.steps):  # the bound updates
            votes = logits.softmax(dim=1).gather(2, places).unflatten(2, nearest.shape[1:]).sum(dim=2)
            logits = own.add(votes, alpha=self.agreement)
        return logits.mT

    def _nearest(self, query: Tensor) -> Tensor:
        """[E, neighbours, Q]."""
        episodes, count, _ = query.shape
        nearest = query.new_empty(episodes, min(self.neighbours, count - 1), count, dtype=torch.int64)
        for start in range(0, count, rows := chunk_size(query.device, episodes * count)):
            similar = query[:, start : start + rows] @ query.mT
            similar.diagonal(start, 1, 2).fill_(-torch.inf)
            for place in range(nearest.shape[1]):  # for so few, this is quicker than topk
                nearest[:, place, start : start + rows] = (best := similar.max(dim=2, keepdim=True).indices)[..., 0]
                similar.scatter_(2, best, -torch.inf)
        return nearest


def _rectified(support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
    """Prototypes that take in their nearest queries, each weighted by its cosine (Liu et al., 2020)."""
    means = class_means(support, one_hot)
    query = query + (support.mean(dim=1, keepdim=True) - query.mean(dim=1, keepdim=True))
    to_queries = F.normalize(means, dim=-1) @ query.mT / query.norm(dim=-1)[:, None].clamp(min=1e-12)
    query_weights = to_queries.exp() * (to_queries == to_queries.amax(dim=1, keepdim=True))
    support_weights = cosines(means, support).exp() * one_hot.mT
    total = (support_weights.sum(dim=2) + query_weights.sum(dim=2))[..., None]
    return torch.baddbmm(support_weights @ support, query_weights, query) / total
