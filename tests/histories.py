"""Made-up histories, in memory and in a store, for the tests of detection."""

from datetime import UTC, datetime, timedelta

import numpy as np

from nightbench.analysis.findings import Series
from nightbench.analysis.history import History
from nightbench.analysis.judge import Evidence
from nightbench.config.detect import DetectConfig
from nightbench.experiments.backtest import replay
from nightbench.records import Case, Metric, Note, Result, Run

START = datetime(2026, 1, 1, tzinfo=UTC)


def night(number, origin="nightly", **fields):
    fields = {"id": f"n{number:03}", "profile": "nightly"} | fields
    return Run(timestamp=START + timedelta(days=number), origin=origin, **fields)


def noisy(*shape, noise=0.01, seed=0):
    return np.exp(np.random.default_rng(seed).normal(0, noise, shape))


def history_of(values, metric="latency", better="lower", device=None):
    values = np.atleast_2d(np.asarray(values, dtype=float))
    count = len(values)
    return History(
        series=[Series("suite", f"b{row:03}", "{}", "box", metric) for row in range(count)],
        units=["s"] * count,
        better=[better] * count,
        devices=[device] * count,
        runs=[night(number) for number in range(values.shape[1])],
        values=values,
        statuses=np.isfinite(values).astype(np.int8),
        codes=np.zeros(values.shape, np.uint32),
    )


def replayed(values, settings=None, **kind):
    return replay(Evidence(history_of(values, **kind), history_of(np.zeros((0, 0)))), DetectConfig(**settings or {}))


def alerts(values, **options):
    """(kind, row, night changed, night raised) of each series that is raised."""
    found = replayed(values, **options)
    return [
        (found.findings[name].kind, int(change.series.benchmark[1:]), (change.changed_at - START).days, number)
        for number, one in enumerate(found.nights)
        for name, changes in one.raised.items()
        for change in changes
    ]


def store_night(store, run, outcomes, *, planned=None, pattern=None, pins=None, code="v1"):
    """`outcomes` gives each benchmark's latency, or its status."""
    results = [
        Result(
            case=Case("suite", name),
            hardware="box",
            status=outcome if isinstance(outcome, str) else "ok",
            reason="it went wrong" if isinstance(outcome, str) else None,
            metrics=[] if isinstance(outcome, str) else [Metric("latency", float(outcome), "s")],
            environment=pins,
            code_hash=code,
        )
        for name, outcome in outcomes.items()
    ]
    cases = [{"benchmark": name, "params": "{}"} for name in planned or outcomes]
    notes = [
        Note("run", "", {"jobs": [{"suite": "suite", "worker": ""}], "pattern": pattern}),
        Note("plan", "suite", {"suite": "suite", "worker": "", "cases": cases}),
        *([Note("lock", "main", {"id": pins, "requirements": pins})] if pins else []),
    ]
    store.add(run, *notes, *results)
    return run.id


def store_nights(store, values, first=0, **fields):
    """A night for each value of the one benchmark `a`. Gives the last run's id."""
    return [store_night(store, night(first + n, **fields), {"a": value}) for n, value in enumerate(values)][-1]
