"""What a run measured, and how that differs from the run before."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from nightbench.records import COMPILE_TIME, LATENCY, PEAK_MEMORY, WARM_COMPILE_TIME, Result, Run
from nightbench.report.tables import Format, markdown_table, print_rows
from nightbench.report.text import change, counted, markdown_text, printable, quantity
from nightbench.runner.coverage import Coverage, coverage, troubles
from nightbench.store import Store
from nightbench.store.recent import previous_values

_MOST_LISTED = 20
_SMALLEST_MEMORY_CHANGE = 1 << 20  # resident memory wobbles by this much


@dataclass(frozen=True)
class Section:
    title: str
    columns: list[str]
    rows: list[list[str]]
    remarks: list[str]


class Summary:
    def __init__(self, store: Store, run_id: str) -> None:
        records = store.read_run(run_id)
        self.run: Run = records.run
        self.jobs = coverage(records)
        self.troubles = troubles(records)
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
                if section.rows:
                    print_rows(section.columns, section.rows, "table")
                for remark in section.remarks:
                    print(f"  {printable(remark)}")
            print(f"\n{self.headline()}")
        else:
            columns = "run_id suite benchmark params hardware status reason metric value unit previous"
            print_rows(columns.split(), self._data(), output_format)

    def markdown(self) -> str:
        blocks = [markdown_text(self.headline()), *(f"**Incomplete.** {markdown_text(one)}" for one in self.troubles)]
        for section in self.sections():
            blocks.append(f"### {markdown_text(section.title)}")
            blocks.append(markdown_table(section.columns, section.rows) if section.rows else "")
            blocks.append("\n".join(f"- {markdown_text(remark)}" for remark in section.remarks))
        return "\n\n".join(filter(None, blocks))

    def sections(self) -> list[Section]:
        return [self._section(job) for job in self.jobs]

    def _section(self, job: Coverage) -> Section:
        measured = job.having("ok")
        hardware = ", ".join(sorted({result.hardware for result in job.results}))
        names = list(dict.fromkeys(name for result in measured for name in result.case.params))
        values = {name: {result.case.params.get(name, "") for result in measured} for name in names}
        # A parameter with one value goes in the title, which leaves the table narrow.
        fixed = [name for name in names if len(values[name]) == 1 and len(measured) > 1]
        title = job.job.key + (f" on {hardware}" if hardware else "")
        title += "".join(f", {name}={values[name].pop()}" for name in fixed)
        rows = [[_label(result, fixed), *self._cells(result)] for result in measured]
        remarks = [f"set-up {job.setup.status}: {job.setup.reason}"] if job.setup else []
        remarks += _grouped([result for result in job.results if result.reason or result.status != "ok"])
        remarks += [f"missing: {case.name}" for case in job.missing[:_MOST_LISTED]]
        return Section(title, ["case", "time", "change", "memory", "change", "first call"], rows, remarks)

    def _cells(self, result: Result) -> list[str]:
        cells = []
        for name in (LATENCY, PEAK_MEMORY):
            metric, before = result.metric(name), self._before(result, name)
            if not metric:
                cells += ["", ""]
            elif before is None:
                cells += [quantity(metric.value, metric.unit), "new"]
            else:
                wobble = metric.unit == "B" and abs(metric.value - before) < _SMALLEST_MEMORY_CHANGE
                moved = "=" if wobble else change(metric.value / before) if before else "from 0"
                cells += [quantity(metric.value, metric.unit), moved]
        first = result.metric(COMPILE_TIME) or result.metric(WARM_COMPILE_TIME)
        return [*cells, quantity(first.value, "s") if first else ""]

    def _before(self, result: Result, metric: str) -> float | None:
        return self._previous.get((result.case.key, result.hardware, metric))

    def _data(self) -> list[list[Any]]:
        rows = []
        for result in (one for job in self.jobs for one in [*job.results, job.setup] if one):
            case = result.case
            start = [self.run.id, case.suite, case.benchmark, dict(case.params), result.hardware, result.status]
            ends = [[one.name, one.value, one.unit, self._before(result, one.name)] for one in result.metrics]
            rows += [[*start, result.reason, *end] for end in ends or [[LATENCY, None, "s", None]]]
        return rows


def _label(result: Result, fixed: list[str]) -> str:
    """Words speak for themselves; a number needs its name."""
    words = [
        value if isinstance(value, str) and value else f"{name}={value}"
        for name, value in result.case.params.items()
        if name not in fixed
    ]
    return " ".join([result.case.benchmark, *words])


def _grouped(results: list[Result]) -> list[str]:
    """A line for each distinct reason."""
    groups: dict[tuple[str, str], list[str]] = {}
    for result in results:
        status = "note" if result.status == "ok" else result.status
        groups.setdefault((status, (result.reason or "").partition("\n")[0]), []).append(result.case.name)
    lines = [
        f"{status}: {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}: {reason}"
        for (status, reason), names in sorted(groups.items(), key=lambda group: group[0][0] in ("skipped", "note"))
    ]
    return lines[:_MOST_LISTED] + [f"and {len(lines) - _MOST_LISTED} more reasons"] * (len(lines) > _MOST_LISTED)
