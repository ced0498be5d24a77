"""A mean with its 95% confidence interval."""

import math
from typing import NamedTuple

import torch
from scipy.special import stdtrit
from torch import Tensor


class Score(NamedTuple):
    """In percent. A single value has no interval, which is then NaN."""

    mean: float
    ci95: float

    def __str__(self) -> str:
        if math.isnan(self.mean):
            return "n/a"
        return f"{self.mean:.2f}" if math.isnan(self.ci95) else f"{self.mean:.2f} ± {self.ci95:.2f}"


def score(fractions: Tensor) -> Score:
    """The score of all the per-episode accuracies, or of paired differences between two sets of them."""
    return Score(*(value.item() for value in mean_and_interval(moments_of(100 * fractions.cpu().double()))))


def moments_of(values: Tensor) -> Tensor:
    """Their count, their sum and the sum of their squares, all of which add up over batches."""
    values = values.double()
    return torch.stack([torch.ones_like(values).sum(), values.sum(), values.square().sum()])


def mean_and_interval(moments: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and the half-width of Student's t interval."""
    count, total, squares = moments
    mean = total / count
    variance = (squares - total * mean).clamp(min=0) / (count - 1)
    return mean, stdtrit(count.item() - 1, 0.975) * (variance / count).sqrt()
