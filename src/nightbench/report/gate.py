"""The gate's report: its sections, and their forms for a terminal, Markdown, JSON and CSV."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from nightbench.analysis.gate_verdict import Check, State, Verdict
from nightbench.report.gate_words import subject
from nightbench.report.tables import Format, markdown_table, print_json, print_rows
from nightbench.report.text import change, counted, markdown_text, printable

MOST_IN_A_TERMINAL = 20
MOST_IN_MARKDOWN = 100  # GitHub takes 1 MiB for a job's summary
_CSV_COLUMNS = [field.name for field in fields(Check)]


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    more: int = 0  # how many rows were left out


@dataclass(frozen=True)
class Report:
    """A verdict as plain text, in the order in which every form shows it."""

    verdict: Verdict
    most: int

    @property
    def headline(self) -> str:
        return f"{self.verdict.verdict.upper()}: {self.verdict.label} against {self.verdict.baseline}"

    @property
    def facts(self) -> str:
        one = self.verdict
        commits = (
            f" Commit {one.commit[:10]} against {one.baseline_commit[:10]}."
            if one.commit and one.baseline_commit
            else ""
        )
        return f"{one.method}{commits} Run {one.run_id}, judged {one.at:%Y-%m-%d %H:%M} UTC."

    @property
    def blockers(self) -> Sequence[Check]:
        return self.verdict.blockers[: self.most]

    @property
    def more_blockers(self) -> int:
        return self.verdict.blocker_count - len(self.blockers)

    @property
    def tables(self) -> list[Table]:
        one = self.verdict
        coverage = [
            [
                part.suite,
                part.hardware,
                f"{part.measured:,} of {part.required:,}" if part.required else "none",
                f"{part.new:,}" if part.new else "",
                f"{part.never_worked:,}" if part.never_worked else "",
                change(part.geomean) if part.geomean else "",
            ]
            for part in one.coverage
        ]
        waivers = [
            [
                waiver.covers,
                waiver.bound,
                f"used for {counted(waiver.checks, 'check')}" if waiver.state == "used" else waiver.state,
                waiver.expires.isoformat(),
                waiver.owner,
                waiver.reason,
            ]
            for waiver in one.waivers
        ]
        changed = [[part.where, part.what, part.old or "(none)", part.new or "(none)"] for part in one.differences]
        tables = [
            self._table("Coverage", "suite|hardware|required and measured|new|never worked|geomean time", coverage),
            _table("Waivers", "covers|bound|state|expires|owner|reason", waivers, len(waivers), len(waivers)),
            self._checks("Waived", one.waived, "waived"),
            self._checks("Improvements", one.improvements, "better"),
            self._table("What changed between the environments", "where|what|baseline|candidate", changed),
        ]
        return [table for table in tables if table.rows]

    def _checks(self, title: str, checks: Sequence[Check], state: State) -> Table:
        rows = [[subject(check), check.hardware, check.reason] for check in checks[: self.most]]
        return _table(title, "check|hardware|evidence", rows, self.most, self.verdict.counts.get(state, len(checks)))

    def _table(self, title: str, columns: str, rows: list[list[str]]) -> Table:
        return _table(title, columns, rows, self.most, len(rows))


def place(check: Check) -> str:
    """The check and its hardware."""
    return f"{subject(check)} on {check.hardware}" if check.hardware and check.scope != "hardware" else subject(check)


def left_out(count: int) -> str:
    return f"And {count:,} more, which the JSON report lists."


def show(verdict: Verdict, output_format: Format) -> None:
    if output_format == "json":
        print_json(verdict_data(verdict))
    elif output_format == "csv":
        rows = [[getattr(check, name) for name in _CSV_COLUMNS] for check in all_checks(verdict)]
        print_rows(_CSV_COLUMNS, rows, "csv")
    elif output_format == "markdown":
        print(render_markdown(verdict))
    else:
        _show_in_terminal(Report(verdict, MOST_IN_A_TERMINAL))


def all_checks(verdict: Verdict) -> list[Check]:
    return [*verdict.blockers, *verdict.waived, *verdict.improvements, *verdict.within]


def verdict_data(verdict: Verdict) -> dict[str, Any]:
    # Not asdict for the lists: its deep copies are slow for many checks.
    data = vars(verdict)
    return data | {
        name: [vars(item) if isinstance(item, Check) else asdict(item) for item in data[name]]
        for name in ("blockers", "coverage", "waivers", "waived", "improvements", "differences", "within")
    }


def render_markdown(verdict: Verdict) -> str:
    report = Report(verdict, MOST_IN_MARKDOWN)
    blocks = [f"# {markdown_text(report.headline)}", markdown_text(verdict.why), markdown_text(report.facts)]
    if report.blockers:
        items = [
            f"- **{check.state}** {markdown_text(place(check))}: {markdown_text(check.reason)}"
            + (f"\n\n  {_code(check.command)}" if check.command else "")
            for check in report.blockers
        ]
        blocks += ["## Blockers", *items, *[left_out(report.more_blockers)] * bool(report.more_blockers)]
    if verdict.commands:
        blocks += ["To measure only what is missing or undecided:", *map(_code, verdict.commands)]
    for table in report.tables:
        blocks += [f"## {table.title}", markdown_table(table.columns, table.rows)]
        blocks += [left_out(table.more)] * bool(table.more)
    if verdict.remarks:
        blocks += ["## Remarks", "\n".join(f"- {markdown_text(remark)}" for remark in verdict.remarks)]
    return "\n\n".join(blocks)


def _show_in_terminal(report: Report) -> None:
    verdict = report.verdict
    lines = [report.headline, verdict.why, report.facts, *["\nBlockers"] * bool(report.blockers)]
    for check in report.blockers:
        lines += [f"  {check.state}: {place(check)}", f"      {check.reason}"]
        lines += [f"      $ {check.command}"] if check.command and check.command not in verdict.commands else []
    lines += [f"  {left_out(report.more_blockers)}"] * bool(report.more_blockers)
    if verdict.commands:
        lines += ["\nTo measure only what is missing or undecided:", *(f"  $ {one}" for one in verdict.commands)]
    print(printable("\n".join(lines)))
    for table in report.tables:
        print(f"\n{table.title}")
        print_rows(table.columns, table.rows, "table")
        if table.more:
            print(left_out(table.more))
    if verdict.remarks:
        print(printable("\n".join(["", *verdict.remarks])))


def _table(title: str, columns: str, rows: list[list[str]], most: int, total: int) -> Table:
    """Without the columns that are empty."""
    names, rows = columns.split("|"), rows[:most]
    used = [index for index in range(len(names)) if any(row[index] for row in rows)]
    return Table(title, [names[at] for at in used], [[row[at] for at in used] for row in rows], total - len(rows))


def _code(command: str) -> str:
    """A span that no backtick or line break in the command can end."""
    fence = "`" * (1 + max(map(len, re.findall("`+", command)), default=0))
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{' '.join(printable(command).splitlines())}{padding}{fence}"
