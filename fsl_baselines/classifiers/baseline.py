"""What the classifiers on frozen features share: preparing the features, and comparing them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import one_hot_labels
from datamodules.system.errors import UserError


class Baseline:
    is_transductive = False  # whether a query's answer may depend on the other queries

    def __init__(self, centre: bool = False, normalise: bool = False) -> None:
        """`centre` subtracts the mean of the supports; `normalise` then scales each vector to unit length."""
        self.centre, self.normalise = centre, normalise

    def __call__(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        return self.logits(
            self.prepared(support, support), one_hot_labels(support_labels), self.prepared(query, support)
        )

    def __repr__(self) -> str:
        options = (f"{key}={value!r}" for key, value in vars(self).items() if isinstance(value, str | int | float))
        return f"{type(self).__name__}({', '.join(options)})"

    def prepared(self, features: Tensor, support: Tensor) -> Tensor:
        features = features - support.mean(dim=-2, keepdim=True) if self.centre else features
        return F.normalize(features, dim=-1) if self.normalise else features

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        """Prepared features [E, S, D] and [E, Q, D], with one-hot labels [E, S, ways], to [E, Q, ways]."""
        raise NotImplementedError


class MetricBaseline(Baseline):
    def __init__(self, metric: str = "euclidean", centre: bool = False, normalise: bool = False) -> None:
        super().__init__(centre, normalise)
        if metric not in ("euclidean", "cosine"):
            raise UserError(f"model.metric must be euclidean or cosine, not {metric!r}.")
        self.metric = metric

    def similarity(self, query: Tensor, others: Tensor) -> Tensor:
        """[E, Q, N]: the cosine, or minus the Euclidean distance."""
        products, own, their = query @ others.mT, query.norm(dim=-1, keepdim=True), others.norm(dim=-1)[:, None]
        if self.metric == "cosine":
            return products / (own * their).clamp(min=1e-12)
        # By hand, because torch.cdist first copies both operands.
        return -(own.square() + their.square() - 2 * products).clamp(min=0).sqrt()


def by_class(scores: Tensor, one_hot: Tensor, reduce: str) -> Tensor:
    """Scores of supports [E, Q, S] to those of classes [E, Q, ways]."""
    labels = one_hot.argmax(dim=-1)[:, None].expand_as(scores)
    classes = torch.empty(*scores.shape[:2], one_hot.shape[2], dtype=scores.dtype, device=scores.device)
    return classes.scatter_reduce_(2, labels, scores, reduce, include_self=False)
