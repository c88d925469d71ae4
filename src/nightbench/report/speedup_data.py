"""Chooses what `nightbench speedup` compares, and reads it from the store."""

import json
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, Literal, NamedTuple

import duckdb

from nightbench.analysis import speedup
from nightbench.analysis.speedup import Against, Baseline, Estimate, Key, Point, Speedups
from nightbench.analysis.tiers import tier_of
from nightbench.errors import InputError, suggest
from nightbench.formats.words import settings
from nightbench.records import LATENCY, Case, encode_params
from nightbench.store import Store
from nightbench.store.schema import quoted

View = Literal["latest", "percentiles", "geomean"]

_AXES = ("variant", "provider", "backend")
_USUAL_BASELINES = ("eager", "torch", "huggingface", "baseline", "bfloat16", "bf16", "inductor")
_SERIES = "suite, benchmark, params, hardware"


@dataclass(frozen=True, kw_only=True)
class Request:
    view: View = "latest"
    backends: Sequence[str] = ()
    baseline: str | None = None
    against: Against = "oldest"
    by: str | None = None
    metric: str = LATENCY
    mean: bool = False
    suites: Sequence[str] = ()
    hardware: str | None = None
    mode: str | None = None
    tiers: Collection[int] = ()
    pattern: str | None = None
    exclude: Sequence[str] = ()
    branch: str | None = None
    since: datetime | None = None
    runs: int = 60


class Group(NamedTuple):
    """What is never mixed in one geomean."""

    suite: str
    hardware: str
    mode: str
    baseline: str
    providers: tuple[str, ...] = ()  # kernels that have different providers have no geomean in common


@dataclass(frozen=True)
class Comparison:
    group: Group
    backends: list[str]
    speedups: Speedups
    cut_short: bool  # whether there are older runs than those shown


@dataclass
class _Series:
    case: Case
    params: str
    hardware: str
    higher: bool
    oldest_ok: int | None  # in microseconds
    latest_ok: int | None
    latest: int
    backend: str = ""
    key: Key = ("", "")

    @property
    def model(self) -> str:
        return str(self.case.params.get("model") or self.case.benchmark)

    @property
    def mode(self) -> str:
        return str(self.case.params.get("mode") or "")


def compare(store: Store, request: Request) -> list[Comparison]:
    with store.connect(samples=True) as connection:
        _define_rows(connection, request)
        groups = _groups(_narrowed(_all_series(connection, request), request), request)
        points, shown = _points(connection, groups, request)
    comparisons = []
    for index, (group, members) in enumerate(groups.items()):
        backends = list(dict.fromkeys([group.baseline, *(request.backends or sorted(one.backend for one in members))]))
        baseline = Baseline(points[index], group.baseline, request.against, higher=any(one.higher for one in members))
        if request.view == "latest":
            comparisons.append(Comparison(group, backends, speedup.latest(points[index], baseline, backends), False))
        else:
            recent = set(shown[index][-request.runs :])
            speedups = speedup.over_time([one for one in points[index] if one.run_id in recent], baseline, backends)
            comparisons.append(Comparison(group, backends, speedups, len(shown[index]) > request.runs))
    return comparisons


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


def _all_series(connection: duckdb.DuckDBPyConnection, request: Request) -> list[_Series]:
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
    return [_Series(Case.decode(*row[:3]), *row[2:-1]) for row in rows]


def _narrowed(series: list[_Series], request: Request) -> list[_Series]:
    """The series that pass the filters. An error names the first filter that leaves none."""
    axes = [request.by] if request.by else _AXES
    if not (chosen := [one for one in series if any(axis in one.case.params for axis in axes)]):
        others = {name for one in series for name in one.case.params}
        fix = (
            f"Name another with --by. {suggest(axes[-1], others)}" if others else "See --param of `nightbench import`."
        )
        raise InputError(f"No result has the parameter {' or '.join(axes)} to compare by. {fix}")
    for suite in request.suites:
        _require(suite, {one.case.suite for one in chosen}, "suite")
    chosen = [one for one in chosen if not request.suites or one.case.suite in request.suites]
    if request.hardware:
        names = {one.hardware for one in chosen}
        similar = {name for name in names if request.hardware.casefold() in name.casefold()}
        if not (names := names & {request.hardware} or similar):
            _require(request.hardware, {one.hardware for one in chosen}, "hardware")
        chosen = [one for one in chosen if one.hardware in names]
    if request.mode:
        modes = {request.mode, settings({"mode": request.mode.lower()})["mode"]}
        if not any(one.mode in modes for one in chosen):
            _require(request.mode, {one.mode for one in chosen if one.mode}, "mode")
        chosen = [one for one in chosen if one.mode in modes]
    return [one for one in chosen if not request.tiers or tier_of(one.model) in request.tiers]


def _require(name: str, known: Collection[str], kind: str) -> None:
    if name not in known:
        raise InputError(f"There is nothing to compare with the {kind} '{name}'. {suggest(name, known)}")


def _groups(series: list[_Series], request: Request) -> dict[Group, list[_Series]]:
    named = [*filter(None, [request.baseline]), *request.backends]
    suites: dict[str, list[_Series]] = {}
    for one in series:
        suites.setdefault(one.case.suite, []).append(one)
    peers: dict[tuple[str, ...], list[_Series]] = {}
    for suite, members in suites.items():
        axis = request.by or _axis(members, named)
        for one in (one for one in members if axis in one.case.params):
            rest = Case(suite, one.case.benchmark, {k: v for k, v in one.case.params.items() if k != axis})
            one.backend, one.key = (
                str(one.case.params[axis]),
                (one.model, f"{rest.benchmark}{encode_params(rest.params)}"),
            )
            if rest.matches(request.pattern) and not any(map(rest.matches, request.exclude)):
                # Each kernel has a reference of its own: here torch, there huggingface.
                kernel = one.model if axis == "provider" else ""
                peers.setdefault((suite, one.hardware, one.mode, kernel), []).append(one)
    if not peers:
        raise InputError("No case is left by --tier, -k and --exclude. Tiers hold TorchBench's models only.")
    if named:
        _require(named[0], {one.backend for members in peers.values() for one in members}, "baseline")
    groups: dict[Group, list[_Series]] = {}
    for (suite, hardware, mode, kernel), members in peers.items():
        names = {one.backend for one in members}
        baseline = named[0] if named else _usual_baseline(names)
        providers = tuple(sorted(names)) if kernel and not request.backends else ()
        members = [one for one in members if not request.backends or one.backend in named]
        if members:
            groups.setdefault(Group(suite, hardware, mode, baseline, providers), []).extend(members)
    # A suite that never ran the baseline, or only the baseline, is beside the point while there are others.
    sizes = {group: {one.backend for one in members} for group, members in groups.items()}
    apt = {group.suite for group, names in sizes.items() if group.baseline in names and len(names) > 1}
    return {group: groups[group] for group in sorted(groups) if group.suite in apt or not apt}


def _axis(series: list[_Series], named: list[str]) -> str:
    """The parameter that has the named values, or else the first that has several."""
    values = {axis: {str(one.case.params[axis]) for one in series if axis in one.case.params} for axis in _AXES}
    return max(_AXES, key=lambda axis: (len(values[axis].intersection(named)), min(len(values[axis]), 2)))


def _usual_baseline(names: set[str]) -> str:
    usual = (name for name in _USUAL_BASELINES if name in names)
    return next(usual, None) or min(names, key=lambda name: (name.startswith("liger"), name))


def _points(
    connection: duckdb.DuckDBPyConnection, groups: dict[Group, list[_Series]], request: Request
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
    run_ids = ", ".join(quoted(name) for (name,) in connection.execute("SELECT DISTINCT run_id FROM picked").fetchall())
    typical = "if(value > 0, coalesce(mean, value), NULL)" if request.mean else "value"
    rows = connection.execute(f"""
        SELECT number, time, run_id, status, {typical}, spread
        FROM picked LEFT JOIN (
            SELECT DISTINCT ON ({_SERIES}, run_id, attempt) {_SERIES}, run_id, attempt, list_avg(samples) AS mean,
                if(len(samples) = 1, 0, list_stddev_samp(samples)) AS spread
            FROM samples WHERE run_id IN ({run_ids}) AND metric = {quoted(request.metric)} AND purpose = 'tracking'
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
    connection: duckdb.DuckDBPyConnection, series: Iterable[tuple[int, _Series]], baselines: list[str], request: Request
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
