"""LabGNN as published. Its colour layering reads a node's row of edges, and with it the node's position."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metalab.models.generation import Generation
from metalab.models.interacter import Interacter
from metalab.models.labnet import COLOUR, LAST, LIGHT, PENULTIMATE

_DROPOUT = 0.1  # everywhere but in the last generation


class Pairs(nn.Module):
    """Runs a function on |v_i - v_j| for all pairs of nodes. That is symmetric, so half of them are enough."""

    difference: Tensor
    lookup: Tensor

    def __init__(self, nodes: int) -> None:
        super().__init__()
        first, second = torch.triu_indices(nodes, nodes, offset=1)
        # Half of the diagonal's zero rows stay, so that BatchNorm sees the same mixture as over all pairs.
        difference = F.pad(F.one_hot(first, nodes) - F.one_hot(second, nodes), (0, 0, 0, nodes // 2))
        lookup = torch.full((nodes, nodes), len(first))
        lookup[first, second] = lookup[second, first] = torch.arange(len(first))
        self.register_buffer("difference", difference.float(), persistent=False)
        self.register_buffer("lookup", lookup, persistent=False)

    def forward(self, function: nn.Module, nodes: Tensor) -> Tensor:
        """[E, T, D] to [E, T, T]. A product takes the differences, because indexing has a slow backward pass."""
        differences = torch.bmm(self.difference.expand(len(nodes), -1, -1), nodes).abs()
        values = function(differences, tile=len(self.difference) // (nodes.shape[1] // 2)).squeeze(-1).float()
        return values.index_select(1, self.lookup.flatten()).unflatten(1, self.lookup.shape)


class PaperSimilarity(nn.Module):
    """Light or colour similarity (Eq. 6, 7, 9): a learned gate on each previous edge."""

    def __init__(self, features: int, width: int, dropout: float = _DROPOUT) -> None:
        super().__init__()
        self.interacter = Interacter(features, 2 * width, width, output=1, norm=True, dropout=(dropout, dropout))

    def forward(self, nodes: Tensor, previous: Tensor, pairs: Pairs) -> Tensor:
        identity = torch.eye(nodes.shape[1], device=nodes.device)
        previous = previous * (1 - identity)
        gated = F.normalize(pairs(self.interacter, nodes).sigmoid() * previous, p=1, dim=-1)
        return F.normalize(gated * previous.sum(dim=-1, keepdim=True) + identity + 1e-6, p=1, dim=-1)


class PaperColorLayering(nn.Module):
    """Eq. 8. A row of edges peaks at the node's own index, so this layer can tell where the node stands."""

    def __init__(self, features: int, nodes: int) -> None:
        super().__init__()
        self.interacter = Interacter(nodes + features, features)

    def forward(self, colour: Tensor, light_edges: Tensor) -> Tensor:
        return self.interacter(torch.cat([light_edges, colour], dim=-1))


class PaperLightGradient(nn.Module):
    """Eq. 10: each light node with the mean of the others, weighted by colour edges."""

    def __init__(self, features: int, dropout: float) -> None:
        super().__init__()
        self.interacter = Interacter(2 * features, 2 * features, features, norm=True, dropout=(0, dropout))

    def forward(self, light: Tensor, colour_edges: Tensor) -> Tensor:
        others = F.normalize(colour_edges * (1 - torch.eye(light.shape[1], device=light.device)), p=1, dim=-1)
        return self.interacter(torch.cat([light, others @ light], dim=-1))


class PaperMessagePassing(nn.Module):
    """The weights of one generation."""

    def __init__(self, embedding: int, nodes: int, dropout: float) -> None:
        super().__init__()
        self.light_similarity = PaperSimilarity(embedding, embedding, dropout)
        self.color_layering = PaperColorLayering(embedding, nodes)
        self.color_similarity = PaperSimilarity(embedding, nodes, dropout)
        self.light_gradient = PaperLightGradient(embedding, dropout)


class PaperLabGNN(nn.Module):
    def __init__(self, embedding: int, generations: int, nodes: int) -> None:
        super().__init__()
        self.pairs = Pairs(nodes)
        self.light_start, self.colour_start = (
            PaperSimilarity(embedding, embedding),
            PaperSimilarity(embedding, embedding),
        )
        self.generations = nn.ModuleList(
            PaperMessagePassing(embedding, nodes, dropout) for dropout in [*[_DROPOUT] * (generations - 1), 0]
        )

    def forward(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Iterator[Generation[Tensor]]:
        """Embeddings [E, S or Q, tier, half, D] and the supports' one-hot labels [E, S, ways]."""
        supports = support.shape[1]
        nodes = torch.cat([support, query], dim=1).movedim((2, 3), (0, 1))
        prior = _prior(one_hot, query.shape[1])
        light, colour = nodes[LAST, LIGHT], nodes[LAST, COLOUR]  # Eq. 5
        light_edges = self.light_start(nodes[PENULTIMATE, LIGHT], prior, self.pairs)  # Eq. 6
        colour_edges = self.colour_start(nodes[PENULTIMATE, COLOUR], prior, self.pairs)

        step: Any
        for step in self.generations:
            light_edges = step.light_similarity(light, light_edges, self.pairs)
            colour = step.color_layering(colour, light_edges)
            colour_edges = step.color_similarity(colour, colour_edges, self.pairs)
            light = step.light_gradient(light, colour_edges)
            # Summed by hand: autocast would round a matrix product of these small differences to half precision.
            scores = [
                (edges[:, supports:, :supports, None] * one_hot[:, None]).sum(2)
                for edges in (light_edges, colour_edges)
            ]
            yield Generation(scores[0], scores[0], scores[1], light_edges, colour_edges, light, one_hot)


def _prior(one_hot: Tensor, queries: int) -> Tensor:
    """Supports are joined within their class, queries to themselves, and each query evenly to all supports."""
    episodes, supports, _ = one_hot.shape
    edges = one_hot.new_full((episodes, supports + queries, supports + queries), 1 / supports)
    edges[:, :supports, :supports] = one_hot @ one_hot.mT
    edges[:, supports:, supports:] = torch.eye(queries, device=one_hot.device)
    return edges
