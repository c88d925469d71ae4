"""When one process has given enough samples."""

import math
from collections.abc import Sequence
from statistics import median

_Z_95 = 1.96
_STILL_WARMING = 1.05


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median, from order statistics, so that it assumes no shape of distribution."""
    ordered = sorted(samples)
    rank = max(0, math.floor((len(ordered) - _Z_95 * math.sqrt(len(ordered)) + 1) / 2) - 1)
    return ordered[rank], ordered[-1 - rank]


def imprecision(samples: Sequence[float]) -> float:
    """Half the width of the median's interval, as a share of the median."""
    low, high = median_interval(samples)
    return (high - low) / 2 / median(samples)


def was_still_warming(samples: Sequence[float]) -> bool:
    """Whether the first half is surely slower than the second, and by more than 5%."""
    half = len(samples) // 2
    if half < 3:
        return False
    early, late = samples[:half], samples[half:]
    return median(early) > _STILL_WARMING * median(late) and median_interval(early)[0] > median_interval(late)[1]
