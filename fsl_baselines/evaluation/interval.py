"""A mean with its 95% confidence interval."""

import math
from typing import NamedTuple

import torch
from scipy.special import stdtrit
from torch import Tensor
from torchmetrics import Metric


class Score(NamedTuple):
    """In percent. A single value has no interval, which is then NaN."""

    mean: float
    ci95: float

    def __str__(self) -> str:
        if math.isnan(self.mean):
            return "n/a"
        return f"{self.mean:.2f}" if math.isnan(self.ci95) else f"{self.mean:.2f} ± {self.ci95:.2f}"


class MeanInterval(Metric):
    """Student's t interval over the values given to `update`: one an episode, however they are batched."""

    full_state_update = False
    moments: Tensor

    def __init__(self, sync_on_compute: bool = True) -> None:
        super().__init__(sync_on_compute=sync_on_compute)
        self.add_state("moments", torch.zeros(3, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, values: Tensor) -> None:
        values = values.double()
        new = torch.stack([torch.ones_like(values).sum(), values.sum(), values.square().sum()])
        self.moments = self.moments + new  # not in place, since the state may have been reset in inference mode

    def compute(self) -> tuple[Tensor, Tensor]:
        """The mean, and the interval's half-width."""
        count, total, squares = self.moments
        mean = total / count
        variance = (squares - total * mean).clamp(min=0) / (count - 1)
        return mean, stdtrit(count.item() - 1, 0.975) * (variance / count).sqrt()


def score(fractions: Tensor) -> Score:
    """The score of all the per-episode accuracies, or of paired differences between two sets of them."""
    metric = MeanInterval(sync_on_compute=False)
    metric.update(100 * fractions.cpu().double())
    return Score(*(value.item() for value in metric.compute()))
