"""Series as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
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
    devices: Sequence[str | None]
    runs: Sequence[Run]
    values: Floats  # NaN unless the case was measured and `ok`
    statuses: NDArray[np.int8]  # places in STATUSES; 0 where the run has no such row
    codes: NDArray[np.uint32]  # equal for equal benchmark code; 0 where it is not known

    def preceded_by(self, older: History) -> History:
        """With earlier runs of some of its series put in front."""
        known = {(series, unit): row for row, (series, unit) in enumerate(zip(self.series, self.units, strict=True))}
        rows = np.array([known.get(key, -1) for key in zip(older.series, older.units, strict=True)], dtype=np.intp)
        used = older.statuses[rows >= 0].any(axis=0)
        joined = {}
        for name, absent in (("values", np.nan), ("statuses", 0), ("codes", 0)):
            joined[name] = np.pad(getattr(self, name), ((0, 0), (int(used.sum()), 0)), constant_values=absent)
            joined[name][rows[rows >= 0], : used.sum()] = getattr(older, name)[rows >= 0][:, used]
        runs = [*compress(older.runs, np.asarray(used)), *self.runs]
        return History(self.series, self.units, self.better, self.devices, runs, **joined)


def at_columns(values: Floats, columns: Indices) -> Floats:
    """Each row's values in its own columns, and NaN for -1."""
    return np.take_along_axis(np.c_[values, np.full(len(values), np.nan)], columns, axis=1)


def last_columns(present: Flags, count: int) -> Indices:
    """For each row, the columns of its last `count` points, oldest first. A shorter row starts with -1s."""
    width = present.shape[1]
    found = np.tile(np.maximum(np.arange(width - count, width), -1), (len(present), 1))
    gapped = np.flatnonzero(~present[:, -count:].all(axis=1))
    rows, columns = np.nonzero(present[gapped])
    ends = np.cumsum(present[gapped].sum(axis=1))
    places = np.arange(len(rows)) - ends[rows] + count
    kept = places >= 0
    found[gapped] = -1
    found[gapped[rows[kept]], places[kept]] = columns[kept]
    return found
