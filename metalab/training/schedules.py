"""Learning rate schedules, as shares of the peak rate."""

import math

_WARM_UP = 0.05  # of the steps


def rise_and_fall(step: int, steps: float) -> float:
    """A short linear rise, then a linear fall to zero. Training that has no set end keeps the peak rate."""
    if not 0 < steps < math.inf:
        return 1.0
    return max(0.0, min((step + 1) / (_WARM_UP * steps), (1 - step / steps) / (1 - _WARM_UP), 1.0))


def halving(step: int, interval: int) -> float:
    """The published schedule."""
    return 0.5 ** (step // interval)
