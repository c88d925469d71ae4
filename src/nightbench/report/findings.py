"""Findings in words. All text is plain: each place that shows it escapes it in its own way."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from nightbench.analysis.findings import Cause, Change, Culprit, Decision, Finding, Kind, PackageChange, Series
from nightbench.report.tables import Format, markdown_table, print_json, print_rows
from nightbench.report.text import change, counted, markdown_text, printable, quantity

KIND_NAMES: dict[Kind, str] = {
    "regression": "Regression",
    "drift": "Drift",
    "broken": "Newly broken",
    "incorrect": "Incorrect",
    "vanished": "Vanished",
    "machine": "Machine changed",
    "edited": "Benchmark edited",
    "improvement": "Improvement",
}
_BLAMELESS = {
    "machine": "The old version now does the same, so the machine or the benchmark changed. No commit is to blame.",
    "edited": "The benchmark's own code changed at that point, so the values before and after may not be comparable.",
}
_MOST_LISTED = 5


def series_name(series: Series) -> str:
    """Such as `attention/matmul[size=256] latency`."""
    return f"{series.suite}/{series.case.name} {series.metric}".strip()


def movement(one: Change) -> str:
    """Such as `1.20 ms → 1.50 ms (+25.0%)`, or why a case broke."""
    if one.before is None or one.after is None:
        return (one.reason or "").partition("\n")[0]
    values = f"{quantity(one.before, one.unit)} → {quantity(one.after, one.unit)}"
    return f"{values} ({change(one.ratio)})" if one.ratio is not None and one.before > 0 <= one.after else values


def measured(one: Change) -> str:
    """What the A/B comparison gave, if there was one."""
    if not (outcome := one.outcome):
        return ""
    if outcome.ratio is None:
        return "reproduced"
    interval = f" ({change(outcome.low)} to {change(outcome.high)})" if outcome.low and outcome.high else ""
    return change(outcome.ratio) + interval


def summary(finding: Finding) -> str:
    """The change that shows it best, and how many more there are."""
    first, more = finding.changes[0], len(finding.changes) - 1
    rest = f", and {counted(more, 'more series', 'more series') if first.series.metric else counted(more, 'more case')}"
    return f"{series_name(first.series)}: {movement(first)}{rest if more else ''}"


def title(finding: Finding) -> str:
    return f"{KIND_NAMES[finding.kind]}: {summary(finding)}"


def confirmation(finding: Finding) -> str:
    """Empty for the kinds that are never measured again."""
    if finding.confirmed:
        return "confirmed"
    return "unconfirmed" if finding.harmful and finding.kind != "vanished" else ""


def standing(finding: Finding) -> str:
    """The state, with its date where it has one."""
    if until := finding.muted_until:
        return f"muted until {until:%Y-%m-%d}"
    if recovered := finding.recovered_at:
        return f"recovered {recovered:%Y-%m-%d}"
    return finding.state if finding.harmful or finding.decisions else "new baseline"


def cause_lines(finding: Finding) -> list[str]:
    return ([_BLAMELESS[finding.kind]] if finding.kind in _BLAMELESS else []) + explanation(finding.cause)


def explanation(cause: Cause) -> list[str]:
    """The culprits if there are any, or else what changed in between."""
    lines = [f"Caused by {_culprit(culprit)}" for culprit in cause.culprits]
    if not cause.culprits and cause.good_commit and cause.bad_commit:
        commits = f"Commits in between: {cause.good_commit[:10]}..{cause.bad_commit[:10]}"
        lines.append("The project's commit is the same." if cause.good_commit == cause.bad_commit else commits)
    if not cause.culprits and cause.packages:
        lines.append(f"Packages that changed: {_some([_package(package) for package in cause.packages])}")
    if cause.operators:
        grown = [f"{one.operator} {quantity(one.before, 's')} → {quantity(one.after, 's')}" for one in cause.operators]
        lines.append(f"Operators that grew most: {_some(grown)}")
    return [*lines, *filter(None, [cause.remark, remedy_line(cause)])]


def remedy_line(cause: Cause) -> str:
    if cause.reverted_by:
        return f"Reverted by commit {cause.reverted_by[:10]}."
    return f"Well again at commit {cause.recovered_commit[:10]}." if cause.recovered_commit else ""


def decision_line(decision: Decision) -> str:
    done = {"accept": "Accepted", "mute": "Muted", "reopen": "Reopened"}[decision.action]
    until = f" until {decision.until:%Y-%m-%d}" if decision.until else ""
    return f"{done}{until} by {decision.by} on {decision.at:%Y-%m-%d}: {decision.reason}"


def _culprit(culprit: Culprit) -> str:
    if culprit.package:
        text = _package(PackageChange(culprit.package, culprit.old, culprit.new))
    else:
        words = [f"commit {(culprit.commit or '')[:10]}", culprit.subject and f'"{culprit.subject}"']
        text = " ".join(filter(None, [*words, culprit.author and f"by {culprit.author}"]))
    text += f" ({change(culprit.ratio)})" if culprit.ratio else ""
    # A candidate is a commit's hash, or packages with their versions.
    others = _some([one if " " in one else one[:10] for one in culprit.candidates if one != culprit.commit])
    return f"{text}, or by one that could not be measured: {others}" if others else text


def _package(package: PackageChange) -> str:
    if package.old and package.new:
        return f"{package.package} {package.old} → {package.new}"
    return f"{package.package} {package.new} (added)" if package.new else f"{package.package} (removed)"


def _some(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def change_data(one: Change) -> dict[str, Any]:
    """The fields of JSON and CSV."""
    fields = ("before", "after", "ratio", "unit", "reason", "changed_at", "good_run", "bad_run")
    return one.series._asdict() | {name: getattr(one, name) for name in fields}


def finding_data(finding: Finding) -> dict[str, Any]:
    fields = ("id", "kind", "state", "confirmed", "branch", "changed_at", "raised_at", "recovered_at", "muted_until")
    return {name: getattr(finding, name) for name in (*fields, "good_run", "bad_run")} | {
        "title": title(finding),
        "series": [
            change_data(one) | {"measured": one.outcome and asdict(one.outcome), "recovered_at": one.recovered_at}
            for one in finding.changes
        ],
        "cause": asdict(finding.cause),
        "decisions": [asdict(decision) for decision in finding.decisions],
    }


def print_findings(findings: Sequence[Finding], output_format: Format) -> None:
    if output_format == "json":
        print_json([finding_data(finding) for finding in findings])
        return
    rows = [(f.id, f.kind, standing(f), confirmation(f), f.changed_at.date(), summary(f)) for f in findings]
    print_rows(("id", "kind", "state", "evidence", "since", "what"), rows, output_format)


def print_finding(finding: Finding, output_format: Format) -> None:
    if output_format == "json":
        print_json(finding_data(finding))
        return
    if output_format == "csv":
        series = [change_data(one) | {"measured": measured(one)} for one in finding.changes]
        print_rows(list(series[0]), [list(row.values()) for row in series], "csv")
        return
    facts = ", ".join(
        filter(None, [standing(finding), confirmation(finding), finding.branch and f"on {finding.branch}"])
    )
    good = "Anchor" if finding.changes[0].drifted_until else "Last good run"
    lines = [
        f"Finding {finding.id}: {facts}",
        f"Began {finding.changed_at:%Y-%m-%d %H:%M}, raised {finding.raised_at:%Y-%m-%d %H:%M} UTC",
        f"{good}: {finding.good_run}. Bad run: {finding.bad_run}",
        *cause_lines(finding),
        *map(decision_line, finding.decisions),
    ]
    cells = {
        "series": [series_name(one.series) for one in finding.changes],
        "hardware": [one.series.hardware for one in finding.changes],
        "change": [movement(one) for one in finding.changes],
        "A/B": [measured(one) for one in finding.changes],
        "recovered": [f"{one.recovered_at:%Y-%m-%d}" if one.recovered_at else "" for one in finding.changes],
    }
    columns = [name for name, column in cells.items() if any(column)]
    rows = list(zip(*(cells[name] for name in columns), strict=True))
    if output_format == "markdown":
        bullets = "\n".join(f"- {markdown_text(line)}" for line in lines)
        print(f"### {markdown_text(title(finding))}\n\n{bullets}\n\n{markdown_table(columns, rows)}")
    else:
        print(printable("\n".join([title(finding), *lines])), end="\n\n")
        print_rows(columns, rows, "table")
