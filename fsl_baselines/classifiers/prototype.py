"""Nearest prototype (Snell et al., 2017)."""

from torch import Tensor

from datamodules.contract import class_means
from fsl_baselines.classifiers.baseline import MetricBaseline


class Prototype(MetricBaseline):
    """A class scores as the mean of its supports."""

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        return self.similarity(query, class_means(support, one_hot))
