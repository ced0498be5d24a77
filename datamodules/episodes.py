"""Episodes as indices into a split: a pure function of the seed, the split and the episode's number."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from datamodules.system.errors import UserError, first_few, note, require_positive

BALANCES = ("balanced", "dirichlet", "one_class")
STRANGER = -100  # the label of a training query that is of none of the classes, which cross-entropy ignores
MAX_IMAGES = 20_000  # in one episode
BLOCK = 250  # episodes drawn from one generator; part of what a seed means


class Episodes[T](NamedTuple):
    """A batch of E episodes. Support and query hold indices, pixels or features; labels run from 0 to way - 1."""

    support: T  # [E, S, ...]
    support_labels: T  # [E, S]
    query: T  # [E, Q, ...], in random order
    query_labels: T  # [E, Q]


@dataclass(frozen=True)
class Shape:
    """`way` classes, `shot` supports of each, and `way * query` queries shared out as `balance` says."""

    way: int = 5
    shot: int = 1
    query: int = 15
    balance: str = "balanced"
    concentration: float = 2.0  # of the Dirichlet distribution of class shares (Veilleux et al., 2021)

    def __post_init__(self) -> None:
        require_positive(**{f"episode.{key}": value for key, value in vars(self).items() if key != "balance"})
        if self.way < 2:
            raise UserError("episode.way must be at least 2: with one class there is nothing to tell apart.")
        if self.balance not in BALANCES:
            raise UserError(f"episode.balance must be one of {', '.join(BALANCES)}, not {self.balance!r}.")
        if self.images > MAX_IMAGES:
            raise UserError(
                f"An episode of {self.images:,} images is past the limit of {MAX_IMAGES:,}. "
                "Lower episode.way, episode.shot or episode.query."
            )

    @property
    def images(self) -> int:
        return self.way * (self.shot + self.query)

    def __str__(self) -> str:
        return f"{self.way}-way {self.shot}-shot, {self.way * self.query} {self.balance.replace('_', '-')} queries"


def generator(seed: int, stream: str, *numbers: int) -> np.random.Generator:
    if not 0 <= seed < 2**32:
        raise UserError(f"seed must be from 0 to {2**32 - 1}, not {seed}.")
    return np.random.default_rng([seed, zlib.crc32(stream.encode()), *numbers])


def most_shots(sizes: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """How many supports each class can give, and still have a query of another group."""
    if groups is None:
        return sizes - 1
    return sizes - np.minimum.reduceat(np.bincount(groups)[groups], sizes.cumsum() - sizes)


def feasible_shape(
    shape: Shape, counts: Mapping[str, int], split: str, adapt: bool, groups: np.ndarray | None = None
) -> Shape:
    """The shape, checked against the classes' sizes. With `adapt`, too many queries are lowered, not refused."""
    shots = most_shots(np.array(list(counts.values())), groups)
    usable = {name: count for (name, count), most in zip(counts.items(), shots, strict=True) if most >= shape.shot}
    apart = "" if groups is None else ", with the queries of other specimens than the supports"
    if len(usable) < shape.way:
        raise UserError(
            f"{shape.way}-way {shape.shot}-shot episodes need {shape.way} classes of at least {shape.shot + 1} images"
            f"{apart}, and the {split} split has {len(usable)} (of {len(counts)} classes). "
            "Lower episode.way or episode.shot."
        )
    spare = sorted(usable.values())[-shape.way] - shape.shot
    if spare < shape.query:
        if not adapt:
            raise UserError(
                f"The {split} split has no {shape.way} classes of {shape.shot + shape.query} images. "
                f"Use episode.query={spare} or less, or fewer shots."
            )
        note(f"The {split} classes are small: their episodes have {spare} queries a class, not {shape.query}.")
        shape = replace(shape, query=spare)
    if left_out := [f"{name} ({count})" for name, count in counts.items() if name not in usable]:
        note(
            f"Too few images for a {shape.shot}-shot episode{apart}, so in no {split} episode: "
            f"{first_few(left_out, 50)}"
        )
    if short := [f"{name} ({count})" for name, count in usable.items() if count < shape.shot + shape.query]:
        note(
            f"Fewer than {shape.shot + shape.query} images, so their queries repeat in {split} episodes: "
            f"{first_few(short, 50)}"
        )
    return shape


def draw(
    rng: np.random.Generator, sizes: np.ndarray, shape: Shape, count: int, groups: np.ndarray | None = None
) -> Episodes[np.ndarray]:
    """`count` episodes over images stored class after class, `sizes[c]` of class c.

    `groups` has a number for each image. No query is then of the group of a support.
    """
    way, shot, queries = shape.way, shape.shot, shape.way * shape.query
    usable = np.flatnonzero(most_shots(sizes, groups) >= shot)
    classes = usable[_distinct(rng, np.full(count, len(usable)), way)]
    if shape.balance == "dirichlet":
        shares = _rounded(rng.dirichlet(np.full(way, shape.concentration), count), queries)
    elif shape.balance == "one_class":
        shares = queries * np.eye(way, dtype=np.int64)[rng.integers(way, size=count)]
    else:
        shares = np.full((count, way), shape.query)
    size, shares = sizes[classes].ravel(), shares.ravel()
    # A row of `images` is one class of one episode: its supports, then up to `spare` images to take queries from.
    if groups is None:
        images, spare = _distinct(rng, size, shot + shares.max()), size - shot
    else:
        by_class = np.split(groups, sizes.cumsum()[:-1])
        images, spare = _apart(rng, [by_class[each] for each in classes.ravel()], shot, shares.max())
    images = images + (sizes.cumsum() - sizes)[classes].reshape(-1, 1)
    # A class that runs out repeats its queries, never a support.
    row = np.repeat(np.arange(count * way), shares)
    turn = np.arange(len(row)) - (shares.cumsum() - shares)[row]
    query = images[row, shot + turn % spare[row]]
    # Queries in class order would let a model read the label off the position.
    shuffled = rng.permuted(np.arange(len(row)).reshape(count, queries), axis=1)
    support_labels = np.tile(np.repeat(np.arange(way), shot), (count, 1))
    return Episodes(images[:, :shot].reshape(count, -1), support_labels, query[shuffled], row[shuffled] % way)


class Sampler:
    """The numbered episodes of a split: `sampler[a:b]` is the same whatever else was asked for."""

    def __init__(
        self, counts: Mapping[str, int], shape: Shape, seed: int, split: str, groups: np.ndarray | None = None
    ) -> None:
        self.sizes, self.groups = np.array(list(counts.values())), groups
        shots = most_shots(self.sizes, groups)
        self.classes = [name for name, most in zip(counts, shots, strict=True) if most >= shape.shot]
        self.shape, self.seed, self.split = shape, seed, split
        self._blocks: dict[int, Episodes[np.ndarray]] = {}

    def __getitem__(self, numbers: slice) -> Episodes[np.ndarray]:
        start, stop = numbers.start or 0, numbers.stop
        self._blocks = {
            block: self._blocks.get(block)
            or draw(generator(self.seed, self.split, block), self.sizes, self.shape, BLOCK, self.groups)
            for block in range(start // BLOCK, (stop - 1) // BLOCK + 1)
        }
        rows = slice(start % BLOCK, start % BLOCK + stop - start)
        return Episodes(*(np.concatenate(field)[rows] for field in zip(*self._blocks.values(), strict=True)))


def _apart(rng: np.random.Generator, rows: list[np.ndarray], shot: int, queries: int) -> tuple[np.ndarray, np.ndarray]:
    """From the groups of each row's images: supports and then queries of other groups, and how many of those."""
    images, spare = np.zeros((len(rows), shot + queries), np.int64), np.zeros(len(rows), np.int64)
    for row, groups in enumerate(rows):
        order = rng.permutation(len(groups))
        shuffled = groups[order] - groups.min()
        sizes = np.bincount(shuffled)
        for_queries = shuffled[(sizes[shuffled] <= len(groups) - shot).argmax()]  # so that one group is always left
        supports = np.flatnonzero(shuffled != for_queries)[:shot]
        sizes[shuffled[supports]] = 0
        others = rng.permutation(np.flatnonzero(sizes[shuffled]))[:queries]
        images[row, : shot + len(others)], spare[row] = order[np.concatenate([supports, others])], len(others)
    return images, spare


def _distinct(rng: np.random.Generator, sizes: np.ndarray, count: int) -> np.ndarray:
    """[rows, count]: row r starts with min(count, sizes[r]) different numbers below sizes[r], in random order."""
    rows, largest = len(sizes), max(sizes.max(), count)
    if largest < count * count // 8 + count:  # sorting a key for every candidate is then the cheaper way
        keys = rng.random((rows, largest)) + (np.arange(largest) >= sizes[:, None])
        return keys.argsort(axis=1)[:, :count]
    # Floyd's algorithm, on all rows at once: its cost does not grow with the size of a class.
    ceilings = np.maximum(sizes - count, 0) + np.arange(count)[:, None]
    chosen = (rng.random((count, rows)) * (ceilings + 1)).astype(np.int64)
    for step in range(1, count):
        chosen[step] = np.where((chosen[:step] == chosen[step]).any(axis=0), ceilings[step], chosen[step])
    keys = rng.random((rows, count)) + (sizes[:, None] <= chosen.T)
    return np.take_along_axis(chosen.T, keys.argsort(axis=1), axis=1)


def _rounded(shares: np.ndarray, total: int) -> np.ndarray:
    """Whole numbers that sum to `total` in each row, by largest remainder."""
    whole, missing = np.divmod(shares * total, 1)
    rank = (-missing).argsort(axis=1).argsort(axis=1)
    return (whole + (rank < total - whole.sum(axis=1, keepdims=True))).astype(np.int64)
