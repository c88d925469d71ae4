"""Lays out one suite's results: a row for each case, or one parameter's values side by side."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from nightbench.records import (
    COMPILE_TIME,
    LATENCY,
    PEAK_MEMORY,
    PEAK_RESERVED_MEMORY,
    WARM_COMPILE_TIME,
    Case,
    Metric,
    Result,
)
from nightbench.report.text import change, quantity

Previous = Callable[[Result, str], float | None]

_HEADINGS = {LATENCY: "time", PEAK_MEMORY: "memory", COMPILE_TIME: "first call", WARM_COMPILE_TIME: "first call"}
_USUAL = ["time", "memory", "first call"]
_LEADING = ["model", "mode", "weights"]
_SMALLEST_MEMORY_CHANGE = 1 << 20  # resident memory wobbles by this much


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[str]]


class Layout:
    """What all the measured cases share is said once, in `shared`, and the tables name only what differs."""

    def __init__(self, results: Sequence[Result], previous: Previous, side_by_side: str | None) -> None:
        self._results = results
        self._measured = [result for result in results if result.status == "ok"]
        self._previous = previous
        self._axis = side_by_side
        cases = [result.case for result in self._measured]
        names = sorted({name for case in cases for name in case.params}, key=_place)
        values = {name: {case.params[name] for case in cases if name in case.params} for name in names}
        self._fixed = {name: values[name].pop() for name in names if len(values[name]) == 1 and len(cases) > 1}
        self._one_benchmark = len({result.case.benchmark for result in results}) == 1

    @property
    def shared(self) -> list[str]:
        return [f"{name}={value}" for name, value in self._fixed.items() if value not in ("", None)]

    def tables(self) -> list[Table]:
        groups = self._groups()
        placed = {result.case for group in groups.values() for result in group.values()}
        alone = [result for result in self._measured if result.case not in placed]
        tables = [self._side_by_side(groups), self._one_by_one(alone), self._own_metrics(alone)]
        return [table for table in tables if table.rows]

    def _groups(self) -> dict[Case, dict[str, Result]]:
        """The results that differ in the side-by-side parameter alone, wherever two of them were measured."""
        groups: dict[Case, dict[str, Result]] = {}
        for result in self._results:
            params = dict(result.case.params)
            if self._axis in params:
                column = str(params.pop(self._axis))
                groups.setdefault(Case(result.case.suite, result.case.benchmark, params), {})[column] = result
        # A baseline may lack the others' parameters, as high precision has no recipe. It joins each row that it fits.
        for names in {frozenset(row.params) for row in groups}:
            for row, group in groups.items():
                if names < set(row.params):
                    baseline = Case(row.suite, row.benchmark, {name: row.params[name] for name in names})
                    group |= groups.get(baseline, {}) | group
        return {row: group for row, group in groups.items() if sum(one.status == "ok" for one in group.values()) > 1}

    def _side_by_side(self, groups: dict[Case, dict[str, Result]]) -> Table:
        used = {column for group in groups.values() for column in group}
        declared = (str(result.case.params.get(self._axis or "")) for result in self._results)
        columns = [column for column in dict.fromkeys(declared) if column in used]
        rows = []
        for row, group in groups.items():
            results = [group.get(column) for column in columns]
            shown = [_shown(result) if result else {} for result in results]
            for index, heading in enumerate(_headings(shown)):
                first = next(metrics[heading] for metrics in shown if heading in metrics)
                cells = [
                    self._beside(result, metrics.get(heading), first) if result else ""
                    for result, metrics in zip(results, shown, strict=True)
                ]
                statuses = [result.status if result and not index else "" for result in results]
                label = "" if index else self.label(row)
                rows.append([label, heading, *(cell or status for cell, status in zip(cells, statuses, strict=True))])
        return Table(["case", "metric", *columns], rows)

    def _beside(self, result: Result, metric: Metric | None, first: Metric) -> str:
        """A time or a memory also gets its ratio to the row's first, and its change since the run before."""
        if not metric:
            return ""
        words = [_value(metric)]
        if metric.name in (LATENCY, PEAK_MEMORY):
            if metric is not first and first.value:
                words.append(f"({quantity(metric.value / first.value, '')}×)")
            if (moved := self._change(result, metric)) not in ("new", "="):
                words.append(moved)
        return " ".join(words)

    def _one_by_one(self, results: list[Result]) -> Table:
        rows = []
        for result in results:
            shown, cells = _shown(result), [self.label(result.case)]
            for heading in _USUAL:
                metric = shown.get(heading)
                cells.append(_value(metric))
                if heading != "first call":
                    cells.append(self._change(result, metric) if metric else "")
            rows.append(cells)
        return Table(["case", "time", "change", "memory", "change", "first call"], rows)

    def _own_metrics(self, results: list[Result]) -> Table:
        shown = {result.case: _shown(result) for result in results}
        headings = [heading for heading in _headings(shown.values()) if heading not in _USUAL]
        rows = [[self.label(case), *(_value(own.get(name)) for name in headings)] for case, own in shown.items()]
        return Table(["case", *headings], [row for row in rows if any(row[1:])])

    def _change(self, result: Result, metric: Metric) -> str:
        before = self._previous(result, metric.name)
        if before is None:
            return "new"
        if metric.unit == "B" and abs(metric.value - before) < _SMALLEST_MEMORY_CHANGE:
            return "="
        return change(metric.value / before) if before else "from 0"

    def label(self, case: Case) -> str:
        """Words speak for themselves; a number needs its name."""
        words = [
            value if isinstance(value, str) else f"{name}={value}"
            for name, value in sorted(case.params.items(), key=lambda item: _place(item[0]))
            if (name, value) not in self._fixed.items() and value not in ("", None)
        ]
        has_subject = words and self._one_benchmark and "model" in case.params
        return " ".join(words if has_subject else [case.benchmark, *words])


def _place(name: str) -> tuple[int, str]:
    return _LEADING.index(name) if name in _LEADING else len(_LEADING), name


def _shown(result: Result) -> dict[str, Metric]:
    """By heading. Reserved memory, and rates that only restate the time, are left to the other formats."""
    return {
        _HEADINGS.get(metric.name, metric.name.replace("_", " ")): metric
        for metric in result.metrics
        if metric.name != PEAK_RESERVED_MEMORY and not (metric.name.endswith("_per_second") and result.metric(LATENCY))
    }


def _headings(shown: Iterable[dict[str, Metric]]) -> list[str]:
    found = dict.fromkeys(heading for metrics in shown for heading in metrics)
    return [heading for heading in dict.fromkeys([*_USUAL, *found]) if heading in found]


def _value(metric: Metric | None) -> str:
    return quantity(metric.value, "" if metric.unit == "count" else metric.unit) if metric else ""
