"""Work spread over all cores, with a progress bar."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tqdm import tqdm


def progress(description: str, items: Iterable[Any] | None = None, **options: Any) -> "tqdm[Any]":
    """A bar that appears once the work has taken a second, and redraws rarely when it goes to a log."""
    interval = 0.2 if os.isatty(2) else 15
    return tqdm(items, description, delay=1, mininterval=interval, dynamic_ncols=True, **options)


def parallel_map[T, R](
    function: Callable[[T], R], items: Sequence[T], description: str, unit: str = "image"
) -> Iterator[R]:
    """`map` on threads, in order and never far ahead. Pillow and hashlib release the interpreter lock."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    size = max(1, min(64, len(items) // (8 * cores)))
    pending: deque[Future[list[R]]] = deque()

    def run(part: Sequence[T]) -> list[R]:
        return [function(item) for item in part]

    with ThreadPoolExecutor(cores) as pool, progress(description, total=len(items), unit=unit) as bar:
        starts = deque(range(0, len(items), size))
        while starts or pending:
            while starts and len(pending) < 2 * cores:
                start = starts.popleft()
                pending.append(pool.submit(run, items[start : start + size]))
            results = pending.popleft().result()
            bar.update(len(results))
            yield from results
