"""The dashboard's files of samples and logs, one for each run. They are most of a build, so the cache keeps them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy import duckdb

from nightbench.analysis.detection_levels import is_release
from nightbench.analysis.history import Floats, History
from nightbench.paths import digest
from nightbench.records import Run
from nightbench.report.site_files import Draft, data_script
from nightbench.store import overview
from nightbench.store.files import replacing

_LAYOUT = 1  # raise this when the files' content changes
_RELEASES = 10
_SAMPLES_IN_A_QUERY = 2_000_000  # bounds the memory that they take


def add_details(
    draft: Draft, connection: duckdb.DuckDBPyConnection, history: History, room: int, cache: Path
) -> dict[str, str]:
    """For as many runs as there are bytes of `room` for: the last, the latest releases, then the newest."""
    releases = [run for run in history.runs if is_release(run)][-_RELEASES:]
    wanted = list(dict.fromkeys([*history.runs[-1:], *reversed(releases), *reversed(history.runs)]))
    # A file gives series by their numbers, so a new series changes them all.
    numbering, sources = digest(_LAYOUT, history.series, history.units), overview.run_files(connection)
    paths = {run: cache / digest(numbering, run.id, sources[run.id]) for run in wanted}
    kept = set(cache.iterdir())
    fresh = _scripts(connection, history, [run for run in wanted if paths[run] not in kept])
    files: dict[str, str] = {}
    for run in wanted:
        if room <= 0:
            break
        if paths[run] in kept:
            script = _cached(paths[run]) or next(_scripts(connection, history, [run]))
        else:
            with replacing(paths[run]) as path:
                path.write_text(script := next(fresh), "ascii")
        files[run.id] = draft.add("details", "js", script)
        room -= len(script)
    for path in kept.difference(paths[run] for run in wanted if run.id in files):
        if not path.name.startswith("."):
            path.unlink(missing_ok=True)
    return files


def _cached(path: Path) -> str | None:
    with suppress(FileNotFoundError):  # another build has just deleted it
        return path.read_text("ascii")
    return None


def _scripts(connection: duckdb.DuckDBPyConnection, history: History, wanted: Sequence[Run]) -> Iterator[str]:
    """Each run's file in turn. The store is read a few runs ahead."""
    places = {run.id: column for column, run in enumerate(history.runs)}
    step = 2  # runs in a query, until it is known how many samples they have
    while wanted:
        runs, wanted = wanted[:step], wanted[step:]
        found, logs = overview.samples(connection, runs), overview.logs(connection, runs)
        step = max(min(step * _SAMPLES_IN_A_QUERY // max(int(found.taken.sum()), 1), 30 * step), 1)
        bounds = np.searchsorted(found.columns, np.arange(len(runs) + 1))
        ends = np.cumsum(np.r_[0, found.kept])
        for run, first, last in zip(runs, bounds[:-1], bounds[1:], strict=True):
            rows, kept = found.rows[first:last], found.kept[first:last]
            centres = np.repeat(history.values[rows, places[run.id]], kept)
            data = {
                "series": rows.astype(np.uint32),
                "taken": found.taken[first:last].astype(np.uint32),
                "kept": kept.astype(np.uint8),
                "deviations": _deviations(found.values[ends[first] : ends[last]], centres),
            }
            yield data_script(data | {"logs": logs.get(run.id, [])})


def _deviations(samples: Floats, centres: Floats) -> NDArray[np.float16]:
    """Each sample's relative distance from its result's value. Two bytes keep the three digits that are shown."""
    with np.errstate(over="ignore"):
        return (samples / np.where(centres == 0, 1, centres) - 1).astype(np.float16)
