"""Judges a stored run against its past, and keeps what it finds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import duckdb

from nightbench.analysis.detection_window import STREAK
from nightbench.analysis.findings import Cause, Confirm, Finding, Judgement, PackageChange, Series
from nightbench.analysis.judge import Judge, Night
from nightbench.config.loading import Config
from nightbench.errors import InputError
from nightbench.experiments.recovering import remedy
from nightbench.records import Note, Run
from nightbench.runner.lockfile import version_changes, versions_of
from nightbench.store import Store
from nightbench.store.findings import finding_note, read_findings, record_cause, recovery_notes
from nightbench.store.history import among, tracked_runs
from nightbench.store.judged import anchors_note, judged_notes, load_anchors, recent_evidence
from nightbench.store.schema import quoted

_LISTS = ("new", "grown", "recovered")


def judge_run(config: Config, store: Store, run_id: str, confirm: Confirm | None = None) -> Judgement:
    """Detect, confirm, group and store.

    Judging a run again gives the same answer, and measures and stores nothing unless the run has gained results.
    """
    with store.connect() as connection:
        runs = tracked_runs(connection)
        if not (run := next((run for run in runs if run.id == run_id), None)):
            raise InputError(
                f"The store {store} has no tracked run '{run_id}'. `nightbench sql 'FROM runs'` lists them."
            )
        findings = {one.id: one for one in read_findings(connection) if one.branch in (run.branch, None)}
        size = connection.execute(f"""
            SELECT count(*) FROM measurements WHERE {among([run])} AND purpose = 'tracking'
        """).fetchall()[0][0]
        answer = judged_notes(connection, [run]).get(run.id, {})
        if answer.get("rows") != size:
            evidence = recent_evidence(connection, runs, run)
            history = evidence.history
            judge = Judge(
                evidence, config.detect, findings.values(), load_anchors(connection, run.branch, history.series)
            )
            lately = judged_notes(connection, history.runs[-STREAK:]).values()
            refuted = {Series(*series) for note in lately for series in note["refuted"]}
            night = judge.night(len(history.runs) - 1, confirm, refuted)
            new = [name for name in night.raised if name not in findings]
            findings = judge.findings | {name: _explained(connection, runs, judge.findings[name]) for name in new}
            answer = _answer(answer, night, new, findings) | {"rows": size}
            store.add(None, *_notes(night, findings), Note("judged", run.id, answer))
            for name in answer["recovered"]:
                findings[name] = record_cause(store, findings[name], remedy(config, findings[name], runs))
    return Judgement(*(tuple(findings[name] for name in answer[part]) for part in _LISTS))


def _answer(
    earlier: Mapping[str, Any], night: Night, new: Sequence[str], findings: Mapping[str, Finding]
) -> dict[str, Any]:
    new = [*earlier.get("new", ()), *new]
    grown = {*earlier.get("grown", ()), *night.raised, *night.drifted}.difference(new)
    recovered = [name for name in night.recovered if findings[name].harmful and not findings[name].unrecovered]
    return {
        "new": sorted(new, key=lambda name: findings[name].rank),
        "grown": sorted(grown),
        "recovered": [*earlier.get("recovered", ()), *recovered],
        "refuted": [*earlier.get("refuted", ()), *night.refuted],
    }


def _notes(night: Night, findings: Mapping[str, Finding]) -> Iterator[Note]:
    for name, changes in (*night.raised.items(), *night.drifted.items()):
        yield finding_note(findings[name], changes)
    for name, changes in night.recovered.items():
        yield from recovery_notes(name, changes)
    if night.anchors:
        yield anchors_note(night.run.branch, night.anchors)


def _explained(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], finding: Finding) -> Finding:
    """With the commits and packages that differ between the good run and the bad one."""
    if finding.kind in ("machine", "edited"):
        return finding
    by_id = {run.id: run for run in runs}
    good, bad = by_id.get(finding.good_run), by_id[finding.bad_run]
    if not good:
        return finding
    old, new = (_pins(connection, run, finding.changes[0].series) for run in (good, bad))
    packages = [PackageChange(*one) for one in version_changes(old, new)] if old and new else []
    return replace(finding, cause=Cause(good_commit=good.commit, bad_commit=bad.commit, packages=tuple(packages)))


def _pins(connection: duckdb.DuckDBPyConnection, run: Run, series: Series) -> dict[str, str]:
    """The versions in the environment in which the run measured the series' suite."""
    locks = connection.execute(f"""
        SELECT python, requirements FROM environments WHERE run_id = {quoted(run.id)} AND environment IN (
            SELECT environment FROM results
            WHERE {among([run])} AND suite = {quoted(series.suite)} AND hardware = {quoted(series.hardware)}
        ) LIMIT 1
    """).fetchall()
    return versions_of(*locks[0]) if locks else {}
