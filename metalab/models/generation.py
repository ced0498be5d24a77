"""What one generation of either graph network hands to the losses and the plots."""

from typing import NamedTuple

from torch import Tensor


class Verdict(NamedTuple):
    """How LabGNN's prediction came about."""

    direct: Tensor  # [E, Q, ways]: nearest prototype's logits
    graph: Tensor  # [E, Q, ways]: the graph's
    weight: Tensor  # [E, 1, 1]: the graph's share in the prediction
    kinship: Tensor  # [E]: the mean cosine between different classes


class Generation[Edges](NamedTuple):
    logits: Tensor  # [E, Q, ways]: the prediction after this generation
    light_scores: Tensor  # [E, Q, ways]: light edges from each query to each class
    colour_scores: Tensor
    light_edges: Edges  # the queries are its last Q rows and its last Q columns
    colour_edges: Edges
    light_nodes: Tensor  # [E, nodes, D]
    one_hot: Tensor  # [E, nodes - Q, ways]: the class of each node that is not a query
    verdict: Verdict | None = None  # in the last generation of LabGNN
