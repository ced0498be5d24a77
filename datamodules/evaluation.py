"""The one evaluator: embed each image once, then run only the classifier on each episode."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from datamodules.contract import Classifier
from datamodules.episodes import Episodes, Sampler, Shape
from datamodules.errors import require_positive
from datamodules.hardware import at_a_time, full_precision, to_device
from datamodules.parallel import progress
from datamodules.store import Store

Embed = Callable[[Tensor], Tensor]
Rearrange = Callable[[Episodes[Tensor]], Episodes[Tensor]]


class Trial:
    """What a validation or test loader yields: a split's images and the episodes to score on them."""

    def __init__(self, store: Store, shape: Shape, episodes: int, seed: int = 0, split: str = "test") -> None:
        self.store, self.sampler, self.episodes = store, Sampler(store.counts, shape, seed, split), episodes

    def run(self, embed: Embed, classify: Classifier) -> Tensor:
        return accuracies(classify, embed_store(embed, self.store), self.sampler, self.episodes)


@torch.no_grad()
def embed_store(embed: Embed, store: Store) -> Tensor:
    """[len(store), ...] on the store's device, under the caller's autocast."""
    probe = embed(store[np.zeros(1, np.int64)])
    features = probe.new_zeros(len(store), *probe.shape[1:])
    for part in _my_share(len(store), at_a_time(store.device, 32 * store.size**2), "Embedding", "image"):
        features[part] = embed(store[np.arange(part.start, part.stop)])
    return _from_all_ranks(features)


@torch.no_grad()
def accuracies(
    classify: Classifier, features: Tensor, sampler: Sampler, episodes: int, rearrange: Rearrange | None = None
) -> Tensor:
    """The share of right answers in each of the first `episodes` episodes. Classifiers run in full precision."""
    require_positive(episodes=episodes)
    images = sampler.shape.images
    scores = torch.zeros(episodes, dtype=torch.float64, device=features.device)
    batch = at_a_time(features.device, images * (features[0].numel() + images))
    with full_precision(features):
        for part in _my_share(episodes, batch, "Evaluating", "episode"):
            drawn = gather(features, sampler[part])
            support, support_labels, query, query_labels = rearrange(drawn) if rearrange else drawn
            right = classify(support, support_labels, query).argmax(dim=-1) == query_labels
            scores[part] = right.double().mean(dim=1)
    return _from_all_ranks(scores)


def gather(features: Tensor, indices: Episodes[np.ndarray]) -> Episodes[Tensor]:
    support, support_labels, query, query_labels = (to_device(field, features.device) for field in indices)

    def rows(index: Tensor) -> Tensor:
        return features.index_select(0, index.flatten()).unflatten(0, index.shape)

    return Episodes(rows(support), support_labels, rows(query), query_labels)


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def _my_share(total: int, batch: int, description: str, unit: str) -> Iterator[slice]:
    """This rank's batches. They are cut as for one process, so the arithmetic is the same for any number of ranks."""
    rank, world = rank_and_world()
    with progress(description, total=total, unit=unit, leave=False, disable=rank > 0) as bar:
        for start in range(rank * batch, total, world * batch):
            yield slice(start, min(start + batch, total))
            bar.update(min(world * batch, total - start))


def _from_all_ranks(values: Tensor) -> Tensor:
    """Each entry was filled by one rank and is zero on the others, so the sum is exact."""
    if dist.is_initialized():
        dist.all_reduce(values)
    return values
