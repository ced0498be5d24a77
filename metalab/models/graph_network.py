"""What MetaLab and its published form share: an encoder under a graph that runs in generations."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from metalab.models.generation import Generation
from metalab.models.labnet import LAST
from metalab.models.network import Network


class GraphNetwork(Network):
    is_transductive = True
    graph: nn.Module

    def generations(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Iterator[Generation[Any]]:
        self.check(one_hot.shape[2], support.shape[1], query.shape[1])
        return self.graph(support, one_hot, query)

    def logits(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Tensor:
        # Only the latest generation's edges stay in memory.
        return deque(self.generations(support, one_hot, query), maxlen=1)[0].logits

    def features(self, embeddings: Tensor) -> Tensor:
        return F.normalize(embeddings[..., LAST, :, :], dim=-1).flatten(-2)
