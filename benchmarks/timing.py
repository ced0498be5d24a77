"""Timing two ways of doing the same work, in turns."""

import os
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch

CORES = os.cpu_count() or 1


class Side(NamedTuple):
    work: Callable[[], object]
    units: int  # how many episodes, photos or steps one call does


class Race(NamedTuple):
    unit: str
    peer_name: str
    ours: Side
    peer: Side

    def rates(self, rounds: int = 3) -> tuple[float, float]:
        """Units a second, ours and the peer's: the median of the rounds."""
        ours, peer = zip(*((_rate(self.ours), _rate(self.peer)) for _ in range(rounds)), strict=True)
        return statistics.median(ours), statistics.median(peer)


def _rate(side: Side) -> float:
    start = time.perf_counter()
    side.work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return side.units / (time.perf_counter() - start)
