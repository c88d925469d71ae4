"""What Slack has not been told yet, worked out from the store alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Generic, NamedTuple, TypeVar

from nightbench.analysis.findings import Finding
from nightbench.analysis.gate_verdict import Verdict
from nightbench.config.slack import SlackConfig
from nightbench.paths import digest
from nightbench.records import now
from nightbench.runner.coverage import Coverage, coverage
from nightbench.runner.troubles import Trouble, recent_troubles
from nightbench.store import Store
from nightbench.store.findings import read_findings
from nightbench.store.messages import Ledger, Place, last_judged_night, newest_night, read_ledger
from nightbench.store.releases import read_verdicts

# Open findings are news at any age. The rest is history if it came well before Slack was turned on, or long ago.
_BEFORE_FIRST_TRY = timedelta(days=1)
_OLDEST = timedelta(days=14)
_MOST_RELEASES = 3
# A try that got no answer is repeated only once the flow that made it cannot be at its own retries any more.
_DOUBT = timedelta(hours=12)

T = TypeVar("T")


@dataclass(frozen=True)
class Item(Generic[T]):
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

    def pending(subject: T, *keys: str, thread: Place | None = None) -> list[Item[T]]:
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
    for trouble in reversed(recent_troubles(store, since)):
        news.troubles += pending(trouble, f"trouble:{trouble.id}")
    for verdict in verdicts[-_MOST_RELEASES:]:
        news.releases += pending(verdict, f"release:{verdict.run_id}:{verdict.verdict}") if verdict.at >= since else []
    if settings.digest != "never" and night and night[1] >= since:
        run_id, began = night
        for item in pending(run_id, f"digest:{run_id if settings.digest == 'daily' else began.strftime('%G-W%V')}"):
            still_open = [finding for finding in findings if finding.state == "open"]
            news.digest = Item(Digest(began, coverage(store.read_run(run_id)), still_open), item.keys)
    return news


def _is_news(finding: Finding, since: datetime, settings: SlackConfig) -> bool:
    if finding.harmful:
        return finding.state == "open"
    wanted = settings.improvements or finding.kind != "improvement"
    return wanted and finding.raised_at >= since and finding.state == "accepted" and not finding.decisions


def _cause_keys(finding: Finding) -> list[str]:
    """A bisection that is run again is news only if it blames something else."""
    blamed = sorted(f"{one.commit} {one.package} {one.new}" for one in finding.cause.culprits)
    return [f"cause:{finding.id}:{digest(*blamed)[:8]}"] if blamed or finding.cause.remark else []
