"""BAVARDAGE (Hu et al., 2023): variational Bayes on whitened features, with a Dirichlet prior on the class shares."""

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.contract import class_means
from fsl_baselines.classifiers.transductive import Transductive, closeness, soft_means

_IMAGES_A_CLASS = 600  # the authors whiten by a class's scatter, so their settings hold for the sum over this many
_MEAN_PRIOR, _SHARE_PRIOR = 10.0, 2.0  # the paper's beta and alpha


class Bavardage(Transductive):
    """`fit` takes the training classes' mean and spread. Without it, an episode is centred on itself and not whitened.

    `start_temperature` and `start_steps` are those of the soft k-means that it starts from. `most_scale` caps the
    whitening.
    """

    fit_is_optional = True

    def __init__(
        self,
        temperature: float = 16.0,
        steps: int = 5,
        start_temperature: float = 10.0,
        start_steps: int = 5,
        most_scale: float = 0.6,
    ) -> None:
        super().__init__()
        self.temperature, self.steps, self.most_scale = temperature, steps, most_scale
        self.start_temperature, self.start_steps = start_temperature, start_steps
        self.mean: Tensor | None = None
        self.whitening: Tensor | None = None  # squared, as a metric

    def fit(self, features: Tensor, labels: Tensor, seed: int = 0) -> "Bavardage":
        """Features [N, D] of other classes than the episodes'."""
        self.mean, self.centre = features.mean(dim=0), False
        unit, one_hot = F.normalize(features - self.mean), F.one_hot(labels.unique(return_inverse=True)[1]).to(features)
        within = (unit - one_hot @ class_means(unit[None], one_hot[None])[0]).double()
        spreads, axes = torch.linalg.eigh(_IMAGES_A_CLASS * within.T @ within / len(within))
        gains = 1 / spreads.clamp(min=self.most_scale**-2)
        # A whitened class has a variance of 1 in all, as the paper's 640 features about do, whatever their number.
        self.whitening = (axes * (gains * _IMAGES_A_CLASS / (gains @ spreads)) @ axes.T).to(features)
        return self

    def transformed(self, features: Tensor) -> Tensor:
        return features if self.mean is None else features - self.mean

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        logits = self.start_temperature * closeness(class_means(support, one_hot), query)
        for _ in range(self.start_steps - 1):
            logits = self.start_temperature * closeness(
                soft_means(support, one_hot, query, logits.softmax(dim=1)), query
            )
        sums, shots = one_hot.mT @ support, one_hot.sum(dim=1)[..., None]
        for _ in range(self.steps):
            probs = logits.softmax(dim=1)
            counts = probs.sum(dim=2, keepdim=True)
            precision = _MEAN_PRIOR + shots + counts
            means = torch.baddbmm(sums, probs, query) / precision
            # The paper projects onto the span of the means, which changes all of a query's distances alike.
            whitened = means if self.whitening is None else means @ self.whitening
            nearness = 2 * whitened @ query.mT - (whitened * means).sum(dim=2, keepdim=True)
            doubt = (one_hot.shape[2] - 1) / (2 * precision)
            logits = (_SHARE_PRIOR + counts).digamma() + self.temperature * nearness - doubt
        return logits.mT
