"""LabGNN: a light and a colour graph that teach each other, with no layer that can see a node's position.

The nodes are one for each class, which pools its supports, followed by the queries. Edges are logits, from each
query to every node. Untrained, a generation is a step of soft k-means; the interacters learn what that leaves out.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.contract import class_means
from metalab.generation import Generation
from metalab.interacter import Interacter
from metalab.labnet import COLOUR, LAST, LIGHT, PENULTIMATE


def _learned(value: float) -> nn.Parameter:
    return nn.Parameter(torch.tensor(value))


class Similarity(nn.Module):
    """Light or colour similarity (Eq. 7, 9): new edges from the nodes and a share of the previous edges."""

    def __init__(self) -> None:
        super().__init__()
        self.log_temperature, self.keep = _learned(math.log(6)), _learned(0.1)
        self.interacter = Interacter(9, 16, output=1).silenced()

    def forward(self, nodes: Tensor, previous: Tensor, belief: Tensor, shots: Tensor) -> Tensor:
        ways = shots.shape[1]
        cosine = nodes[:, ways:] @ nodes.mT  # of unit vectors: 1 - squared distance / 2
        correction = self.interacter(_evidence(cosine[..., :ways], belief, shots)).squeeze(-1)
        edges = torch.addcmul(self.keep * previous, self.log_temperature.exp(), cosine)
        edges[..., :ways] += correction
        return edges


def _evidence(cosine: Tensor, belief: Tensor, shots: Tensor) -> Tensor:
    """[E, Q, ways, 9] about each query and class, from which to judge how balanced the episode is and act on it."""
    _, queries, ways = belief.shape
    mass = belief.sum(dim=1, keepdim=True)
    share = ((mass + 1) * ways / (queries + ways)).log()
    facts = (
        cosine,
        belief,
        ((mass - belief + 1) * ways / (queries - 1 + ways)).log(),  # the class's share of the other queries
        (share.square().mean(dim=2, keepdim=True) + 1e-4).sqrt(),  # how uneven the shares are
        (belief * cosine).sum(dim=1, keepdim=True) / (mass + 1),  # how tight the class is
        belief.square().sum(dim=1, keepdim=True) / (mass + 1),  # how sure its queries are
        shots.mT.rsqrt(),
        belief.new_full((), math.sqrt(ways / (queries + ways))),
        belief.new_full((), 2 / ways),
    )
    return torch.stack(torch.broadcast_tensors(*facts), dim=-1)


class NodeUpdate(nn.Module):
    """Moves one graph's nodes along the other graph's edges, mixed with its own."""

    def __init__(self, embedding: int) -> None:
        super().__init__()
        self.mix, self.log_support_weight = _learned(1.0), _learned(0.7)
        self.log_sharpness, self.pull = _learned(0.0), _learned(0.1)
        self.interacter = Interacter(2 * embedding, 16, output=embedding).silenced()

    def forward(self, nodes: Tensor, along: Tensor, own: Tensor, supports: Tensor) -> tuple[Tensor, Tensor]:
        """The new nodes, and each query's class probabilities. `supports` is the sum of each class's supports."""
        ways = supports.shape[1]
        edges, queries = torch.addcmul(along, self.mix, own), nodes[:, ways:]
        belief = edges[..., :ways].softmax(dim=-1)
        classes = torch.baddbmm(self.log_support_weight.exp() * supports, belief.mT, queries)
        neighbours = (self.log_sharpness.exp() * edges[..., ways:]).softmax(dim=-1) @ queries
        queries = queries.lerp(neighbours, self.pull) + self.interacter(torch.cat([queries, neighbours], dim=-1))
        return F.normalize(torch.cat([classes, queries], dim=1), dim=-1), belief


class ColorLayering(NodeUpdate):
    """Eq. 8: colour nodes from light edges."""


class LightGradient(NodeUpdate):
    """Eq. 10: light nodes from colour edges."""


class MessagePassing(nn.Module):
    """The weights of one generation."""

    def __init__(self, embedding: int) -> None:
        super().__init__()
        self.light_similarity, self.color_layering = Similarity(), ColorLayering(embedding)
        self.color_similarity, self.light_gradient = Similarity(), LightGradient(embedding)


class LabGNN(nn.Module):
    def __init__(self, embedding: int, generations: int) -> None:
        super().__init__()
        self.centre_on_classes, self.centre_on_queries = _learned(0.3), _learned(0.3)
        self.log_temperature, self.colour_weight = _learned(math.log(4)), _learned(1.0)
        self.log_company, self.direct_weights = (
            _learned(0.0),
            nn.ParameterList(_learned(each) for each in (2.0, 2.0, 8.0, 8.0)),
        )
        self.generations = nn.ModuleList(MessagePassing(embedding) for _ in range(generations))

    def forward(self, support: Tensor, members: Tensor, query: Tensor) -> Iterator[Generation]:
        """Unit embeddings [E, S or Q, tier, half, D] and the supports' one-hot labels [E, S, ways]."""
        shots = members.sum(dim=1)[..., None]
        episodes, ways, _ = shots.shape
        classes = class_means(support.flatten(2), members).unflatten(2, support.shape[2:])
        # A few queries say little about the episode's centre, so their part in it grows with their number.
        centre = self.centre_on_classes * classes.mean(1) + self.centre_on_queries * query.sum(1) / (
            query.shape[1] + ways
        )
        nodes = F.normalize(torch.cat([classes, query], dim=1) - centre[:, None], dim=-1).movedim((2, 3), (0, 1))

        light, colour = nodes[LAST, LIGHT], nodes[LAST, COLOUR]  # Eq. 5
        light_edges, colour_edges = (
            self.log_temperature.exp() * half[:, ways:] @ half.mT for half in nodes[PENULTIMATE]
        )  # Eq. 6
        light_supports, colour_supports = shots * light[:, :ways], shots * colour[:, :ways]
        belief = (light_edges[..., :ways] + colour_edges[..., :ways]).softmax(dim=-1)
        identity = torch.eye(ways, device=query.device).expand(episodes, -1, -1)

        # A query without company has nothing to gain from a graph, and is judged by its distances to the classes.
        weighted = (classes.flatten(2, 3) * torch.stack([*self.direct_weights])[:, None]).flatten(2)
        direct = query.flatten(2) @ weighted.mT - (weighted * classes.flatten(2)).sum(dim=-1)[:, None] / 2
        company = (query.shape[1] - 1) / (query.shape[1] - 1 + self.log_company.exp())

        step: Any
        for step in self.generations:
            light_edges = step.light_similarity(light, light_edges, belief, shots)
            colour, belief = step.color_layering(colour, light_edges, colour_edges, colour_supports)
            colour_edges = step.color_similarity(colour, colour_edges, belief, shots)
            light, belief = step.light_gradient(light, colour_edges, light_edges, light_supports)
            light_scores, colour_scores = light_edges[..., :ways], colour_edges[..., :ways]
            logits = direct.lerp(light_scores + self.colour_weight * colour_scores, company)
            yield Generation(logits, light_scores, colour_scores, light_edges, colour_edges, light, identity)
