"""Training episodes of many shapes and balances, so that a model cannot come to count on any of them."""

from dataclasses import replace

import numpy as np

from datamodules.episodes import STRANGER, Episodes, Shape, draw, most_shots

_NEAR_SHARE = 0.5  # of the batches have the shape that was asked for, but for the shots; the others range widely
_NEAR_SHOTS = (1, 1, 5)  # and the shots that were asked for
_ONE_SHOT_SHARE = 0.25  # of the wide batches, beyond what the range gives
_MOST_WAYS, _MOST_SHOTS, _MOST_QUERIES = 50, 50, 1000
# The shares of: balanced, Dirichlet(2), Dirichlet(0.3), all of one class, and mostly of other classes.
_NEAR_KINDS = (0.43, 0.37, 0.04, 0.06, 0.1)
_WIDE_KINDS = (0.28, 0.23, 0.04, 0.15, 0.3)
_STRANGE_CLASSES = (2, 5, 10, 15, 64)  # how many classes an episode's strangers come from
_REPEATING_SHARE, _DISTINCT = 0.15, (5, 60)  # of the episodes have only so many different queries
_STRANGE_SHARE = (0.3, 0.95)  # of its queries


def draw_varied(
    rng: np.random.Generator, sizes: np.ndarray, shape: Shape, count: int, groups: np.ndarray | None = None
) -> Episodes[np.ndarray]:
    """Episodes of one random shape, with no more images in all than `count` episodes of `shape` would have."""
    budget, near = count * shape.images, rng.random() < _NEAR_SHARE
    if near:
        way, shot, queries = shape.way, int(rng.choice([*_NEAR_SHOTS, shape.shot])), shape.way * shape.query
    else:
        way, shot, queries = (
            _log_uniform(rng, *span) for span in ((2, _MOST_WAYS), (1, _MOST_SHOTS), (1, _MOST_QUERIES))
        )
        shot = 1 if rng.random() < _ONE_SHOT_SHARE else shot
    shots = np.minimum(sizes // 2, most_shots(sizes, groups))
    way = max(2, min(way, int((shots > 0).sum()), budget // 4))
    shot = max(1, min(shot, int(np.sort(shots)[-way]), budget // (2 * way)))
    queries = min(queries, budget - way * shot)
    count = min(budget // (way * shot + queries), 4 * count)

    balanced = Shape(way, shot, -(-queries // way))
    uneven = replace(balanced, balance="dirichlet")
    kinds = (balanced, uneven, replace(uneven, concentration=0.3), replace(balanced, balance="one_class"), balanced)
    counts = rng.multinomial(count, _NEAR_KINDS if near else _WIDE_KINDS).tolist()
    parts = [draw(rng, sizes, kind, each, groups) for kind, each in zip(kinds, counts, strict=True) if each]
    support, support_labels, query, query_labels = map(np.concatenate, zip(*parts, strict=True))
    episodes = Episodes(support, support_labels, query[:, :queries], query_labels[:, :queries])
    for row in range(count - counts[-1], count):
        share, classes = rng.uniform(*_STRANGE_SHARE), int(rng.choice(_STRANGE_CLASSES))
        add_strangers(rng, sizes, Episodes(*(field[row] for field in episodes)), share, classes)
    for row in np.flatnonzero(rng.random(count) < _REPEATING_SHARE).tolist():
        _repeat_queries(rng, Episodes(*(field[row] for field in episodes)))
    return episodes


def _repeat_queries(rng: np.random.Generator, episode: Episodes[np.ndarray]) -> None:
    """As a burst of photos or a small class does, which makes tight clusters that are not classes."""
    known_first = np.argsort(episode.query_labels == STRANGER, kind="stable")[:1]
    queries = len(episode.query)
    distinct = np.concatenate([known_first, rng.permutation(queries)[: _log_uniform(rng, *_DISTINCT)]])
    places = rng.permutation(np.resize(distinct, queries))
    episode.query[:], episode.query_labels[:] = episode.query[places], episode.query_labels[places]


def add_strangers(
    rng: np.random.Generator, sizes: np.ndarray, episode: Episodes[np.ndarray], share: float, classes: int
) -> None:
    """Replaces a share of one episode's queries, but never all, by images of up to `classes` other classes."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    others = rng.permutation(np.setdiff1d(np.flatnonzero(sizes), labels[episode.support]))[:classes]
    if len(pool := np.flatnonzero(np.isin(labels, others))):
        queries = len(episode.query)
        places = rng.permutation(queries)[: min(int(share * queries), queries - 1)]
        episode.query[places] = np.resize(rng.permutation(pool), len(places))
        episode.query_labels[places] = STRANGER


def _log_uniform(rng: np.random.Generator, least: int, most: int) -> int:
    return int(np.exp(rng.uniform(np.log(least), np.log(most + 1))))
