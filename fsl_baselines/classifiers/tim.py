"""Transductive information maximisation (Boudiaf et al., 2020)."""

import torch
from torch import Tensor

from datamodules.contract import class_means
from datamodules.system.errors import UserError
from fsl_baselines.classifiers.transductive import Transductive, closeness, cosines


class Tim(Transductive):
    """Adam moves each class's weights until the queries' answers are sure, and evenly spread over the classes.

    Args:
        temperature: The factor on minus half the squared distance, or on the cosine.
        steps, lr: Of Adam.
        support_weight: Of the supports' cross-entropy.
        conditional_weight: Of the queries' mean entropy.
        marginal_weight: Of the entropy of their mean prediction, which is maximised. It favours balanced episodes.
        metric: "euclidean", as in the paper, or "cosine", as in EasyFSL.
    """

    def __init__(
        self,
        temperature: float = 4.0,
        steps: int = 30,
        lr: float = 0.01,
        support_weight: float = 0.1,
        conditional_weight: float = 1.0,
        marginal_weight: float = 1.0,
        metric: str = "euclidean",
        centre: bool = True,
    ) -> None:
        super().__init__(centre)
        if metric not in ("euclidean", "cosine"):
            raise UserError(f"model.metric must be euclidean or cosine, not {metric!r}.")
        self.temperature, self.steps, self.lr, self.metric = temperature, steps, lr, metric
        self.support_weight, self.conditional_weight = support_weight, conditional_weight
        self.marginal_weight = marginal_weight

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            features, one_hot = torch.cat([support, query], dim=1).detach(), one_hot.clone()
            weights = class_means(support, one_hot).detach().requires_grad_()
            optimizer = torch.optim.Adam([weights], self.lr, fused=True)
            for _ in range(self.steps):
                optimizer.zero_grad()
                self._loss(self._scores(weights, features).log_softmax(dim=1), one_hot).backward()
                optimizer.step()
        return self._scores(weights.detach(), query).mT

    def entropy(self, log_probs: Tensor, one_hot: Tensor) -> Tensor:
        """[E, ways, N] to [E, N]."""
        return -(log_probs.exp() * log_probs).sum(dim=1)

    def _scores(self, weights: Tensor, features: Tensor) -> Tensor:
        return self.temperature * (
            cosines(weights, features) if self.metric == "cosine" else closeness(weights, features) / 2
        )

    def _loss(self, log_probs: Tensor, one_hot: Tensor) -> Tensor:
        """Summed over the episodes, which share no weight."""
        supports, queries = log_probs.tensor_split([one_hot.shape[1]], dim=2)
        marginal = queries.exp().mean(dim=2, keepdim=True).clamp(min=1e-12).log()
        return (
            -self.support_weight * (one_hot.mT * supports).sum() / one_hot.shape[1]
            + self.conditional_weight * self.entropy(queries, one_hot).mean(dim=1).sum()
            - self.marginal_weight * self.entropy(marginal, one_hot).sum()
        )
