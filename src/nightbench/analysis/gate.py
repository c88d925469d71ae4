"""Holds the evidence against the policy. The baseline says what is required, so silence gains nothing."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

from nightbench.analysis.findings import Series
from nightbench.analysis.gate_evidence import Estimate, Evidence, Question
from nightbench.analysis.gate_verdict import FAILING, UNSETTLED, Answer, Check, State, SuiteCoverage, WaiverUse
from nightbench.analysis.policy import GEOMEAN, Policy, Rule, Subject
from nightbench.config.gate import Waiver
from nightbench.records import BROKEN, LATENCY, Better, Result

_SMALLEST_GAIN = 0.02  # anything less is not worth a line among the improvements
_ROUNDING = 1e-9  # so that a change of exactly the limit is within it


def answer(checks: Iterable[Check]) -> Answer:
    states = {check.state for check in checks}
    return "fail" if states & set(FAILING) else "inconclusive" if states & set(UNSETTLED) else "pass"


def hold(estimate: Estimate, better: Better, limit: float, floor: float = 0.0) -> State:
    """Whether the estimate is surely past the limit, surely within it, or neither."""
    sign = 1 if better == "lower" else -1
    share = limit if better == "lower" else limit / (1 + limit)  # a rate that halves is 100% slower
    room = max(abs(estimate.before) * (share + _ROUNDING), floor)
    if sign * (estimate.at_best - estimate.before) > room:
        return "worse"
    if not sign * (estimate.at_worst - estimate.before) <= room:
        return "undecided"
    gain = sign * (estimate.before - estimate.after)
    return "better" if estimate.improved and gain > max(abs(estimate.before) * _SMALLEST_GAIN, floor) else "within"


@dataclass(frozen=True)
class _Member:
    """A case's part in its suite's geomean."""

    question: Question
    subject: Subject
    estimate: Estimate
    better: Better
    excused: bool

    def harm(self, value: float) -> float:
        logarithm = math.log(value / self.estimate.before) if value > 0 else -math.inf
        return logarithm if self.better == "lower" else -logarithm


class Gate:
    """Gathers the checks of one verdict."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.checks: list[Check] = []
        self.optional: list[Check] = []  # unsettled, but not required
        self.coverage: list[SuiteCoverage] = []
        self._compared: set[Subject] = set()
        self._waivers: Counter[tuple[Waiver, State]] = Counter()

    def examine(self, evidence: Evidence) -> None:
        questions: list[Question] = []
        counts: dict[tuple[str, str], Counter[str]] = {}
        for case in sorted(evidence.baseline.keys() | evidence.candidate.keys()):
            count = counts.setdefault((case.suite, case.hardware), Counter())
            old, new = evidence.baseline.get(case), evidence.candidate.get(case)
            if not old or old.status != "ok":
                count["new"] += bool(new and new.status == "ok")
                count["never_worked"] += bool(new and new.status in BROKEN)
            elif not self.policy.ignores(Subject.of(old)):
                lacking = len(self.checks)
                questions += self._match(case, old, new, evidence)
                if self.policy.requires(Subject.of(old)):
                    count.update(required=1, measured=len(self.checks) == lacking)
        geomeans = {}
        for (suite, hardware, metric), members in self._judge(questions, evidence).items():
            ratio = self._judge_geomean(members, evidence)
            if metric == LATENCY or (suite, hardware) not in geomeans:
                geomeans[suite, hardware] = ratio
        for (suite, hardware), count in counts.items():
            numbers = {name: count[name] for name in ("required", "measured", "new", "never_worked")}
            geomean = geomeans.get((suite, hardware))
            self.coverage.append(SuiteCoverage(suite=suite, hardware=hardware, geomean=geomean, **numbers))

    def lacks_suite(self, suite: str, worker: str, reason: str) -> None:
        subject = Subject(suite, (worker,))
        self._excusable(Check(state="missing", scope="suite", suite=suite, hardware=worker, reason=reason), subject)
        if worker or all(one.suite != suite for one in self.coverage):
            self.coverage.append(SuiteCoverage(suite=suite, hardware=worker, required=0, measured=0))

    def close(self) -> None:
        """Add what the policy requires by name, once all evidence has been examined."""
        settings = self.policy.settings
        reason = "the policy requires it, and none of its cases was measured on both sides"
        for suite in settings.required_suites:
            if not any(subject.suite == suite for subject in self._compared):
                self._excuse(Check(state="missing", scope="suite", suite=suite, reason=reason), Subject(suite, ()))
        for name in settings.required_hardware:
            if not any(subject.is_on(name) for subject in self._compared):
                check = Check(state="missing", scope="hardware", hardware=name, reason=reason)
                self._excuse(check, Subject("", (name,)))
        if not self._compared and answer(self.checks) == "pass":
            self.checks.append(Check(state="missing", scope="release", reason="no case was measured on both sides"))

    def waivers(self) -> list[WaiverUse]:
        uses = []
        for waiver in self.policy.settings.waivers:
            used = self._waivers[waiver, "waived"]
            state: Literal["used", "unused", "exceeded", "expired"] = "used" if used else "unused"
            if waiver.expires < self.policy.today:
                state = "expired"
            elif self._waivers[waiver, "worse"]:
                state = "exceeded"
            bound = waiver.bound if isinstance(waiver.bound, str) else f"{100 * waiver.bound:g}%"
            given = {name: getattr(waiver, name) for name in ("covers", "reason", "owner", "expires")}
            uses.append(WaiverUse(**given, bound=bound, state=state, checks=used))
        return uses

    def _match(self, case: Series, old: Result, new: Result | None, evidence: Evidence) -> list[Question]:
        """What can be asked about a case that the baseline measured. What cannot becomes a check at once."""
        if not new or new.status != "ok":
            reason = ": ".join(filter(None, [new.status, new.reason])) if new else evidence.absence(case)
            state: State = "broken" if new and new.status in BROKEN else "missing"
            self._excusable(_check(old, state=state, reason=reason.strip()), Subject.of(old))
            return []
        questions = []
        for name, rule in self.policy.rules(old).items():
            first, second = old.metric(name), new.metric(name)
            if first and second and first.unit == second.unit:
                questions.append(Question(case._replace(metric=name), rule))
            else:
                reason = f"its unit has changed to '{second.unit}'" if second else "the candidate has no such value"
                self._excusable(_check(old, state="missing", metric=name, reason=reason), Subject.of(old, name))
        if questions:
            self._compared.add(Subject.of(new)._replace(case=None))
        return questions

    def _judge(self, questions: Sequence[Question], evidence: Evidence) -> dict[tuple[str, str, str], list[_Member]]:
        groups: dict[tuple[str, str, str], list[_Member]] = {}
        for question, estimate in zip(questions, evidence.estimates(questions), strict=True):
            series, old = question.series, evidence.baseline[question.series.whole_case]
            metric, subject = old.metric(series.metric), Subject.of(old, series.metric)
            assert metric
            blank = _check(old, state="within", metric=metric.name, unit=metric.unit)
            excused = self._add_measured(blank, subject, estimate, metric.direction, question.rule)
            if question.rule.kind == "time" and estimate.before > 0 and estimate.after > 0:
                member = _Member(question, subject, estimate, metric.direction, excused)
                groups.setdefault((series.suite, series.hardware, series.metric), []).append(member)
        return groups

    def _judge_geomean(self, everyone: Sequence[_Member], evidence: Evidence) -> float:
        """Check the geomean of the cases that have no excuse, and return that of them all."""
        first = everyone[0]
        subject = first.subject._replace(case=None)
        limit = self.policy.geomean_limit(subject)
        members = [member for member in everyone if not member.excused]
        if len(members) > (implied := limit is None):
            if limit is None:
                limit = math.expm1(fmean(math.log1p(member.question.rule.limit) for member in members))
            estimate = evidence.geomean([member.question.series for member in members])
            # It is no worse than the worst that its cases can be.
            worst = math.exp(min(sum(member.harm(member.estimate.at_worst) for member in members) / len(members), 99))
            estimate = replace(estimate, at_worst=min(estimate.at_worst, worst))
            series = first.question.series
            blank = Check(
                state="within", scope="geomean", suite=series.suite, hardware=series.hardware, metric=series.metric
            )
            # A limit that only follows from the cases' own leaves the geomean undecided only where one of them blocks.
            if not implied or hold(estimate, "lower", limit) != "undecided":
                self._add_measured(blank, subject._replace(metric=GEOMEAN), estimate, "lower", Rule("time", limit))
        return math.exp(fmean(member.harm(member.estimate.after) for member in everyone))

    def _add_measured(self, blank: Check, subject: Subject, estimate: Estimate, better: Better, rule: Rule) -> bool:
        """Return whether the policy has an excuse for its not being within the limit."""
        limit, excused = rule.limit, False
        state = hold(estimate, better, limit, rule.floor)
        if state in ("worse", "undecided") and (waiver := self.policy.waiver(subject)):
            limit, excused = max(limit, float(waiver.bound)), True
            state = hold(estimate, better, limit, rule.floor)
            state = state if state in ("worse", "undecided") else "waived"
            self._waivers[waiver, state] += 1
        low, high = sorted([estimate.at_best, estimate.at_worst])
        ratios = {"ratio": estimate.after, "low": low, "high": high}
        numbers: dict[str, Any] = {name: _ratio(value, estimate.before) for name, value in ratios.items()}
        if blank.scope == "case":
            numbers |= {"before": estimate.before, "after": estimate.after}
        optional = state == "undecided" and not self.policy.requires(subject)
        check = replace(blank, state=state, better=better, limit=limit, reason=estimate.basis, **numbers)
        (self.optional if optional else self.checks).append(check)
        return excused or optional

    def _excusable(self, check: Check, subject: Subject) -> None:
        if check.state == "broken" or self.policy.requires(subject):
            self._excuse(check, subject)
        else:
            self.optional.append(check)

    def _excuse(self, check: Check, subject: Subject) -> None:
        if waiver := self.policy.waiver(subject, "broken" if check.state == "broken" else "missing"):
            self._waivers[waiver, "waived"] += 1
            check = replace(check, state="waived")
        self.checks.append(check)


def _check(result: Result, **fields: Any) -> Check:
    case = result.case
    return Check(suite=case.suite, benchmark=case.benchmark, params=case.params, hardware=result.hardware, **fields)


def _ratio(value: float, before: float) -> float | None:
    return value / before if before > 0 and 0 <= value < 1e6 * before else None
