"""LabGNN: a light and a colour graph that teach each other, with no layer that can see a node's position.

Each graph has a node for every class, which pools its supports, and one for every query. Edges are logits, from each
query to every node. At heart a generation is a step of soft k-means, and the interacters learn what that leaves out.
A tuner fits the steps to the episode at hand, and a referee weighs the graph's answer against nearest prototype's.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.contract import class_means
from metalab.models import evidence
from metalab.models.generation import Generation, Verdict
from metalab.models.interacter import Interacter
from metalab.models.labnet import COLOUR, LAST, LIGHT, PENULTIMATE
from metalab.models.query_edges import QueryEdges, cosines, neighbour_means

_NOTES = 2  # numbers of its own choosing that the tuner passes to the edge interacters


class Nodes(NamedTuple):
    """One graph's unit vectors."""

    classes: Tensor  # [E, ways, D]
    queries: Tensor  # [E, Q, D]
    supports: Tensor  # [E, ways, D]: where the class nodes started

    def fidelity(self) -> Tensor:
        return (self.classes * self.supports).sum(dim=-1)


class Edges(NamedTuple):
    to_classes: Tensor  # [E, Q, ways]
    among_queries: Any  # QueryEdges, of one kind throughout an episode


class Context(NamedTuple):
    """What holds for all generations of an episode. The tuner's factors are [E, 1, 1]."""

    shots: Tensor  # [E, ways, 1]
    facts: Tensor  # [E, Q, ways, AFFINITY + _NOTES]
    temperature: Tensor
    support_weight: Tensor
    pull: Tensor
    self_edge: Tensor


def _learned(value: float) -> nn.Parameter:
    return nn.Parameter(torch.tensor(value))


def _edges(nodes: Nodes, temperature: Tensor) -> Edges:
    return Edges(temperature * (nodes.queries @ nodes.classes.mT), cosines(nodes.queries) * temperature)


class Similarity(nn.Module):
    """Light or colour similarity (Eq. 7, 9): new edges from the nodes and a share of the previous edges."""

    def __init__(self) -> None:
        super().__init__()
        self.log_temperature, self.keep = _learned(math.log(6)), _learned(0.1)
        self.interacter = Interacter(evidence.PROGRESS + evidence.AFFINITY + _NOTES, 24, output=2).silenced()

    def forward(self, nodes: Nodes, previous: Edges, probs: Tensor, context: Context) -> tuple[Edges, Tensor]:
        """The edges, and how much each query is to count towards each class [E, Q, ways]: little, for a stranger."""
        cosine = nodes.queries @ nodes.classes.mT
        facts = evidence.progress(cosine, probs, context.shots, nodes.fidelity())
        correction, trust = self.interacter(torch.cat([facts, context.facts], dim=-1)).unbind(-1)
        temperature = self.log_temperature.exp() * context.temperature
        to_classes = self.keep * previous.to_classes + temperature * cosine + correction
        among_queries = previous.among_queries * self.keep + cosines(nodes.queries) * temperature
        return Edges(to_classes, among_queries), 2 * trust.sigmoid()


class NodeUpdate(nn.Module):
    """Moves one graph's nodes along the other graph's edges, mixed with its own."""

    def __init__(self, embedding: int, hidden: int) -> None:
        super().__init__()
        self.mix, self.log_support_weight = _learned(1.0), _learned(0.7)
        self.log_sharpness, self.pull = _learned(0.0), _learned(0.2)
        self.interacter = Interacter(2 * embedding, hidden, output=embedding).silenced() if hidden else None

    def forward(self, nodes: Nodes, along: Edges, own: Edges, trust: Tensor, context: Context) -> tuple[Nodes, Tensor]:
        """The new nodes, and each query's class probabilities [E, Q, ways]."""
        probs = (along.to_classes + self.mix * own.to_classes).softmax(dim=-1)
        support_weight = self.log_support_weight.exp() * context.support_weight * context.shots
        classes = torch.baddbmm(support_weight * nodes.supports, (trust * probs).mT, nodes.queries)

        among_queries = along.among_queries + own.among_queries * self.mix
        neighbours = neighbour_means(among_queries, self.log_sharpness.exp(), context.self_edge, nodes.queries)
        queries = nodes.queries.lerp(neighbours, self.pull * context.pull)
        if self.interacter is not None:
            queries = queries + self.interacter(torch.cat([nodes.queries, neighbours], dim=-1))
        return Nodes(_unit(classes), _unit(queries), nodes.supports), probs


class ColorLayering(NodeUpdate):
    """Eq. 8: colour nodes from light edges."""


class LightGradient(NodeUpdate):
    """Eq. 10: light nodes from colour edges."""


class MessagePassing(nn.Module):
    """The weights of one generation."""

    def __init__(self, embedding: int, node_hidden: int) -> None:
        super().__init__()
        self.light_similarity, self.color_layering = Similarity(), ColorLayering(embedding, node_hidden)
        self.color_similarity, self.light_gradient = Similarity(), LightGradient(embedding, node_hidden)


class LabGNN(nn.Module):
    direct_weights: Tensor  # of each tier's and half's distances; as they are, they give nearest prototype
    self_edge: Tensor  # so low that a query is not its own neighbour

    def __init__(self, embedding: int, generations: int, node_hidden: int = 0) -> None:
        super().__init__()
        self.centre_on_classes, self.centre_on_queries = _learned(0.3), _learned(0.3)
        self.log_temperature, self.colour_weight = _learned(math.log(4)), _learned(1.0)
        self.log_company = _learned(0.0)
        self.confidence = _learned(-3.0)  # the graph has to earn its say: untrained, it is nearly nearest prototype
        self.register_buffer("direct_weights", torch.tensor([0.0, 0.0, 8.0, 8.0]))
        self.register_buffer("self_edge", torch.tensor(-30.0))
        self.tuner = Interacter(evidence.OVERVIEW, 32, output=6 + _NOTES).silenced()
        self.referee = Interacter(evidence.OVERVIEW + evidence.OUTCOME, 32, output=1).silenced()
        self.generations = nn.ModuleList(MessagePassing(embedding, node_hidden) for _ in range(generations))

    def forward(self, support: Tensor, one_hot: Tensor, query: Tensor) -> Iterator[Generation[QueryEdges]]:
        """Unit embeddings [E, S or Q, tier, half, D] and the supports' labels [E, S, ways]."""
        shots = one_hot.sum(dim=1)[..., None]
        classes = class_means(support.flatten(2), one_hot).unflatten(2, support.shape[2:])
        overview = evidence.overview(classes, query, shots)
        centring, log_factors, notes = self.tuner(overview.facts)[:, None, None].split([2, 4, _NOTES], dim=-1)
        temperature, support_weight, pull, direct_scale = log_factors.exp().unbind(-1)
        direct = direct_scale * self._nearest_prototype(classes, query)

        tiers = self._centred(classes, query, centring)
        light, colour = tiers[LAST][LIGHT], tiers[LAST][COLOUR]  # Eq. 5
        first_temperature = self.log_temperature.exp() * temperature
        light_edges, colour_edges = (_edges(half, first_temperature) for half in tiers[PENULTIMATE])  # Eq. 6
        probs = (light_edges.to_classes + colour_edges.to_classes).softmax(dim=-1)
        affinity = evidence.affinity(direct, light.queries @ light.classes.mT + colour.queries @ colour.classes.mT)
        facts = torch.cat([affinity, notes.expand(*direct.shape, -1)], dim=-1)
        context = Context(shots, facts, temperature, support_weight, pull, self.self_edge)
        identity = torch.eye(shots.shape[1], device=query.device).expand(len(shots), -1, -1)

        step: Any
        for step in self.generations:
            light_edges, trust = step.light_similarity(light, light_edges, probs, context)
            colour, probs = step.color_layering(colour, light_edges, colour_edges, trust, context)
            colour_edges, trust = step.color_similarity(colour, colour_edges, probs, context)
            light, probs = step.light_gradient(light, colour_edges, light_edges, trust, context)

            logits, verdict = light_edges.to_classes + self.colour_weight * colour_edges.to_classes, None
            if step is self.generations[-1]:
                verdict = Verdict(direct, logits, self._weight(logits, direct, light, overview), overview.kinship)
                logits = direct.lerp(logits, verdict.weight)
            scores, among_queries = zip(light_edges, colour_edges, strict=True)
            yield Generation(logits, *scores, *among_queries, torch.cat(light[:2], dim=1), identity, verdict)

    def _nearest_prototype(self, classes: Tensor, query: Tensor) -> Tensor:
        """[E, Q, ways]: minus half the weighted squared distance, but for a constant in each row."""
        weighted = (classes.flatten(2, 3) * self.direct_weights[:, None]).flatten(2)
        return query.flatten(2) @ weighted.mT - (weighted * classes.flatten(2)).sum(dim=-1)[:, None] / 2

    def _centred(self, classes: Tensor, query: Tensor, centring: Tensor) -> list[list[Nodes]]:
        """The nodes of each tier and half, as seen from the middle of the episode."""
        on_classes, on_queries = centring.split(1, dim=-1)
        # A few queries say little about the episode's centre, so their part in it grows with their number.
        query_centre = query.sum(dim=1) / (query.shape[1] + classes.shape[1])
        centre = (self.centre_on_classes + on_classes) * classes.mean(dim=1)
        centre = centre + (self.centre_on_queries + on_queries) * query_centre
        classes, query = (_unit(each - centre[:, None]).movedim((2, 3), (0, 1)) for each in (classes, query))
        return [
            [Nodes(classes[tier, half], query[tier, half], classes[tier, half]) for half in (LIGHT, COLOUR)]
            for tier in (PENULTIMATE, LAST)
        ]

    def _weight(self, logits: Tensor, direct: Tensor, light: Nodes, overview: evidence.Overview) -> Tensor:
        """[E, 1, 1]: the graph's share in the prediction. A query without company has nothing to gain from a graph."""
        facts = torch.cat([overview.facts, evidence.outcome(logits, direct, light.fidelity())], dim=-1)
        others = logits.shape[1] - 1
        company = others / (others + self.log_company.exp())
        return company * (self.confidence + self.referee(facts)).sigmoid()[..., None]


def _unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors, dim=-1)
