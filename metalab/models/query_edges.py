"""The edges among an episode's queries, which are weighted sums of their cosines in each generation so far."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from metalab.models.products import linear

MAX_DENSE = 2000  # queries; with more, the matrices of all pairs would take hundreds of megabytes each
_ROWS, _TILE = 256, 100  # of a factored matrix that are made at a time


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


def neighbour_means(edges: QueryEdges, sharpness: Tensor, self_edge: Tensor, queries: Tensor) -> Tensor:
    """[E, Q, D]: for each query, the mean of all of them, weighted by the softmax of `sharpness` times its edges.

    `self_edge` is added to each query's edge to itself.
    """
    edges = edges * sharpness
    if isinstance(edges, Tensor):
        return _softmax(edges, self_edge, 0) @ queries
    keys = torch.cat(edges.nodes, dim=-1)
    weights = torch.cat([weight * torch.ones_like(queries[:, :1]) for weight in edges.weights], dim=-1)
    return torch.stack([_means_by_rows(*episode, self_edge) for episode in zip(weights, keys, queries, strict=True)])


def _means_by_rows(weights: Tensor, keys: Tensor, queries: Tensor, self_edge: Tensor) -> Tensor:
    tiles, means = F.pad(keys, (0, 0, 0, -len(keys) % _TILE)), torch.empty_like(queries)
    for first in range(0, len(keys), _ROWS):
        columns = linear(tiles, weights * keys[first : first + _ROWS], None, _TILE)[: len(keys)]
        means[first : first + _ROWS] = _softmax(columns.T, self_edge, first) @ queries  # the edges are symmetric
    return means


def _softmax(rows: Tensor, self_edge: Tensor, first: int) -> Tensor:
    """Of the edges of the queries from `first` on, which it changes in place."""
    rows.diagonal(first, -2, -1).add_(self_edge)
    return rows.softmax(dim=-1)
