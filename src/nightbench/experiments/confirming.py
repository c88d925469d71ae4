"""Measures a night's suspects again: the last good environment against tonight's, on the same worker.

The flow stores the suspects, a worker stores the outcomes, and the flow reads them back.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import median

from nightbench.analysis.comparison import LOOKS, Comparison, Margins
from nightbench.analysis.findings import Outcome, Series, Suspect
from nightbench.config.loading import Config
from nightbench.errors import InputError
from nightbench.experiments.comparing import Experiment, Question, has_verdict, needs_cold_cache
from nightbench.experiments.pairs import Pairs, open_pairs
from nightbench.records import BROKEN, LATENCY, Case, Note, Result
from nightbench.report.progress import PrintedProgress
from nightbench.report.text import counted
from nightbench.runner.environments import Environments
from nightbench.runner.lockfile import Lock
from nightbench.runner.processes import Failure
from nightbench.runner.runs import Job, stored_lock
from nightbench.store import RunRecords, Store

_CASES_AT_A_TIME = 8  # when the budget ends, the important ones then have verdicts, rather than none
_PLAINLY_THE_CODE = 0.05  # a change of this size deserves its finding, whatever the machine did as well
_REPEATS = 3  # lone processes that say which level a version is at
_LUCKY_SHARE = 0.02  # of the samples; a machine that still reaches its old level this often is only moody
_SMALL_PART = 0.2  # of a suspect's size; a busy machine may never show the versions to be closer than that


@dataclass(frozen=True)
class Doubt:
    """What a worker needs to know of a suspect. A case that broke has no values."""

    series: Series
    good_run: str
    before: float | None
    after: float | None
    lasting: bool = True  # whether history alone shows the change

    @property
    def size(self) -> float:
        return abs(math.log(self.after / self.before)) if self.before and self.after else math.inf

    def is_at_new_level(self, value: float) -> bool:
        assert self.before is not None
        assert self.after is not None
        if min(value, self.before, self.after) > 0:
            return abs(math.log(value / self.after)) < abs(math.log(value / self.before))
        return abs(value - self.after) < abs(value - self.before)


def job_of(records: RunRecords, series: Series) -> Job | None:
    """The job that measured the series in this run."""
    return _jobs(records).get(series.whole_case)


def store_suspects(store: Store, run_id: str, suspects: Sequence[Suspect]) -> list[Job]:
    """Leave each job's suspects for its worker, and return those jobs."""
    records = store.read_run(run_id)
    jobs = _jobs(records)
    doubts: dict[Job, list[Doubt]] = {}
    for suspect in suspects:
        if suspect.kind != "vanished" and (job := jobs.get(suspect.series.whole_case)):
            doubt = Doubt(suspect.series, suspect.good_run, suspect.before, suspect.after, suspect.certain)
            doubts.setdefault(job, []).append(doubt)
    store.add(records.run, *(Note("suspects", job.key, list(map(asdict, found))) for job, found in doubts.items()))
    return list(doubts)


def stored_outcomes(store: Store, run_id: str, suspects: Sequence[Suspect]) -> dict[Suspect, Outcome | None]:
    known = _outcomes(store.read_run(run_id))
    return {suspect: known.get((suspect.series, suspect.good_run)) for suspect in suspects}


def confirm_job(config: Config, store: Store, run_id: str, job: Job, seconds: float) -> None:
    """Settle as many of the job's suspects as the time allows, the most important first."""
    records = store.read_run(run_id)
    environment = config.suites[job.suite].environment
    tonight, known = stored_lock(records, environment), _outcomes(records)
    by_baseline: dict[str, list[Doubt]] = {}
    baselines: dict[str, Lock | None] = {}
    for body in records.note("suspects", job.key) or ():
        doubt = Doubt(**body | {"series": Series(*body["series"])})
        if doubt.good_run not in baselines:
            baselines[doubt.good_run] = rebuildable_lock(store, doubt.good_run, environment)
        if (doubt.series, doubt.good_run) not in known:
            good = baselines[doubt.good_run]
            by_baseline.setdefault(good.id if good else "", []).append(doubt)
    experiment = Experiment(
        store=store,
        run=records.run,
        purpose="confirmation",
        deadline=time.monotonic() + seconds,
        worker=job.worker,
        progress=PrintedProgress(),
    )
    for doubts in by_baseline.values():
        if not tonight or experiment.out_of_time:
            return
        experiment.progress.say(f"Measuring {counted(len(doubts), 'suspect')} of '{job.suite}' again")
        try:
            if good := baselines[doubts[0].good_run]:
                Environments(config).keep(good, f"last good of {job.suite}")
            for doubt, outcome in _settle(config, job.suite, experiment, good, tonight, doubts):
                body = {"series": doubt.series, "good_run": doubt.good_run, **asdict(outcome)}
                store.add(records.run, Note("outcome", job.key, body))
        except Failure as failure:
            experiment.progress.say(f"They cannot be measured again: {failure.reason}")


def rebuildable_lock(store: Store, run_id: str, environment: str) -> Lock | None:
    """An imported run has no lock, and an interpreter that the user supplied has moved on since."""
    try:
        lock = stored_lock(store.read_run(run_id), environment)
    except InputError:
        return None
    return lock if lock and not lock.interpreter else None


def _settle(
    config: Config, suite: str, experiment: Experiment, good: Lock | None, tonight: Lock, doubts: list[Doubt]
) -> Iterator[tuple[Doubt, Outcome]]:
    compares = good is not None and good.id != tonight.id
    old = good or tonight
    with open_pairs(config, suite, old, tonight) as pairs:
        by_case: dict[Case, list[Doubt]] = {}
        for doubt in doubts:
            by_case.setdefault(doubt.series.case, []).append(doubt)
        listed = set(pairs.select("full", None))
        cases = [case for case in by_case if case in listed]
        for start in range(0, len(cases), _CASES_AT_A_TIME):
            batch = cases[start : start + _CASES_AT_A_TIME]
            questions = [_question(config, case, by_case[case]) for case in batch]
            found = experiment.compare(pairs, old, tonight, questions, tests=len(doubts)) if compares else []
            compared = {(one.case, one.metric): one for one in found}
            for case in batch:
                levels = _Levels(experiment, pairs, case, old)
                for doubt in by_case[case]:
                    if compares:
                        one = compared.get((case, doubt.series.metric or LATENCY))
                        outcome = _from_comparison(doubt, one, levels) if one else None
                    else:
                        outcome = levels.outcome(doubt)
                    # Without the old version, nothing tells a change of machine from a change of code.
                    if outcome and (good or outcome.verdict == "refuted"):
                        yield doubt, outcome


def _question(config: Config, case: Case, doubts: list[Doubt]) -> Question:
    settings = config.compare
    # To clear a small suspect, the two must be shown closer than it is.
    same_within = min(settings.same_within, max(settings.min_change, min(doubt.size for doubt in doubts) * 0.75))
    by_metric = {doubt.series.metric or LATENCY: doubt for doubt in doubts}
    metrics = set(by_metric)
    only_broke = not any(doubt.series.metric for doubt in doubts)
    question = Question(
        case,
        metrics,
        Margins(settings.min_change, same_within),
        cold=needs_cold_cache(config.suites[case.suite], metrics),
    )
    if only_broke:
        return replace(question, settled=lambda one: one.pairs > 0)
    return replace(question, settled=lambda one: has_verdict(one) or _clears(one, by_metric.get(one.metric)))


def _clears(one: Comparison, doubt: Doubt | None) -> bool:
    """Whether the versions are too close to explain the suspect, though noise keeps them from being the same."""
    if not (doubt and one.low and one.high and one.pairs >= LOOKS[2] and one.low < 1 < one.high):
        return False
    return max(-math.log(one.low), math.log(one.high)) < _SMALL_PART * doubt.size < math.inf


def _from_comparison(doubt: Doubt, one: Comparison, levels: _Levels) -> Outcome | None:
    if doubt.before is None or doubt.after is None:
        if one.b_status in BROKEN:
            return Outcome("machine" if one.a_status in BROKEN else "confirmed") if one.a_status != "skipped" else None
        return Outcome("refuted") if one.b_status == "ok" and not one.reason else None
    if (one.verdict == "unknown" and not _clears(one, doubt)) or one.a is None or one.b is None:
        return None
    if one.ratio is None:  # a change from or to zero
        return Outcome("confirmed") if (one.b > one.a) == (doubt.after > doubt.before) else None
    agrees = one.verdict in ("worse", "better") and (one.ratio > 1) == (doubt.after > doubt.before)
    if agrees and abs(math.log(one.ratio)) > min(doubt.size / 2, _PLAINLY_THE_CODE):
        return Outcome("confirmed", one.ratio, one.low, one.high)
    # Taking turns slows both sides a little, so only lone processes can show that the old version is now slow.
    outcome = levels.outcome(doubt, one.a_samples) if doubt.is_at_new_level(one.a) else Outcome("refuted")
    if agrees and outcome == Outcome("refuted"):
        outcome = Outcome("confirmed")
    return outcome and replace(outcome, ratio=one.ratio, low=one.low, high=one.high)


class _Levels:
    """Side A, measured alone as a nightly would, once something asks."""

    def __init__(self, experiment: Experiment, pairs: Pairs, case: Case, lock: Lock) -> None:
        self._experiment, self._pairs, self._case, self._lock = experiment, pairs, case, lock
        self._results: list[Result] = []

    def outcome(self, doubt: Doubt, paired: Sequence[float] = ()) -> Outcome | None:
        """`paired` are A's samples in the comparison, if there was one."""
        while len(self._results) < _REPEATS and not self._experiment.out_of_time:
            alone = replace(self._pairs.alone(self._case, "A"), process=len(self._results))
            self._results += self._experiment.keep([alone], {"A": self._lock})
        if len(self._results) < _REPEATS:
            return None
        if doubt.before is None or doubt.after is None:
            statuses = {result.status in BROKEN for result in self._results}
            return None if len(statuses) > 1 else Outcome("machine" if statuses.pop() else "refuted")
        metrics = [metric for result in self._results if (metric := result.metric(doubt.series.metric))]
        if len(metrics) < _REPEATS:
            return None
        levels = [median(metric.value for metric in metrics)]
        if not doubt.lasting:
            samples = [*paired, *(sample for metric in metrics for sample in metric.samples or [metric.value])]
            samples.sort(reverse=doubt.after < doubt.before)
            levels.append(samples[int(_LUCKY_SHARE * len(samples))])
        return Outcome("machine" if all(map(doubt.is_at_new_level, levels)) else "refuted")


def _jobs(records: RunRecords) -> dict[Series, Job]:
    return {Series(*one.case.key, one.hardware, ""): Job(one.case.suite, one.worker) for one in records.tracked()}


def _outcomes(records: RunRecords) -> dict[tuple[Series, str], Outcome]:
    return {
        (Series(*body["series"]), body["good_run"]): Outcome(body["verdict"], body["ratio"], body["low"], body["high"])
        for body in (note.body for note in records.notes if note.kind == "outcome")
    }
