"""Evidence from runs that were measured at different times."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import zip_longest

import numpy as np

from nightbench.analysis import gate_noise
from nightbench.analysis.findings import Series
from nightbench.analysis.gate_evidence import Estimate, Outcomes, Question
from nightbench.analysis.history import Floats, History
from nightbench.analysis.noise import median
from nightbench.records import Metric

FROM_HISTORY = "noise from history"
FROM_THE_RUNS = "noise from how the two runs differ"
SAME_SOFTWARE = "both sides are the same software"

# Costs are inverse hyperbolic sines: logarithms that turn linear under a scale. With a scale of 20 floors, a change
# of one floor in a small value weighs as much as 5% of a large one, so that both can share an estimate of noise.
_FLOORS_IN_SCALE = 20
_NEARLY_ZERO = 1e-15
_WIDEST = 100.0  # of a margin, so that it can be turned back into a value


class StoredEvidence:
    """Each metric's `samples` are its values in the side's runs, and `history` holds neither side's runs."""

    def __init__(
        self, baseline: Outcomes, candidate: Outcomes, history: History, since: datetime, setups: Mapping[str, str]
    ) -> None:
        """`since` is the time of the baseline, and `setups` say why suites of the candidate did not start."""
        self._later = np.array([run.timestamp > since for run in history.runs], dtype=bool)
        self.baseline, self.candidate = baseline, candidate
        self._history, self._setups = history, setups
        self._hardware = {case[:3]: case.hardware for case in candidate if case not in baseline}

    def absence(self, case: Series) -> str:
        if elsewhere := self._hardware.get(case[:3]):
            return f"the candidate has it on other hardware: {elsewhere}"
        return self._setups.get(case.suite, "the candidate has no result for it")

    def estimates(self, questions: Sequence[Question]) -> list[Estimate]:
        if not questions:
            return []
        self._rows = {question.series: row for row, question in enumerate(questions)}
        old, new = (_metrics(side, questions) for side in (self.baseline, self.candidate))
        signs = np.array([1.0 if metric.direction == "lower" else -1.0 for metric in old])
        scales = np.array([max(_FLOORS_IN_SCALE * question.rule.floor, _NEARLY_ZERO) for question in questions])
        before, after, past = (
            signs[:, None] * np.arcsinh(values / scales[:, None])
            for values in (_each_run(old), _each_run(new), self._past_values(questions, old))
        )
        old_level, new_level = median(before), median(after)
        self._differences = new_level - old_level
        self._runs = np.array([(len(a.samples), len(b.samples)) for a, b in zip(old, new, strict=True)], dtype=float)
        # The last nights may already have the change that is being judged, and must not pass it off as noise.
        from_old, from_new = past - old_level[:, None], past - new_level[:, None]
        unchanged = abs(from_old) <= abs(from_new)
        past[~np.logical_or.accumulate(unchanged[:, ::-1], axis=1)[:, ::-1] & self._later] = np.nan
        # The sides' own runs are history too, once the change between them is taken out.
        repeats = after - self._differences[:, None]
        repeats[self._runs[:, 1] <= 1] = np.nan
        self._points = np.c_[past, before, repeats]
        geomeans = len({(one.series.suite, one.series.hardware, one.series.metric) for one in questions})
        self._risk = gate_noise.FALSE_FAIL / (len(questions) + geomeans)
        fail, clear, known = self._margins(questions)
        bounds = [
            (scales * np.sinh(signs * (new_level + np.clip(margin, -_WIDEST, _WIDEST)))).tolist()
            for margin in (-fail, clear)
        ]
        estimates = [
            Estimate(
                before=old[row].value,
                after=new[row].value,
                at_best=bounds[0][row] if fail[row] else new[row].value,
                at_worst=bounds[1][row] if clear[row] else new[row].value,
                improved=bool(self._differences[row] < -fail[row]),
                basis=FROM_HISTORY if known[row] else FROM_THE_RUNS,
            )
            for row in range(len(questions))
        ]
        return [self._blameless(one, [series]) for series, one in zip(self._rows, estimates, strict=True)]

    def geomean(self, series: Sequence[Series]) -> Estimate:
        rows = [self._rows[one] for one in series]
        differences = self._differences[rows]
        points = gate_noise.mean_history(self._points[rows])[None]
        margins = gate_noise.from_history(points, np.median(self._runs[rows], axis=0)[None], self._risk)
        fail, clear, basis = margins.fail.item(), margins.clear.item(), FROM_HISTORY
        if math.isnan(fail):
            (fail, clear), basis = map(float, gate_noise.of_mean(differences, self._risk)), FROM_THE_RUNS
        else:
            fail = max(fail, float(self._rough[rows].mean()) / math.sqrt(len(rows)))
        mean = float(differences.mean())
        after, at_best, at_worst = (math.exp(min(cost, _WIDEST)) for cost in (mean, mean - fail, mean + clear))
        estimate = Estimate(
            before=1, after=after, at_best=at_best, at_worst=at_worst, improved=mean < -fail, basis=basis
        )
        return self._blameless(estimate, series)

    def _margins(self, questions: Sequence[Question]) -> tuple[Floats, Floats, list[bool]]:
        """Series of one metric on one kind of hardware share what is known about noise."""
        pools: dict[tuple[str, str], list[int]] = {}
        for series, row in self._rows.items():
            pools.setdefault((series.hardware, series.metric), []).append(row)
        fail, clear, self._rough = np.zeros((3, len(questions)))
        known = np.zeros(len(questions), dtype=bool)
        for rows in pools.values():
            differences, runs = self._differences[rows], self._runs[rows]
            own = gate_noise.from_history(self._points[rows], runs, self._risk)
            is_memory = questions[rows[0]].rule.kind == "memory"
            shared = (gate_noise.of_memory if is_memory else gate_noise.from_differences)(differences, self._risk)
            known[rows] = np.isfinite(own.fail)
            margins = np.where(known[rows], own.fail, shared.fail)
            self._rough[rows] = np.where(gate_noise.is_repeated(runs), 0, gate_noise.roughness(differences, margins))
            fail[rows] = np.maximum(margins, self._rough[rows])
            clear[rows] = np.where(known[rows], own.clear, shared.clear)
        return fail, clear, known.tolist()

    def _past_values(self, questions: Sequence[Question], metrics: Sequence[Metric]) -> Floats:
        history = self._history
        rows = {key: row for row, key in enumerate(zip(history.series, history.units, strict=True))}
        places = [rows.get((one.series, metric.unit), -1) for one, metric in zip(questions, metrics, strict=True)]
        return np.vstack([history.values, np.full((1, len(history.runs)), np.nan)])[places]

    def _blameless(self, estimate: Estimate, series: Sequence[Series]) -> Estimate:
        """One commit with one lock and one benchmark can differ from itself only by chance, however rare."""
        for one in series:
            old, new = self.baseline[one.whole_case], self.candidate[one.whole_case]
            software = [(result.commit, result.environment, result.code_hash) for result in (old, new)]
            if not all(software[0]) or software[0] != software[1]:
                return estimate
        if (estimate.at_best - estimate.before) * (estimate.after - estimate.at_best) < 0:
            return replace(estimate, improved=False)
        return replace(estimate, at_best=estimate.before, improved=False, basis=SAME_SOFTWARE)


def _metrics(side: Outcomes, questions: Sequence[Question]) -> list[Metric]:
    found = (side[question.series.whole_case].metric(question.series.metric) for question in questions)
    return [metric for metric in found if metric]


def _each_run(metrics: Sequence[Metric]) -> Floats:
    return np.array(list(zip_longest(*(metric.samples for metric in metrics), fillvalue=np.nan))).T
