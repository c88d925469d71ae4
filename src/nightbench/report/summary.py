"""What a run measured, and how that differs from the run before."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from nightbench.records import BROKEN, LATENCY, Result, Run
from nightbench.report.reproduce import reproduce_command
from nightbench.report.summary_tables import Layout, Table
from nightbench.report.tables import Format, markdown_table, print_rows
from nightbench.report.text import counted, markdown_text, printable
from nightbench.runner.coverage import Coverage, coverage, troubles
from nightbench.store import Store
from nightbench.store.recent import previous_values

_MOST_LISTED = 20


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[Table]
    remarks: list[str]


class Summary:
    def __init__(self, store: Store, run_id: str) -> None:
        records = store.read_run(run_id)
        self.run: Run = records.run
        self.jobs = coverage(records)
        self.troubles = troubles(records)
        self._plans = {job.job: records.note("plan", job.job.key) or {} for job in self.jobs}
        self._previous = previous_values(store, self.run)

    def headline(self) -> str:
        counts = Counter(result.status for job in self.jobs for result in job.results)
        parts = [f"{counted(counts.pop('ok', 0), 'case')} measured", *(f"{n} {status}" for status, n in counts.items())]
        if missing := sum(len(job.missing) for job in self.jobs):
            parts.append(f"{missing} missing")
        commit = f" at {self.run.commit[:10]}" if self.run.commit else ""
        return f"Run {self.run.id}{commit}: {', '.join(parts)}."

    def show(self, output_format: Format) -> None:
        if output_format == "markdown":
            print(self.markdown())
        elif output_format == "table":
            for section in self.sections():
                print(f"\n{printable(section.title)}")
                for table in section.tables:
                    print()
                    print_rows(table.columns, table.rows, "table")
                for remark in section.remarks:
                    print(f"  {printable(remark)}")
            print(f"\n{self.headline()}")
        else:
            columns = "run_id suite benchmark params hardware status reason metric value unit previous reproduce"
            print_rows(columns.split(), self._data(), output_format)

    def markdown(self) -> str:
        blocks = [markdown_text(self.headline()), *(f"**Incomplete.** {markdown_text(one)}" for one in self.troubles)]
        for section in self.sections():
            blocks.append(f"### {markdown_text(section.title)}")
            blocks += [markdown_table(table.columns, table.rows) for table in section.tables]
            blocks.append("\n".join(f"- {markdown_text(remark)}" for remark in section.remarks))
        return "\n\n".join(filter(None, blocks))

    def sections(self) -> list[Section]:
        return [self._section(job) for job in self.jobs]

    def _section(self, job: Coverage) -> Section:
        places = {case: place for place, case in enumerate(job.planned or ())}
        results = sorted(job.results, key=lambda result: places.get(result.case, 0))
        layout = Layout(results, self._before, self._plans[job.job].get("side_by_side"))
        hardware = ", ".join(sorted({result.hardware for result in results}))
        title = ", ".join([job.job.key + (f" on {hardware}" if hardware else ""), *layout.shared])
        remarks = []
        if setup := job.setup:
            remarks.append(f"{'' if setup.status == 'skipped' else 'set-up '}{setup.status}: {setup.reason}")
        remarks += _grouped([result for result in results if result.reason or result.status != "ok"], layout)
        remarks += [f"missing: {case.name}" for case in job.missing[:_MOST_LISTED]]
        if broken := job.having(*BROKEN):
            remarks.append(f"to repeat one: {reproduce_command(broken[0].case, self.run.id)}")
        return Section(title, layout.tables(), remarks)

    def _before(self, result: Result, metric: str) -> float | None:
        return self._previous.get((result.case.key, result.hardware, metric))

    def _data(self) -> list[list[Any]]:
        rows = []
        for result in (one for job in self.jobs for one in [*job.results, job.setup] if one):
            case = result.case
            start = [self.run.id, case.suite, case.benchmark, dict(case.params), result.hardware, result.status]
            ends = [[one.name, one.value, one.unit, self._before(result, one.name)] for one in result.metrics]
            command = reproduce_command(case, self.run.id)
            rows += [[*start, result.reason, *end, command] for end in ends or [[LATENCY, None, "s", None]]]
        return rows


def _grouped(results: list[Result], layout: Layout) -> list[str]:
    """A line for each distinct reason. A broken case gets its full name, which `-k` takes."""
    groups: dict[tuple[str, str], list[str]] = {}
    for result in results:
        status = "note" if result.status == "ok" else result.status
        name = result.case.name if status in BROKEN else layout.label(result.case)
        groups.setdefault((status, (result.reason or "").partition("\n")[0]), []).append(name)
    lines = [
        f"{status}: {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}"
        for (status, reason), names in sorted(groups.items(), key=lambda group: group[0][0] in ("skipped", "note"))
    ]
    return lines[:_MOST_LISTED] + [f"and {len(lines) - _MOST_LISTED} more reasons"] * (len(lines) > _MOST_LISTED)
