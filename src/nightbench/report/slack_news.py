"""What Slack has not been told yet, worked out from the store alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from nightbench.analysis.findings import Change, Finding, Series
from nightbench.analysis.gate_verdict import Verdict
from nightbench.config.slack import SlackConfig
from nightbench.paths import digest
from nightbench.records import now
from nightbench.runner.coverage import Coverage, coverage
from nightbench.runner.runs import Job
from nightbench.runner.troubles import Trouble, recent_troubles
from nightbench.store import Store
from nightbench.store.findings import read_findings
from nightbench.store.messages import (
    BrokenCase,
    Ledger,
    Place,
    broken_cases,
    last_judged_night,
    newest_night,
    read_ledger,
)
from nightbench.store.releases import read_verdicts

# Open findings are news at any age. The rest is history if it came well before Slack was turned on, or long ago.
_BEFORE_FIRST_TRY = timedelta(days=1)
_OLDEST = timedelta(days=14)
_MOST_RELEASES = 3
# A try that got no answer is repeated only once the flow that made it cannot be at its own retries any more.
_DOUBT = timedelta(hours=12)
_JUDGING = timedelta(hours=6)  # the longest wait for a run's findings, which are confirmed first


@dataclass(frozen=True)
class Item[T]:
    """A piece of news, and the names under which the store remembers that it was told."""

    subject: T
    keys: Sequence[str]
    thread: Place | None = None
    repeated: bool = False  # an earlier try may have arrived


class Digest(NamedTuple):
    began: datetime
    jobs: Sequence[Coverage]
    open_findings: Sequence[Finding]


@dataclass
class News:
    ledger: Ledger
    findings: list[Item[Finding]] = field(default_factory=list)  # the most serious first, as in the next two
    causes: list[Item[Finding]] = field(default_factory=list)
    recoveries: list[Item[Finding]] = field(default_factory=list)
    troubles: list[Item[Trouble]] = field(default_factory=list)
    releases: list[Item[Verdict]] = field(default_factory=list)
    digest: Item[Digest] | None = None


def gather(store: Store, settings: SlackConfig, *, insist: bool = False) -> News:
    """With `insist`, also what was only just tried and got no answer."""
    with store.connect() as connection:
        ledger, findings, verdicts = read_ledger(connection), read_findings(connection), read_verdicts(connection)
        night, latest = last_judged_night(connection), newest_night(connection)
    since = max((ledger.first_try or now()) - _BEFORE_FIRST_TRY, now() - _OLDEST)
    settled = max(now() - _DOUBT, latest or since)
    held = {key for key, tried in ledger.unanswered.items() if tried > settled and not insist}

    def pending[T](subject: T, *keys: str, thread: Place | None = None) -> list[Item[T]]:
        told = keys[0] in ledger.sent or keys[0] in held
        return [] if told else [Item(subject, keys, thread, keys[0] in ledger.unanswered)]

    news = News(ledger)
    findings.sort(key=lambda finding: finding.rank)
    for finding in findings:
        key, causes = f"finding:{finding.id}", _cause_keys(finding)
        if key not in ledger.sent and _is_news(finding, since, settings):
            news.findings += pending(finding, key, *causes)
        elif finding.harmful and (key in ledger.sent or key in ledger.unanswered):
            if finding.state == "recovered":
                news.recoveries += pending(finding, f"recovery:{finding.id}", thread=ledger.sent.get(key))
            elif causes:
                news.causes += pending(finding, *causes, thread=ledger.sent.get(key))
    unsent = [one for one in reversed(recent_troubles(store, since)) if f"trouble:{one.id}" not in ledger.sent]
    for trouble in _beyond_findings(store, unsent, findings):
        news.troubles += pending(trouble, f"trouble:{trouble.id}")
    for verdict in verdicts[-_MOST_RELEASES:]:
        news.releases += pending(verdict, f"release:{verdict.run_id}:{verdict.verdict}") if verdict.at >= since else []
    if settings.digest != "never" and night and night[1] >= since:
        run_id, began = night
        for item in pending(run_id, f"digest:{run_id if settings.digest == 'daily' else began.strftime('%G-W%V')}"):
            still_open = [finding for finding in findings if finding.state == "open"]
            news.digest = Item(Digest(began, coverage(store.read_run(run_id)), still_open), item.keys)
    return news


def _beyond_findings(store: Store, troubles: list[Trouble], findings: list[Finding]) -> list[Trouble]:
    """Without those that say "many cases broke" of cases that all have a finding, or may be about to get one."""
    if not (runs := [one.run_id for one in troubles if one.kind == "broken" and one.run_id]):
        return troubles
    with store.connect() as connection:
        broken = broken_cases(connection, runs)
    changes: dict[tuple[str | None, Series], list[Change]] = {}
    for finding in findings:
        for change in finding.changes if finding.kind in ("broken", "incorrect") else ():
            changes.setdefault((finding.branch, change.series), []).append(change)

    def has_finding(case: BrokenCase) -> bool:
        return any(
            change.changed_at <= case.at and not (change.recovered_at and change.recovered_at <= case.at)
            for change in changes.get((case.branch, case.series), ())
        )

    def is_covered(trouble: Trouble) -> bool:
        cases = [
            one
            for one in broken
            if (one.run_id, Job(one.series.suite, one.worker).key) == (trouble.run_id, trouble.job)
        ]
        may_wait = now() - trouble.at < _JUDGING
        return bool(cases) and all(has_finding(case) or (may_wait and not case.judged) for case in cases)

    return [trouble for trouble in troubles if trouble.kind != "broken" or not is_covered(trouble)]


def _is_news(finding: Finding, since: datetime, settings: SlackConfig) -> bool:
    if finding.harmful:
        return finding.state == "open"
    wanted = settings.improvements or finding.kind != "improvement"
    return wanted and finding.raised_at >= since and finding.state == "accepted" and not finding.decisions


def _cause_keys(finding: Finding) -> list[str]:
    """A bisection that is run again is news only if it blames something else."""
    blamed = sorted(f"{one.commit} {one.package} {one.new}" for one in finding.cause.culprits)
    return [f"cause:{finding.id}:{digest(*blamed)[:8]}"] if blamed or finding.cause.remark else []
