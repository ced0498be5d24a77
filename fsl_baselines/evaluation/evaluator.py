"""The one evaluator: embed each image once, then run only the classifier on each episode."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from datamodules.batches import gather
from datamodules.contract import Classifier
from datamodules.embedding_cache import Embed, cached_embeddings
from datamodules.episodes import Episodes, Sampler, Shape
from datamodules.store import Store
from datamodules.system.errors import require_positive
from datamodules.system.hardware import chunk_size, full_precision, images_per_chunk
from datamodules.system.parallel import progress
from datamodules.system.ranks import rank_and_world

Rearrange = Callable[[Episodes[Tensor]], Episodes[Tensor]]


@torch.no_grad()
def embed_store(embed: Embed, store: Store) -> Tensor:
    """[len(store), ...] on the store's device, under the caller's autocast."""
    probe = embed(store[np.zeros(1, np.int64)])
    features = probe.new_zeros(len(store), *probe.shape[1:])
    for part in _my_share(len(store), images_per_chunk(store.device, store.size), "Embedding", "image"):
        features[part] = embed(store[np.arange(part.start, part.stop)])
    return _from_all_ranks(features)


def embed_once(embed: Embed, store: Store) -> Tensor:
    """As `embed_store`, through the cache."""
    return cached_embeddings(embed, store.key, store.size, store.device, lambda: embed_store(embed, store))


@torch.no_grad()
def accuracies(
    classify: Classifier, features: Tensor, sampler: Sampler, episodes: int, rearrange: Rearrange | None = None
) -> Tensor:
    """The share of right answers in each of the first `episodes` episodes. Classifiers run in full precision."""
    require_positive(episodes=episodes)
    scores = torch.zeros(episodes, dtype=torch.float64, device=features.device)
    batch = episodes_per_chunk(features.device, sampler.shape, features[0].numel())
    with full_precision(features):
        for part in _my_share(episodes, batch, "Evaluating", "episode"):
            drawn = gather(features, sampler[part])
            support, support_labels, query, query_labels = rearrange(drawn) if rearrange else drawn
            scores[part] = share_right(classify(support, support_labels, query), query_labels)
    return _from_all_ranks(scores)


def episodes_per_chunk(device: torch.device, shape: Shape, embedding_size: int) -> int:
    """For a classifier that makes a copy or two of the features, and compares all pairs of images."""
    return chunk_size(device, 2 * shape.images * (embedding_size + shape.images))


def share_right(logits: Tensor, query_labels: Tensor) -> Tensor:
    """[E]: the accuracy of each episode, from 0 to 1."""
    return (logits.argmax(dim=-1) == query_labels).double().mean(dim=1)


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
