"""What the runs just before this one measured."""

from nightbench.records import Case, Run
from nightbench.store import Store
from nightbench.store.schema import quoted

# Far enough back for a suite that runs weekly, without reading years of history.
_RECENT = "timestamp >= (SELECT min(timestamp) FROM (FROM runs ORDER BY timestamp DESC LIMIT 200))"


def durations(store: Store, suite: str) -> dict[Case, float]:
    """How long each case took when it last ran, in seconds."""
    with store.connect() as connection:
        rows = connection.execute(f"""
            SELECT benchmark, params, arg_max(duration, timestamp) FROM results
            WHERE suite = {quoted(suite)} AND metric = 'latency' AND duration IS NOT NULL AND {_RECENT} GROUP BY ALL
        """).fetchall()
    return {Case.decode(suite, benchmark, params): seconds for benchmark, params, seconds in rows}


def previous_values(store: Store, run: Run) -> dict[tuple[tuple[str, str, str], str, str], float]:
    """The last value before the run of each of its series, by the case's key, hardware and metric."""
    began, branch = quoted(run.timestamp.isoformat()), quoted(run.branch or "")
    with store.connect() as connection:
        rows = connection.execute(f"""
            SELECT suite, benchmark, params, hardware, metric, previous
            FROM (FROM stored.results WHERE timestamp = {began} AND run_id = {quoted(run.id)})
            JOIN (
                SELECT series, arg_max(value, timestamp) AS previous FROM stored.results
                WHERE timestamp < {began} AND value IS NOT NULL AND {_RECENT} AND coalesce(branch, {branch}) = {branch}
                GROUP BY series
            ) USING (series)
        """).fetchall()
    return {((suite, name, params), hardware, metric): value for suite, name, params, hardware, metric, value in rows}


def previously_measured(store: Store, run: Run) -> set[tuple[str, str]]:
    """The suites and kinds of worker that measured something in their last such run."""
    with store.connect() as connection:
        rows = connection.execute(f"""
            SELECT suite, worker FROM results
            WHERE origin = {quoted(run.origin)} AND timestamp < {quoted(run.timestamp.isoformat())} AND {_RECENT}
            GROUP BY ALL HAVING max(timestamp) FILTER (status = 'ok') = max(timestamp)
        """).fetchall()
    return set(rows)


def previous_accelerators(store: Store, run: Run) -> dict[tuple[str, str], str]:
    """The GPU or TPU that each suite and kind of worker had in its last such run, where it had one."""
    with store.connect() as connection:
        rows = connection.execute(f"""
            SELECT suite, worker, arg_max(hardware, timestamp) FROM results
            WHERE origin = {quoted(run.origin)} AND timestamp < {quoted(run.timestamp.isoformat())}
                AND device IS NOT NULL AND {_RECENT}
            GROUP BY ALL HAVING arg_max(device, timestamp) != 'cpu'
        """).fetchall()
    return {(suite, worker): hardware for suite, worker, hardware in rows}
