"""What judging a run reads from the store, and the notes in which it remembers.

judged   key: the run. {rows, new, grown, recovered, refuted}: the first four tell a repeat what the answer was
anchors  key: the branch. [{since, run, levels}]: `levels` maps a digest of each series to its anchor's value
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
lazy import duckdb

from nightbench.analysis.detection_cases import Plan
from nightbench.analysis.detection_levels import is_release
from nightbench.analysis.detection_window import MOST_RUNS, POINTS
from nightbench.analysis.findings import Anchor, Series
from nightbench.analysis.judge import Evidence
from nightbench.paths import digest
from nightbench.records import Note, Run
from nightbench.store.history import among, load_history, missing_cases, on_branch
from nightbench.store.schema import quoted, texts

_RECENT_RUNS = 64
_RECENT_RELEASES = 8
_LONGEST_REASON = 300


def recent_evidence(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], run: Run) -> Evidence:
    """A bounded window that ends with the run, of the suites that it ran. `runs` are all the tracked ones."""
    so_far = runs[: runs.index(run) + 1]
    past = on_branch(so_far, run.branch)[-MOST_RUNS:]
    recent, older = past[-_RECENT_RUNS:], past[:-_RECENT_RUNS]
    suites = connection.execute(f"""
        SELECT suite FROM results WHERE {among([run])}
        UNION SELECT suite FROM stored.plans WHERE run_id = {quoted(run.id)}
    """).fetchall()
    of_suites = f"suite IN ({texts([suite for (suite,) in suites])})"
    history = load_history(connection, recent, of_suites)
    # A series that is left out of most runs, such as a weekly one, is followed further back.
    short = (history.statuses[:, -1] > 0) & (np.isfinite(history.values).sum(axis=1) < POINTS)
    if older and short.any():
        wanted = [history.series[row] for row in np.flatnonzero(short).tolist()]
        where = " AND ".join(f"{name} IN ({texts([getattr(one, name) for one in wanted])})" for name in Series._fields)
        history = history.preceded_by(load_history(connection, older, where))
    releases = load_history(connection, [one for one in so_far if is_release(one)][-_RECENT_RELEASES:], of_suites)
    return Evidence(history, releases, load_plans(connection, history.runs, [run]))


def load_plans(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], judged: Sequence[Run]) -> dict[str, Plan]:
    """The runs' whole suites and, for those that are to be judged, their missing cases and reasons."""
    in_runs = f"run_id IN ({texts(run.id for run in runs)})"
    suites = connection.execute(f"""
        SELECT run_id, list(suite) FROM stored.plans WHERE {in_runs} AND run_id NOT IN (
            SELECT run_id FROM notes WHERE kind = 'run' AND {in_runs} AND (body ->> 'pattern') != ''
        ) GROUP BY run_id
    """).fetchall()
    absent: dict[str, set[tuple[str, str, str]]] = defaultdict(set)
    for run_id, suite, _, benchmark, params in missing_cases(connection, judged):
        absent[run_id].add((suite, benchmark, params))
    reasons: dict[str, dict[Series, str]] = defaultdict(dict)
    for run_id, reason, *case in connection.execute(f"""
        SELECT run_id, reason[:{_LONGEST_REASON}], suite, benchmark, params, hardware, '' FROM results
        WHERE {among(judged)} AND status != 'ok' AND reason IS NOT NULL
    """).fetchall():
        reasons[run_id][Series(*case)] = reason
    whole = dict(suites)
    return {run.id: Plan(frozenset(whole.get(run.id, ())), frozenset(absent[run.id]), reasons[run.id]) for run in runs}


def load_anchors(
    connection: duckdb.DuckDBPyConnection, branch: str | None, series: Sequence[Series]
) -> dict[Series, Anchor]:
    notes = connection.execute(
        f"SELECT body FROM notes WHERE kind = 'anchors' AND key = {quoted(branch or '')} ORDER BY written_at DESC"
    )
    wanted = {digest(*one): one for one in series}
    anchors = {}
    while wanted and (note := notes.fetchone()):
        for entry in json.loads(note[0]):
            since = datetime.fromisoformat(entry["since"])
            for name in entry["levels"].keys() & wanted.keys():
                anchors[wanted.pop(name)] = Anchor(since, entry["run"], entry["levels"][name])
    return anchors


def anchors_note(branch: str | None, anchors: Mapping[Series, Anchor]) -> Note:
    levels: dict[tuple[datetime, str], dict[str, float]] = defaultdict(dict)
    for series, anchor in anchors.items():
        levels[anchor.since, anchor.run][digest(*series)] = anchor.value
    body = [{"since": since.isoformat(), "run": run, "levels": values} for (since, run), values in levels.items()]
    return Note("anchors", branch or "", body)


def judged_notes(connection: duckdb.DuckDBPyConnection, runs: Sequence[Run]) -> dict[str, Any]:
    """The newest `judged` note of each of these runs that has one."""
    notes = connection.execute(
        f"SELECT key, body FROM notes WHERE kind = 'judged' AND key IN ({texts([run.id for run in runs])})"
        " ORDER BY written_at"
    )
    return {key: json.loads(body) for key, body in notes.fetchall()}
