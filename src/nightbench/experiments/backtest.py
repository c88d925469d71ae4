"""Replays a history through the nightly's own judge. Nothing is measured and nothing is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nightbench.analysis.detection_levels import is_release
from nightbench.analysis.findings import Finding
from nightbench.analysis.judge import Evidence, Judge, Night
from nightbench.config.detect import DetectConfig
from nightbench.errors import InputError, suggest
from nightbench.formats.reading import read_files
from nightbench.store import Store
from nightbench.store.history import load_history, on_branch, tracked_runs
from nightbench.store.index import new_connection
from nightbench.store.judged import load_plans
from nightbench.store.schema import SERIES_HASH

_IMPORT_FIRST = "Such options belong to `nightbench import`: import the file, then run `nightbench backtest` alone."


@dataclass(frozen=True)
class Replay:
    series: int
    nights: list[Night]
    findings: dict[str, Finding]  # as they stand after the last night


def replay(evidence: Evidence, settings: DetectConfig) -> Replay:
    judge = Judge(evidence, settings)
    nights = [judge.night(column) for column in range(len(evidence.history.runs))]
    return Replay(len(evidence.history.series), nights, judge.findings)


def file_evidence(paths: Sequence[Path]) -> Evidence:
    """From files in any format that can be imported."""
    with new_connection() as connection:
        try:
            rows = read_files(connection, paths)
        except InputError as error:
            raise InputError(f"{error}\n{_IMPORT_FIRST}" if " --" in str(error) else str(error)) from None
        connection.execute(f"""
            CREATE SCHEMA stored;
            CREATE VIEW stored.results AS SELECT *, NULL::VARCHAR AS code_hash, {SERIES_HASH} AS series FROM {rows};
            CREATE TEMP VIEW runs AS
            SELECT DISTINCT run_id, timestamp, origin, NULL AS profile, label, commit, NULL AS branch FROM {rows}
        """)
        runs = tracked_runs(connection)
        return Evidence(load_history(connection, runs), load_history(connection, list(filter(is_release, runs))))


def store_evidence(store: Store, branch: str | None) -> Evidence:
    """Without a branch, that of the last nightly or else of the last run."""
    with store.connect() as connection:
        if not (runs := tracked_runs(connection)):
            raise InputError(f"The store {store} has no runs yet. Give a file: nightbench backtest history.csv")
        branches = {run.branch for run in runs if run.branch}
        if branch and branch not in branches:
            raise InputError(f"The store {store} has no runs of '{branch}'. {suggest(branch, branches)}")
        usual = [run for run in runs if run.origin == "nightly"] or [run for run in runs if run.origin != "release"]
        past = on_branch(runs, branch or (usual or runs)[-1].branch)
        releases = load_history(connection, list(filter(is_release, runs)))
        return Evidence(load_history(connection, past), releases, load_plans(connection, past, past))
