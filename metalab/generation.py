"""What one generation of either graph network hands to the losses and the plots."""

from typing import NamedTuple

from torch import Tensor


class Generation(NamedTuple):
    logits: Tensor  # [E, Q, ways]: the prediction, were this generation the last
    light_scores: Tensor  # [E, Q, ways]: light edges from each query to each class
    colour_scores: Tensor
    light_edges: Tensor  # [E, rows, nodes]; the queries are the last Q rows and the last Q columns
    colour_edges: Tensor
    light_nodes: Tensor  # [E, nodes, D]
    members: Tensor  # [E, nodes - Q, ways]: the class of each node that is not a query
