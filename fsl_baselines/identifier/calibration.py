"""Turning scores into probabilities that mean what they say, and checking that they do."""

import torch
from torch import Tensor

_BINS = 10


def fit_scale(scores: Tensor, labels: Tensor) -> float:
    """The factor on held-out `scores` [N, classes] whose softmax best predicts `labels`."""
    count, classes = scores.shape
    scores = scores.double()
    # As if one more answer had been wrong, so that a few right ones do not claim certainty (Platt, 1999).
    own = scores.gather(1, labels[:, None])[:, 0]
    target = own.lerp((scores.sum(dim=1) - own) / (classes - 1), 1 / (count + 2)).mean()
    low, high = -7.0, 7.0  # of the factor's logarithm. The loss is convex, so bisect on the sign of its slope.
    for _ in range(16):
        middle = (low + high) / 2
        expected = ((scores * torch.e**middle).softmax(dim=1) * scores).sum(dim=1).mean()
        low, high = (middle, high) if expected < target else (low, middle)
    return float(torch.e**low)


def calibration_error(probabilities: Tensor, right: Tensor) -> float:
    """How far the stated probability is from the share of right answers, averaged over ten bins of equal width."""
    bins = (probabilities * _BINS).long().clamp(max=_BINS - 1)
    return torch.bincount(bins, probabilities - right.float()).abs().sum().item() / len(right)
