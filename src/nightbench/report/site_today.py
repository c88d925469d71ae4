"""What the dashboard's first page says about the last night and the pipeline."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

lazy import duckdb

from nightbench.records import BROKEN, Run, now
from nightbench.report.site_results import OUTCOMES, Results, last_night
from nightbench.report.site_words import trouble_name
from nightbench.runner.coverage import Coverage, coverage
from nightbench.runner.troubles import recent_troubles
from nightbench.store import Store
from nightbench.store.judged import judged_notes

_TROUBLE_SHOWN = timedelta(days=7)
_MOST_TROUBLES = 20
_MOST_JOBS = 200
_LONGEST_TEXT = 500


def today(store: Store, connection: duckdb.DuckDBPyConnection, runs: Sequence[Run], results: Results) -> dict[str, Any]:
    night = last_night(runs)
    since = min(now() - _TROUBLE_SHOWN, night.timestamp if night else now())
    troubles = [
        {
            "kind": trouble_name(one.kind),
            "message": one.message[:_LONGEST_TEXT],
            "at": one.at,
            "current": not night or one.at >= night.timestamp,
        }
        for one in reversed(recent_troubles(store, since))
    ]
    summary: dict[str, Any] = {"troubles": troubles[:_MOST_TROUBLES], "night": None}
    if night:
        records = None if night.origin == "import" else store.read_run(night.id)
        jobs = [_job(one) for one in coverage(records)] if records else _imported(results, night)
        stages = [note.kind for note in (records.notes if records else ()) if note.kind in ("flow", "end")]
        jobs.sort(key=lambda job: not job["trouble"])
        judged = bool(judged_notes(connection, [night]))
        summary["night"] = vars(night) | {
            "jobs": jobs[:_MOST_JOBS],
            "judged": judged,
            "running": stages[-1:] == ["flow"],
        }
    return summary


def _job(job: Coverage) -> dict[str, Any]:
    skipped = job.setup.reason if job.setup and job.setup.status == "skipped" else None
    return {
        "suite": job.job.suite,
        "where": ", ".join(dict.fromkeys(result.hardware for result in job.results)) or job.job.worker,
        **_counts(Counter(result.status for result in job.results)),
        "missing": len(job.missing),
        "trouble": (job.trouble or "")[:_LONGEST_TEXT],
        "remark": f"Skipped: {skipped}"[:_LONGEST_TEXT] if skipped else "",
    }


def _imported(results: Results, run: Run) -> list[dict[str, Any]]:
    """An import has no plan, so only what it holds can be counted."""
    counts: dict[tuple[str, str], Counter[Any]] = {}
    if run in results.history.runs:
        for case, outcome in zip(results.cases, results.outcomes[:, results.history.runs.index(run)], strict=True):
            if outcome:
                counts.setdefault((case.suite, case.hardware), Counter())[OUTCOMES[outcome]] += 1
    nothing = {"missing": 0, "trouble": "", "remark": ""}
    return [{"suite": suite, "where": where, **_counts(own), **nothing} for (suite, where), own in counts.items()]


def _counts(statuses: Counter[Any]) -> dict[str, int]:
    return {"ok": statuses["ok"], "broke": sum(statuses[name] for name in BROKEN), "skipped": statuses["skipped"]}
