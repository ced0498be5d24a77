"""What every classifier is, from nearest neighbour to LabGNN."""

from typing import Protocol

import torch
from torch import Tensor

from datamodules.system.errors import UserError, first_few
from datamodules.system.hardware import chunk_size


class Classifier(Protocol):
    def __call__(self, support: Tensor, support_labels: Tensor, query: Tensor, /) -> Tensor:
        """[E, S, ...], integers [E, S] and [E, Q, ...] to logits [E, Q, ways], for E independent episodes.

        Labels run from 0 to ways - 1, each at least once and any number of times. Query labels are never passed.
        """
        ...


def one_hot_labels(labels: Tensor, ways: int | None = None) -> Tensor:
    """Support labels [E, S] as one-hot floats [E, S, ways].

    Without `ways` the labels are counted and checked, for which the host has to wait for a GPU.
    """
    if ways:
        return (labels[..., None] == torch.arange(ways, device=labels.device)).float()
    present = labels.unique()
    if labels.is_floating_point() or not len(present):
        raise UserError("Support labels must be integers, one for each support image.")
    one_hot = one_hot_labels(labels, len(present))
    if not one_hot.any(dim=-2).all():
        raise UserError(
            "Support labels must run from 0 to ways - 1, "
            f"each at least once in every episode; got {first_few(present.tolist())}. "
            "Renumber them, as labels.unique(return_inverse=True)[1] does."
        )
    return one_hot


def class_means(support: Tensor, one_hot: Tensor) -> Tensor:
    """[E, S, D] and [E, S, ways] to [E, ways, D]."""
    return (one_hot / one_hot.sum(dim=1, keepdim=True)).mT @ support


def one_at_a_time(classify: Classifier) -> Classifier:
    """The classifier with each query in an episode of its own, so that no query can affect another's answer."""

    def alone(support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        episode = torch.arange(len(query), device=query.device).repeat_interleave(query.shape[1])
        size = chunk_size(query.device, support[0].numel() + query[0, 0].numel())
        parts = zip(episode.split(size), query.flatten(0, 1)[:, None].split(size), strict=True)
        return torch.cat([classify(support[rows], support_labels[rows], part) for rows, part in parts]).view(
            *query.shape[:2], -1
        )

    return alone


def checked(classify: Classifier) -> Classifier:
    """A classifier of someone's own, which is told if its logits have another shape and would be scored wrongly."""
    if not callable(classify):
        raise UserError(f"{type(classify).__name__} needs a method __call__(self, support, support_labels, query).")

    def with_check(support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        logits = classify(support, support_labels, query)
        found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        if found[:2] != list(query.shape[:2]) or len(found) != 3:
            raise UserError(
                f"{type(classify).__name__} gave {found} for {query.shape[0]} episodes of {query.shape[1]} queries. "
                "It must give a tensor of logits, [episodes, queries, ways]."
            )
        return logits

    return with_check
