"""The edges among an episode's queries, which are weighted sums of their cosines in each generation so far."""

from dataclasses import dataclass

import torch
from torch import Tensor

MAX_DENSE = 2000  # queries; with more, the matrices of all pairs would take hundreds of megabytes each
_ROWS = 500  # of a factored matrix that are made at a time


@dataclass(frozen=True)
class Factored:
    """The matrix sum(weight * nodes @ nodes.mT), kept as its terms, so that memory grows only with the queries."""

    weights: tuple[Tensor | float, ...]
    nodes: tuple[Tensor, ...]

    def __add__(self, other: "Factored") -> "Factored":
        return Factored(self.weights + other.weights, self.nodes + other.nodes)

    def __mul__(self, factor: Tensor) -> "Factored":
        return Factored(tuple(factor * weight for weight in self.weights), self.nodes)


QueryEdges = Tensor | Factored  # [E, Q, Q]


def cosines(queries: Tensor) -> QueryEdges:
    """Between all pairs of the unit vectors [E, Q, D]."""
    return queries @ queries.mT if queries.shape[1] <= MAX_DENSE else Factored((1.0,), (queries,))


def neighbour_means(edges: QueryEdges, queries: Tensor, self_edge: Tensor) -> Tensor:
    """[E, Q, D]: for each query, the mean of all of them, weighted by the softmax of its edges.

    `self_edge` is added to each query's edge to itself.
    """

    def means(rows: Tensor, first: int) -> Tensor:
        return rows.diagonal_scatter(rows.diagonal(first, 1, 2) + self_edge, first, 1, 2).softmax(dim=-1) @ queries

    if isinstance(edges, Tensor):
        return means(edges, 0)
    keys = torch.cat(edges.nodes, dim=-1)
    weights = torch.cat([weight * torch.ones_like(queries[:, :1]) for weight in edges.weights], dim=-1)
    starts = range(0, keys.shape[1], _ROWS)
    return torch.cat([means((weights * keys[:, at : at + _ROWS]) @ keys.mT, at) for at in starts], dim=1)
