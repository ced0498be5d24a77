"""The interval as a metric for Lightning. It stands apart because torchmetrics takes seconds to import."""

import torch
from torch import Tensor
from torchmetrics import Metric

from fsl_baselines.evaluation.interval import mean_and_interval, moments_of


class MeanInterval(Metric):
    """Over the values given to `update`: one an episode, however they are batched."""

    full_state_update = False
    moments: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("moments", torch.zeros(3, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, values: Tensor) -> None:
        self.moments = self.moments + moments_of(values)  # not in place: it may have been reset in inference mode

    def compute(self) -> tuple[Tensor, Tensor]:
        """The mean, and the interval's half-width."""
        return mean_and_interval(self.moments)
