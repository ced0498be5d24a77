"""Nearest neighbour."""

from torch import Tensor

from fsl_baselines.classifiers.baseline import MetricBaseline, by_class


class NearestNeighbour(MetricBaseline):
    """A class scores as its support that is most like the query."""

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        return by_class(self.similarity(query, support), one_hot, "amax")
