"""Which photos are copies of one another: the same file, or one that was resized, saved again, brightened or cropped.

Comparing all pairs closely would take too long, so each photo is compared with the few most like it from afar.
"""

import hashlib
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from datamodules.overlay import are_copies, smoothed
from datamodules.system.cache import Table
from datamodules.system.parallel import parallel_map

_VERSION = 1  # raise it when the search or the comparison changes
_IN_CLASS, _ANYWHERE = 5, 2  # how many photos each one is compared with
_SKETCH, _SKETCH_REACH = 5, 0.8  # a sketch's side, and how much of the subject it covers: a crop spares the middle
_LEAST_COSINE = 0.6  # between the sketches of two copies
_AT_A_TIME = 256


def copy_pairs(fingerprints: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[pairs, 2] photo numbers. The labels say where to look hardest."""
    table = Table(f"copies-{_VERSION}")
    key = hashlib.sha256(np.ascontiguousarray(fingerprints).data).digest() + hashlib.sha256(labels.tobytes()).digest()
    if (found := table.get([key]).get(key)) is None:
        parts = _parts(_candidates(fingerprints, labels))
        verdicts = parallel_map(lambda part: part[are_copies(*fingerprints[part.T])], parts, "Comparing", unit="batch")
        # A photo with too little detail to align is still known when only its metadata has changed.
        same = equal_pairs(hashlib.sha256(each.tobytes()).digest() if each["pixels"] else None for each in fingerprints)
        table.put({key: (found := np.concatenate([same, *verdicts]).tobytes())})
    return np.frombuffer(found, np.int64).reshape(-1, 2)


def equal_pairs(keys: Iterable[Hashable]) -> np.ndarray:
    """[pairs, 2]: each place with the first place that has the same key. None equals nothing."""
    first: dict[Hashable, int] = {}
    pairs = [(first[key], at) for at, key in enumerate(keys) if key is not None and first.setdefault(key, at) != at]
    return np.array(pairs, np.int64).reshape(-1, 2)


def joined(count: int, pairs: Sequence[np.ndarray]) -> np.ndarray:
    """[count]: a number for each photo, which it shares with all that a chain of pairs leads to."""
    from scipy.sparse import coo_array  # slow to import, and every command's settings import this module
    from scipy.sparse.csgraph import connected_components

    links = np.concatenate(pairs)
    return connected_components(coo_array((np.ones(len(links)), tuple(links.T)), (count, count)), directed=False)[1]


def _candidates(fingerprints: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if len(present := np.flatnonzero(fingerprints["pixels"])) < 2:
        return np.empty((0, 2), np.int64)
    sketches = np.concatenate([_sketches(fingerprints["subject"][part]) for part in _parts(present)])
    order = labels[present].argsort(kind="stable")
    classes = np.split(order, np.flatnonzero(np.diff(labels[present][order])) + 1)
    pairs = [_nearest(sketches, _ANYWHERE), *(each[_nearest(sketches[each], _IN_CLASS)] for each in classes)]
    return np.unique(np.sort(present[np.concatenate(pairs)], axis=1), axis=0).astype(np.int64)


def _sketches(subjects: np.ndarray) -> np.ndarray:
    """Unit vectors, which keep a little of the overall colour and nothing of the brightness."""
    small = smoothed(subjects.astype(np.float32), _SKETCH, _SKETCH_REACH)
    colour = small.mean(axis=(2, 3), keepdims=True)
    sketches = (small - 0.8 * colour - 0.2 * colour.mean(axis=1, keepdims=True)).reshape(len(small), -1)
    return sketches / (np.linalg.norm(sketches, axis=1, keepdims=True) + 1e-3)


def _nearest(sketches: np.ndarray, count: int) -> np.ndarray:
    pairs = []
    for part in _parts(np.arange(len(sketches))):
        cosines, rows = sketches[part] @ sketches.T, np.arange(len(part))
        cosines[rows, part] = -1
        for _ in range(count):  # for so few, this is far quicker than partitioning
            best = cosines.argmax(axis=1)
            pairs.append(np.stack([part, best], axis=1)[cosines[rows, best] > _LEAST_COSINE])
            cosines[rows, best] = -1
    return np.concatenate(pairs)


def _parts(items: np.ndarray) -> list[np.ndarray]:
    return [items[start : start + _AT_A_TIME] for start in range(0, len(items), _AT_A_TIME)]
