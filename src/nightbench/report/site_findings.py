"""The dashboard's files for findings and releases."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from nightbench.analysis.findings import Change, Finding
from nightbench.analysis.gate_verdict import Verdict
from nightbench.report import findings as words
from nightbench.report.gate_html import render_html
from nightbench.report.reproduce import reproduce_command
from nightbench.report.site_files import Draft
from nightbench.report.site_results import series_id
from nightbench.report.site_words import certainty

_CHANGES_IN_A_FILE = 500
_MOST_REPORTS = 50
_MOST_BLOCKERS = 20
_LONGEST_SUMMARY = 400


def add_findings(draft: Draft, findings: Sequence[Finding]) -> list[dict[str, Any]]:
    """Write the details, and return a row for each finding: the open ones by seriousness, then the newest."""
    batches: list[list[Finding]] = []
    room = 0
    for finding in findings:
        if room <= 0:
            batches.append([])
            room = _CHANGES_IN_A_FILE
        batches[-1].append(finding)
        room -= len(finding.changes)
    files: dict[str, str] = {}
    for batch in batches:
        file = draft.add_data("finding", [_details(finding) for finding in batch])
        files |= {finding.id: file for finding in batch}
    still_open = sorted((finding for finding in findings if finding.state == "open"), key=lambda one: one.rank)
    closed = [finding for finding in reversed(findings) if finding.state != "open"]
    return [_row(finding) | {"file": files[finding.id]} for finding in (*still_open, *closed)]


def add_releases(draft: Draft, verdicts: Sequence[Verdict]) -> list[dict[str, Any]]:
    """Write the gate's own reports of the latest releases, and return a row for each release, the newest first."""
    fields = ("verdict", "why", "label", "baseline", "run_id", "at", "commit", "method", "blocker_count")
    return [
        {name: getattr(verdict, name) for name in fields}
        | {
            "report": draft.add("release", "html", render_html(verdict)) if age < _MOST_REPORTS else None,
            "blockers": [[one.name, one.metric, one.hardware, one.reason] for one in verdict.blockers[:_MOST_BLOCKERS]],
        }
        for age, verdict in enumerate(reversed(verdicts))
    ]


def _row(finding: Finding) -> dict[str, Any]:
    return {
        "id": finding.id,
        "kind": words.KIND_NAMES[finding.kind],
        "tone": "bad" if finding.state == "open" else "good" if finding.kind == "improvement" else "plain",
        "open": finding.state == "open",
        "state": words.standing(finding),
        "evidence": words.confirmation(finding),
        "summary": words.summary(finding)[:_LONGEST_SUMMARY],
        "hardware": ", ".join(dict.fromkeys(change.series.hardware for change in finding.changes))[:_LONGEST_SUMMARY],
        "since": finding.changed_at,
    }


def _details(finding: Finding) -> dict[str, Any]:
    case = finding.changes[0].series.case
    return {
        "id": finding.id,
        "branch": finding.branch,
        "raised": finding.raised_at,
        "harmful": finding.harmful,
        "runs": [finding.good_run, finding.bad_run],
        "commands": [reproduce_command(case, run) for run in (finding.good_run, finding.bad_run)],
        "certainty": certainty(finding),
        "explanation": words.cause_lines(replace(finding, cause=replace(finding.cause, operators=()))),
        "cause": asdict(finding.cause),
        "decisions": [words.decision_line(decision) for decision in finding.decisions],
        "changes": [_change(change) for change in finding.changes],
    }


def _change(change: Change) -> dict[str, Any]:
    series = change.series
    return {
        "series": series_id(series if series.metric else series._replace(metric="latency")),
        "name": words.series_name(series),
        "hardware": series.hardware,
        "movement": words.movement(change),
        "size": min(change.size, 1e9),
        "measured": words.measured(change),
        "recovered": change.recovered_at,
    }
