"""Changes of one kind that began at the same time are one finding."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime

from nightbench.analysis.findings import Change, Finding, Suspect
from nightbench.paths import digest
from nightbench.records import LATENCY, Run


def group(suspects: Sequence[Suspect], earlier: Sequence[Finding], run: Run) -> list[tuple[Finding, list[Change]]]:
    """Each finding that these changes start or join, as it then is, with the changes that it gained."""
    findings = {finding.id: finding for finding in earlier}
    gained: dict[str, list[Change]] = {}
    left = sorted(suspects, key=_importance)
    for finding in sorted(earlier, key=lambda finding: -len(finding.changes)) if left else ():
        within = [suspect for suspect in left if _may_date_from(suspect, finding.changed_at)]
        if joining := within and _joining(finding, within, run):
            gained[finding.id] = _changes(joining)
            left = _without(left, joining)
    while left:
        # The onset that most series agree on goes first, and takes in those whose noise leaves theirs open.
        kind, onset = Counter((suspect.kind, suspect.changed_at) for suspect in left).most_common(1)[0][0]
        members = [suspect for suspect in left if suspect.kind == kind and _may_date_from(suspect, onset)]
        changes = _changes(sorted(members, key=lambda suspect: suspect.changed_at != onset))
        name = digest(run.id, kind, onset, changes[0].series)[:8]
        findings[name] = Finding(
            id=name, kind=kind, branch=run.branch, raised_at=run.timestamp, raised_run=run.id, changes=()
        )
        gained[name] = changes
        left = _without(left, members)
    return [(findings[name].with_changes(changes), changes) for name, changes in gained.items()]


def _importance(suspect: Suspect) -> tuple[bool, bool, float]:
    return suspect.outcome is None, suspect.series.metric != LATENCY, -suspect.size


def _may_date_from(suspect: Suspect, onset: datetime) -> bool:
    return onset == suspect.changed_at or bool(suspect.span and suspect.span[0] < onset <= suspect.span[1])


def _joining(finding: Finding, suspects: Sequence[Suspect], run: Run) -> list[Suspect]:
    state = finding.state_at(run.timestamp)
    if state == "recovered":
        return []
    known = {change.series for change in finding.changes}
    hardware = {series.hardware for series in known}
    largest = math.log(max(change.size for change in finding.changes))

    def joins(suspect: Suspect) -> bool:
        if finding.kind == "machine" and suspect.kind in ("regression", "drift") and not suspect.outcome:
            # There was no time to measure it again, but it moved with those that were, and not much further.
            return suspect.series.hardware in hardware and math.log(suspect.size) <= 1.5 * largest < math.inf
        # Nobody has accepted or muted a change that is larger than those they saw.
        unseen = finding.harmful and state != "open" and math.log(suspect.size) > largest
        return suspect.kind == finding.kind and not unseen

    return [suspect for suspect in suspects if suspect.series not in known and joins(suspect)]


def _changes(suspects: Sequence[Suspect]) -> list[Change]:
    names = [field.name for field in fields(Change)]
    return [Change(**{name: getattr(suspect, name) for name in names}) for suspect in suspects]


def _without(suspects: Sequence[Suspect], taken: Sequence[Suspect]) -> list[Suspect]:
    series = {suspect.series for suspect in taken}
    return [suspect for suspect in suspects if suspect.series not in series]
