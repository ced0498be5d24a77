"""The losses of Eq. 11 to 13, and the edge loss that the authors' code uses instead."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from datamodules.system.hardware import full_precision
from metalab.models.generation import Generation

Terms = dict[str, Tensor]  # already weighted: the loss is their sum
COLOUR_WEIGHT = NODE_WEIGHT = 0.1  # lambda and beta


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def node_loss(generation: Generation[Any], labels: Tensor) -> Tensor:
    """Eq. 11: classify each query by its light node's L1 distance to the supports'."""
    supports, queries = generation.light_nodes.float().tensor_split([generation.one_hot.shape[1]], dim=1)
    with full_precision(queries):
        return cross_entropy(-torch.cdist(queries, supports, p=1) @ generation.one_hot, labels)


def equation_losses(generations: Sequence[Generation[Any]], labels: Tensor) -> Terms:
    """Eq. 13, on the first three generations and on the last, which predicts and would otherwise go untrained."""
    chosen = [*generations[:-1][:3], generations[-1]]
    return _summed(
        {
            "light_edges": cross_entropy(each.light_scores, labels),  # Eq. 12
            "colour_edges": COLOUR_WEIGHT * cross_entropy(each.colour_scores, labels),
            "light_nodes": NODE_WEIGHT * node_loss(each, labels),
        }
        for each in chosen
    )


def edge_losses(generations: Sequence[Generation[Tensor]], labels: Tensor) -> Terms:
    """Binary cross-entropy of every edge with a query at either end, on the first two generations and the last."""
    support_labels = generations[0].one_hot.argmax(dim=-1)
    everyone = torch.cat([support_labels, labels], dim=1)
    same = everyone[:, :, None] == everyone[:, None]
    is_query = torch.arange(everyone.shape[1], device=labels.device) >= support_labels.shape[1]
    counted = is_query[:, None] | is_query
    # Same-class and different-class pairs are averaged apart, since there are far more of the latter.
    weights = sum((kind & counted) / (kind & counted).sum() for kind in (same, ~same))

    def binary(edges: Tensor) -> Tensor:
        with full_precision(edges):
            return -(weights * torch.where(same, edges, 1 - edges).clamp(min=1e-12).log()).sum()

    return _summed(
        {
            "light_edges": weight * binary(each.light_edges),
            "colour_edges": weight * COLOUR_WEIGHT * binary(each.colour_edges),
            "light_nodes": weight * NODE_WEIGHT * node_loss(each, labels),
        }
        for weight, each in [*((0.5, early) for early in generations[:-1][:2]), (1.0, generations[-1])]
    )


def _summed(generations: Iterable[Terms]) -> Terms:
    listed = list(generations)
    return {name: torch.stack([terms[name] for terms in listed]).sum() for name in listed[0]}
