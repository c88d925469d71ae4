"""Findings, folded from notes that are only ever added. Each note's key is the finding's id.

finding   {kind, branch, raised_at, raised_run, changes, cause}; a later one adds series, or updates them
recovery  {at, series}: these series are back at their old level
decision  {action, by, at, reason, until}
cause     the fields of Cause; those that it gives replace the earlier ones
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from datetime import datetime
from typing import Any

lazy import duckdb

from nightbench.analysis.findings import (
    Cause,
    Change,
    Culprit,
    Decision,
    Finding,
    OperatorGrowth,
    Outcome,
    PackageChange,
    Series,
)
from nightbench.errors import InputError
from nightbench.records import Note
from nightbench.redaction import redact
from nightbench.store import Store

_PARTS = {"packages": PackageChange, "culprits": Culprit, "operators": OperatorGrowth}


def load_findings(store: Store) -> list[Finding]:
    """Every finding in any state, oldest first."""
    with store.connect() as connection:
        return read_findings(connection)


def read_findings(connection: duckdb.DuckDBPyConnection) -> list[Finding]:
    """As load_findings, on a connection that is already open."""
    notes = connection.execute("""
        SELECT kind, key, body FROM notes WHERE kind IN ('finding', 'recovery', 'decision', 'cause')
        ORDER BY kind != 'finding', written_at, body
    """).fetchall()
    findings: dict[str, Finding] = {}
    for kind, key, body in notes:
        if kind == "finding":
            raised = _finding(key, json.loads(body))
            findings[key] = findings[key].with_changes(raised.changes) if key in findings else raised
        elif key in findings:
            findings[key] = _amended(findings[key], kind, json.loads(body))
    return sorted(findings.values(), key=lambda finding: (finding.raised_at, finding.id))


def has_judged_runs(store: Store) -> bool:
    with store.connect() as connection:
        return bool(connection.execute("SELECT 1 FROM notes WHERE kind = 'judged' LIMIT 1").fetchall())


def find(findings: Sequence[Finding], wanted: str) -> Finding:
    """The finding with this id, or the only one whose id starts so."""
    start = wanted.strip().lower()
    matches = [finding for finding in findings if start and finding.id.startswith(start)]
    if len(matches) > 1:
        raise InputError(f"'{wanted}' starts several ids: {', '.join(f.id for f in matches[:10])}. Give more of it.")
    if not matches:
        raise InputError(f"There is no finding '{wanted}'. `nightbench findings --all` lists them.")
    return matches[0]


def record_decision(store: Store, finding: Finding, decision: Decision) -> Finding:
    """Keep a decision, unless it only repeats the last one. Return the finding as it now is."""
    decision = replace(decision, reason=redact(decision.reason))
    if finding.decisions and replace(finding.decisions[-1], at=decision.at) == decision:
        return finding
    store.add(None, Note("decision", finding.id, _body(decision)))
    return replace(finding, decisions=(*finding.decisions, decision))


def record_cause(store: Store, finding: Finding, cause: Cause) -> Finding:
    """Add what a bisection found; fields left empty keep their values. Return the finding as it now is."""
    explained = _amended(finding, "cause", _body(cause))
    if explained != finding:
        store.add(None, Note("cause", finding.id, _body(cause)))
    return explained


def finding_note(finding: Finding, changes: Iterable[Change] | None = None) -> Note:
    """The note that raises a finding, or that adds the given changes to it."""
    body = _body(replace(finding, changes=tuple(changes or finding.changes), decisions=()))
    return Note("finding", body.pop("id"), body)


def recovery_notes(finding_id: str, changes: Iterable[Change]) -> list[Note]:
    back: dict[datetime | None, list[Series]] = {}
    for change in changes:
        back.setdefault(change.recovered_at, []).append(change.series)
    return [Note("recovery", finding_id, {"at": _body(at), "series": series}) for at, series in back.items()]


def _body(value: Any) -> Any:
    """In JSON's terms, without the fields that are empty."""
    if is_dataclass(value):
        given = {field.name: getattr(value, field.name) for field in fields(value)}
        return {name: _body(item) for name, item in given.items() if item is not None and item != ()}
    if isinstance(value, tuple | list):
        return [_body(item) for item in value]
    return value.isoformat() if isinstance(value, datetime) else value


def _built(kind: Any, body: Mapping[str, Any], **parsed: Any) -> Any:
    """Fields that a later release has added are passed over."""
    known = {name: value for name, value in body.items() if name in kind.__dataclass_fields__}
    for name, value in known.items():
        if name in ("at", "until") or name.endswith(("_at", "_until")):
            known[name] = datetime.fromisoformat(value)
        elif isinstance(value, list):
            known[name] = tuple(_built(_PARTS[name], item) for item in value) if name in _PARTS else tuple(value)
    return kind(**known | parsed)


def _finding(key: str, body: Mapping[str, Any]) -> Finding:
    changes = tuple(
        _built(Change, c, series=Series(*c["series"]), outcome=c.get("outcome") and _built(Outcome, c["outcome"]))
        for c in body["changes"]
    )
    finding: Finding = _built(Finding, body, id=key, changes=changes, cause=_built(Cause, body.get("cause", {})))
    return finding


def _amended(finding: Finding, kind: str, body: Mapping[str, Any]) -> Finding:
    if kind == "decision":
        return replace(finding, decisions=(*finding.decisions, _built(Decision, body)))
    if kind == "cause":
        return replace(finding, cause=_built(Cause, _body(finding.cause) | body))
    return finding.with_recovered({Series(*series) for series in body["series"]}, datetime.fromisoformat(body["at"]))
