"""Adds result files to a store: all that is new in them, in one write."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from nightbench.errors import InputError
from nightbench.formats.batch import FileSummary, ImportedRun
from nightbench.formats.reading import TABLE, read_batch
from nightbench.formats.rows import Supplied
from nightbench.records import Case
from nightbench.store import Store

_CASE = "run_id, suite, benchmark, params, hardware"
# A Liger row keeps its own time, which stays the same when its run is cut differently in a later file.
_TIMES = "context ->> 'measured_at' AS own_time, epoch_us(timestamp) // 1000000 AS moment"
_SAME_RESULT = """
    (new.suite, new.benchmark, new.params, new.hardware, new.metric, new.status)
        = (old.suite, old.benchmark, old.params, old.hardware, old.metric, old.status)
    AND new.value IS NOT DISTINCT FROM old.value
    AND coalesce(new.label = old.label, new.label IS NULL) AND coalesce(new.commit = old.commit, new.commit IS NULL)
"""


@dataclass(frozen=True)
class Imported:
    files: list[FileSummary]
    runs: int
    results: int  # with repeats merged
    failures: int
    added: int


def import_files(
    store: Store, paths: Sequence[Path], supplied: Supplied, *, replace: bool = False, dry_run: bool = False
) -> Imported:
    """Store the files' results that the store lacks. If one file is at fault, nothing is stored."""
    with store.connect() as connection:
        batch = read_batch(connection, paths, supplied, identify=_StoredRuns(connection).identify)
        counts = connection.execute("SELECT (SELECT count(*) FROM read_runs), count(*), count(status) FROM read_points")
        runs, results, failures = counts.fetchall()[0]
        query, added = f"FROM {TABLE}", results
        if _load_overlap(connection):
            query = _news(connection, replace)
            added = connection.execute(f"SELECT count(*) FROM ({query})").fetchall()[0][0]
        if added and not dry_run:
            store.add_query(connection, query, part=_part(connection, query))
    return Imported(batch.files, runs, results, failures, added)


def _part(connection: duckdb.DuckDBPyConnection, query: str) -> int:
    """Names the write after its rows, so that two imports of one file at the same moment count once.

    The time is left out. A run's id has it, unless it is only the date of a file, which differs between copies.
    """
    hashes = f"SELECT hash(*COLUMNS(* EXCLUDE (timestamp))) AS hash FROM ({query})"
    return int(connection.execute(f"SELECT sum(hash) FROM ({hashes})").fetchall()[0][0]) % (1 << 63)


class _StoredRuns:
    """A run that comes again is the same run, also when only one of the two has a label or a commit."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._families: dict[str, dict[str, ImportedRun]] = {}
        query = "SELECT run_id, epoch(timestamp), label, commit, branch FROM runs WHERE origin = 'import' ORDER BY 1"
        for run_id, seconds, *details in connection.execute(query).fetchall():
            run = ImportedRun(run_id.rpartition("-")[0], datetime.fromtimestamp(seconds, UTC), *details)
            self._families.setdefault(run.family, {})[run_id] = run

    def identify(self, run: ImportedRun) -> tuple[str, ImportedRun]:
        family = self._families.setdefault(run.family, {})
        run_id, wanted = run.id, _marks(run)
        # One with the same label and commit comes first.
        for known_id, known in sorted(family.items(), key=lambda item: _marks(item[1]) != wanted):
            run = run._replace(timestamp=known.timestamp)
            if all(None in pair or pair[0] == pair[1] for pair in zip(wanted, _marks(known), strict=True)):
                run_id, run = known_id, run._replace(label=run.label or known.label, commit=run.commit or known.commit)
                break
        family[run_id] = run
        return run_id, run


def _marks(run: ImportedRun) -> tuple[str | None, str | None]:
    return run.label, run.commit


def _load_overlap(connection: duckdb.DuckDBPyConnection) -> bool:
    """Whether the store has results of these suites and days."""
    connection.execute(f"""
        CREATE TEMP TABLE old AS
        SELECT {_CASE}, timestamp, origin, label, commit, branch, device, status, reason, metric, value, unit, better,
            context, attempt, {_TIMES}
        FROM results
        WHERE run_id IN (SELECT run_id FROM runs WHERE timestamp::DATE IN (SELECT timestamp::DATE FROM read_runs))
            AND suite IN (SELECT suite FROM read_series)
    """)
    return bool(connection.execute("FROM old SELECT 1 LIMIT 1").fetchall())


def _news(connection: duckdb.DuckDBPyConnection, replace: bool) -> str:
    """A query for the rows to add. A stored case whose values, label or commit change gets a new attempt."""
    connection.execute(f"""
        CREATE TEMP VIEW new AS SELECT *, {_TIMES} FROM {TABLE};
        CREATE TEMP TABLE fresh AS
        FROM new ANTI JOIN old ON {_SAME_RESULT} AND new.run_id = old.run_id;
        DELETE FROM fresh AS new USING old WHERE {_SAME_RESULT} AND new.own_time = old.own_time;
        -- A run that the store has in full under another id, as when an export comes back.
        DELETE FROM fresh WHERE run_id NOT IN (
            SELECT run_id FROM fresh AS new ANTI JOIN old ON {_SAME_RESULT} AND new.moment = old.moment
        );
        CREATE TEMP TABLE revised AS
        SELECT {_CASE}, metric, strftime(old.timestamp, '%Y-%m-%d %H:%M:%S') AS time,
            coalesce(old.value || ' ' || old.unit, old.status) AS stored,
            coalesce(fresh.value || ' ' || fresh.unit, fresh.status) AS given
        FROM fresh JOIN old USING ({_CASE}, metric);
    """)
    conflicts = "SELECT suite, benchmark, params, metric, time, stored, given FROM revised WHERE stored != given"
    if not replace and (found := connection.execute(f"{conflicts} ORDER BY ALL LIMIT 1").fetchall()):
        suite, benchmark, params, metric, time, stored, given = found[0]
        raise InputError(
            f"The store already has {metric} of {Case.decode(suite, benchmark, params).name} at {time}: {stored}, "
            f"where the file has {given}. Give --replace to correct it, or the --label, --hardware or --param that "
            "tells the two apart."
        )
    return f"""
        SELECT * REPLACE (coalesce(attempt, 1) AS attempt)
        FROM (
            FROM fresh ANTI JOIN revised USING ({_CASE})
            UNION ALL BY NAME FROM new SEMI JOIN revised USING ({_CASE})
            UNION ALL BY NAME
            SELECT * EXCLUDE (attempt) FROM old SEMI JOIN revised USING ({_CASE}) ANTI JOIN new USING ({_CASE}, metric)
        ) LEFT JOIN (
            SELECT {_CASE}, max(attempt) + (count(stored) > 0)::INTEGER AS attempt
            FROM old LEFT JOIN revised USING ({_CASE}, metric) GROUP BY ALL
        ) USING ({_CASE})
    """
