"""What LabGNN's small layers are told about an episode. None of it depends on the order of anything."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from metalab.models.labnet import LAST, LIGHT

OVERVIEW, AFFINITY, PROGRESS, OUTCOME = 12, 4, 10, 6  # how many facts each of the functions below gives
_NEARLY_THE_SAME = 0.97  # a cosine
_ROWS = 500  # of the matrix of all pairs of queries, at a time


class Overview(NamedTuple):
    facts: Tensor  # [E, OVERVIEW]
    kinship: Tensor  # [E]: the mean cosine between classes: near 0 on the encoder's own subject, and high on others


def overview(classes: Tensor, query: Tensor, shots: Tensor) -> Overview:
    """How an episode lies, from its class means [E, ways, tier, half, D], its unit queries and shots [E, ways, 1]."""
    ways, queries = classes.shape[1], query.shape[1]
    class_centre, query_centre = classes.mean(dim=1), query.mean(dim=1)
    class_length = _squared(classes).mean(dim=1)
    class_spread = (class_length - _squared(class_centre)).clamp(min=0) * ways / (ways - 1)
    query_spread = (1 - _squared(query_centre)).clamp(min=0) * queries / max(queries - 1, 1)
    spread = (1 - _squared(query_centre.lerp(class_centre, ways / (ways + queries)))).clamp(min=1e-4)
    kinship = class_length - class_spread
    facts = _stacked(
        spread.log(),
        4 * kinship - 1,
        (class_spread / spread + 0.01).log(),
        (query_spread / spread + 0.01).log(),
        (_squared(class_centre - query_centre) / spread + 0.01).log() / 2,
        (1 - class_length) / spread,  # the supports' spread within their classes
        shots.rsqrt().mean(dim=(1, 2)),
        math.log(queries / 30) / 2,
        math.log(ways / 5),
        2 / ways,
        math.sqrt(ways / (queries + ways)),
        _repeats(query[:, :, LAST, LIGHT]).log(),
    )
    return Overview(facts, kinship)


def affinity(direct: Tensor, cosine: Tensor) -> Tensor:
    """[E, Q, ways, AFFINITY]: each query against each class's supports alone, which no generation can bias."""
    probs = direct.softmax(dim=-1)
    lead = direct - direct.mean(dim=2, keepdim=True)
    lead = lead - lead.mean(dim=1, keepdim=True)
    standing = lead * (lead.square().mean(dim=1, keepdim=True) + 0.01).rsqrt()  # among the queries, for this class
    return _stacked(probs, standing / 2, _log_shares(probs), cosine)


def progress(cosine: Tensor, probs: Tensor, shots: Tensor, fidelity: Tensor) -> Tensor:
    """[E, Q, ways, PROGRESS]: where a generation stands. `fidelity` is each class node's cosine to its supports."""
    _, queries, ways = probs.shape
    mass = probs.sum(dim=1, keepdim=True)
    return _stacked(
        cosine,
        probs,
        ((mass - probs + 1) * ways / (queries - 1 + ways)).log(),  # the class's share of the other queries
        _unevenness(probs),
        (probs * cosine).sum(dim=1, keepdim=True) / (mass + 1),  # how tight the class is
        probs.square().sum(dim=1, keepdim=True) / (mass + 1),  # how sure its queries are
        shots.mT.rsqrt(),
        math.sqrt(ways / (queries + ways)),
        2 / ways,
        fidelity[:, None],
    )


def outcome(graph: Tensor, direct: Tensor, fidelity: Tensor) -> Tensor:
    """[E, OUTCOME]: how far the graph's logits and nearest prototype's agree, and how sure and how even each is."""
    graph, direct = graph.softmax(dim=-1), direct.softmax(dim=-1)
    products = (graph * direct, graph * graph, direct * direct)
    facts = _stacked(
        *(each.sum(dim=2).mean(dim=1) for each in products),
        _unevenness(graph).flatten(),
        _unevenness(direct).flatten(),
        fidelity.mean(dim=1),
    )
    return 2 * facts - 1


def _repeats(queries: Tensor) -> Tensor:
    """[E]: how many of the unit vectors [E, Q, D] are nearly the same as each, itself included."""
    counts = [(part @ queries.mT > _NEARLY_THE_SAME).sum(dim=(1, 2)) for part in queries.detach().split(_ROWS, dim=1)]
    return (torch.stack(counts).sum(dim=0) / queries.shape[1]).clamp(min=1)


def _log_shares(probs: Tensor) -> Tensor:
    """[E, 1, ways]: each class's share of the queries, against an even share."""
    _, queries, ways = probs.shape
    return ((probs.sum(dim=1, keepdim=True) + 1) * ways / (queries + ways)).log()


def _unevenness(probs: Tensor) -> Tensor:
    return (_log_shares(probs).square().mean(dim=2, keepdim=True) + 1e-4).sqrt()


def _squared(embeddings: Tensor) -> Tensor:
    """The squared length, as a mean over the tiers and halves."""
    return embeddings.square().sum(dim=-1).mean(dim=(-2, -1))


def _stacked(first: Tensor, *others: Tensor | float) -> Tensor:
    tensors = (each if isinstance(each, Tensor) else first.new_full((), each) for each in others)
    return torch.stack(torch.broadcast_tensors(first, *tensors), dim=-1)
