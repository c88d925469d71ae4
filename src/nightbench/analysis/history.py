"""Series as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from nightbench.analysis.findings import Series
from nightbench.records import Better, Run, Status

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

STATUSES: tuple[Status | None, ...] = (None, *get_args(Status))


@dataclass(frozen=True)
class History:
    """Each array has a row for each series and a column for each run, oldest first."""

    series: Sequence[Series]
    units: Sequence[str]
    better: Sequence[Better]
    runs: Sequence[Run]
    values: Floats  # NaN unless the case was measured and `ok`
    statuses: NDArray[np.int8]  # places in STATUSES; 0 where the run has no such row
    codes: NDArray[np.uint32]  # equal for equal benchmark code; 0 where it is not known


def last_columns(present: Flags, count: int) -> Indices:
    """For each row, the columns of its last `count` points, oldest first. A shorter row starts with -1s."""
    rows, columns = np.nonzero(present)
    ends = np.cumsum(present.sum(axis=1))
    places = np.arange(len(rows)) - ends[rows] + count
    kept = places >= 0
    found = np.full((len(present), count), -1, dtype=np.intp)
    found[rows[kept], places[kept]] = columns[kept]
    return found
