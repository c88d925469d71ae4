"""Reads from the store what `nightbench speedup` compares."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any

import duckdb

from nightbench.analysis import speedup
from nightbench.analysis.speedup import Baseline, Estimate, Point, Speedups
from nightbench.errors import InputError, suggest
from nightbench.records import Case
from nightbench.report.speedup_groups import Group, Member, Request, group_members, narrowed
from nightbench.store import Store
from nightbench.store.index import samples_of
from nightbench.store.index_file import column
from nightbench.store.schema import quoted

_SERIES = "suite, benchmark, params, hardware"
# One stalled sample hardly moves a median, so it must not swamp the median's error either.
_MAD_TO_DEVIATION = 1.4826  # makes the two equal for normal data
_FEWEST_FOR_MAD = 10  # of fewer samples, the median absolute deviation is itself too noisy


@dataclass(frozen=True)
class Comparison:
    group: Group
    backends: list[str]
    speedups: Speedups
    cut_short: bool  # whether there are older runs than those shown


def compare(store: Store, request: Request) -> list[Comparison]:
    with store.connect(samples=True) as connection:
        _define_rows(connection, request)
        groups = group_members(narrowed(_all_series(connection, request), request), request)
        points, shown = _points(connection, groups, request)
    comparisons = []
    for index, (group, members) in enumerate(groups.items()):
        backends = _columns(members, [group.baseline, *(request.backends or sorted({one.name for one in members}))])
        baseline = Baseline(points[index], group.baseline, request.against, higher=any(one.higher for one in members))
        if request.view == "latest":
            comparisons.append(Comparison(group, backends, speedup.latest(points[index], baseline, backends), False))
        else:
            recent = set(shown[index][-request.runs :])
            speedups = speedup.over_time([one for one in points[index] if one.run_id in recent], baseline, backends)
            comparisons.append(Comparison(group, backends, speedups, len(shown[index]) > request.runs))
    return comparisons


def _columns(members: list[Member], names: list[str]) -> list[str]:
    spelled = (sorted({one.backend for one in members if one.name == name}) or [name] for name in dict.fromkeys(names))
    return [backend for backends in spelled for backend in backends]


def _define_rows(connection: duckdb.DuckDBPyConnection, request: Request) -> None:
    conditions = [f"metric = {quoted(request.metric)}"]
    if request.since:
        conditions.append(f"timestamp >= {quoted(request.since.isoformat())}")
    if request.branch:
        conditions.append(f"branch = {quoted(request.branch)}")
    # A case that broke has a row for its latency alone.
    connection.execute(f"""
        CREATE TEMP VIEW wanted AS
        SELECT {_SERIES}, run_id, epoch_us(timestamp) AS time, attempt, status, better, metric,
            if(status = 'ok' AND value > 0, value, NULL) AS value
        FROM results WHERE ({conditions[0]} OR status != 'ok') AND {" AND ".join(conditions[1:]) or "true"}
    """)


def _all_series(connection: duckdb.DuckDBPyConnection, request: Request) -> list[Member]:
    rows = connection.execute(f"""
        SELECT {_SERIES}, bool_or(better = 'higher' AND value IS NOT NULL), min(time) FILTER (value IS NOT NULL),
            max(time) FILTER (value IS NOT NULL), max(time), bool_or(metric = {quoted(request.metric)})
        FROM wanted WHERE params != '{{}}' GROUP BY ALL ORDER BY ALL
    """).fetchall()
    if not any(row[-1] for row in rows):
        metrics = [name for (name,) in connection.execute("SELECT DISTINCT metric FROM results").fetchall()]
        if not metrics:
            raise InputError("The store has no results. Add some with `nightbench run` or `nightbench import`.")
        if request.metric not in metrics:
            raise InputError(f"The store has no metric '{request.metric}'. {suggest(request.metric, metrics)}")
        if request.since or request.branch:
            raise InputError("No result with parameters is left by --since and --branch.")
    return [Member(Case.decode(*row[:3]), *row[2:-1]) for row in rows]


def _points(
    connection: duckdb.DuckDBPyConnection, groups: dict[Group, list[Member]], request: Request
) -> tuple[list[list[Point]], list[list[str]]]:
    """For each group, its baselines and what the view shows; and its runs, oldest first."""
    series = [(index, one) for index, members in enumerate(groups.values()) for one in members]
    baselines = [group.baseline for group in groups]
    _load_chosen(connection, series, baselines, request)
    runs: list[list[str]] = [[] for _ in groups]
    if request.view != "latest":
        listed = f"SELECT DISTINCT part, time, run_id FROM wanted JOIN chosen USING ({_SERIES}) ORDER BY ALL"
        times: list[list[int]] = [[] for _ in groups]
        for index, time, run_id in connection.execute(listed).fetchall():
            runs[index].append(run_id)
            times[index].append(time)
        connection.execute(f"UPDATE chosen SET since = {[each[-request.runs :][0] for each in times]}[part + 1]")
    connection.execute(f"""
        CREATE TEMP TABLE picked AS
        SELECT DISTINCT ON (number, run_id) wanted.*, number FROM wanted JOIN chosen USING ({_SERIES})
        WHERE time >= since OR time = reference ORDER BY metric != {quoted(request.metric)}
    """)
    samples = samples_of(connection, column(connection, "SELECT run_id FROM picked"))
    typical = "if(value > 0, coalesce(mean, value), NULL)" if request.mean else "value"
    robust = "false" if request.mean else f"len(samples) >= {_FEWEST_FOR_MAD}"
    rows = connection.execute(f"""
        SELECT number, time, run_id, status, {typical}, spread
        FROM picked LEFT JOIN (
            SELECT DISTINCT ON ({_SERIES}, run_id, attempt) {_SERIES}, run_id, attempt, list_avg(samples) AS mean,
                CASE WHEN len(samples) = 1 THEN 0 WHEN {robust} THEN {_MAD_TO_DEVIATION} * list_mad(samples)
                    ELSE list_stddev_samp(samples) END AS spread
            FROM {samples} WHERE metric = {quoted(request.metric)} AND purpose = 'tracking'
        ) USING ({_SERIES}, run_id, attempt)
        ORDER BY number, time
    """).fetchall()
    moment = cache(lambda time: datetime.fromtimestamp(time / 1e6, UTC))
    points: list[list[Point]] = [[] for _ in groups]
    for number, time, run_id, status, value, spread in rows:
        index, one = series[number]
        estimate = Estimate(value, math.nan if spread is None else spread) if value else None
        status = "no value" if status == "ok" and not value else status
        points[index].append(Point(moment(time), run_id, one.backend, one.key, status, estimate))
    return points, runs


def _load_chosen(
    connection: duckdb.DuckDBPyConnection, series: Iterable[tuple[int, Member]], baselines: list[str], request: Request
) -> None:
    rows: list[dict[str, Any]] = [
        {
            "number": number,
            "part": index,
            "suite": one.case.suite,
            "benchmark": one.case.benchmark,
            "params": one.params,
            "hardware": one.hardware,
            "since": one.latest,
            "reference": (one.oldest_ok if request.against == "oldest" else one.latest_ok)
            if one.backend == baselines[index]
            else None,
        }
        for number, (index, one) in enumerate(series)
    ]
    shape = [{name: "VARCHAR" if name in _SERIES.split(", ") else "BIGINT" for name in rows[0]}]
    connection.execute(f"""
        CREATE TEMP TABLE chosen AS
        SELECT unnest(from_json({quoted(json.dumps(rows))}, {quoted(json.dumps(shape))}), recursive := true)
    """)
