"""News as messages: one for each channel that has any, however much there is."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from nightbench.analysis.findings import KINDS, Finding, Kind
from nightbench.analysis.gate_verdict import Verdict
from nightbench.config.loading import Config
from nightbench.records import BROKEN
from nightbench.report.findings import KIND_NAMES, cause_lines, movement, remedy_line, series_name, summary
from nightbench.report.site_links import commit_url, page_url
from nightbench.report.site_words import certainty, trouble_name
from nightbench.report.slack_blocks import MOST_CHARACTERS, Bold, Code, Line, Link, Message, Owner, Paragraph, fitting
from nightbench.report.slack_news import Digest, Item, News
from nightbench.report.text import counted
from nightbench.runner.troubles import Trouble
from nightbench.store.messages import Place

_MOST_SHOWN = 8  # more would not be read
_MOST_THREADS = 10  # follow-ups for further threads go in the night's message
_MOST_OWNERS = 20
_ROOM = MOST_CHARACTERS - 4000  # the rest is for the header, the owners and the link
_NOUNS: dict[Kind, tuple[str, str]] = {
    "incorrect": ("incorrect result", "incorrect results"),
    "broken": ("new failure", "new failures"),
    "regression": ("regression", "regressions"),
    "drift": ("slow drift", "slow drifts"),
    "vanished": ("disappearance", "disappearances"),
    "machine": ("machine change", "machine changes"),
    "edited": ("benchmark edit", "benchmark edits"),
    "improvement": ("improvement", "improvements"),
}
_REPEATED = "Slack did not acknowledge an earlier try, so you may have seen some of this already."


@dataclass(frozen=True)
class Composer:
    config: Config
    route: Callable[[str | None], str | None]  # from a channel's name to where its messages go
    has_bot: bool  # which threads and pictures need

    def messages(self, news: News) -> list[Message]:
        """The most urgent first."""
        threads = [item.thread for item in (*news.causes, *news.recoveries) if item.thread and self.has_bot]
        replied = list(dict.fromkeys(threads))[:_MOST_THREADS]
        nights: dict[Place | str | None, News] = {None: News(news.ledger, digest=news.digest)} if news.digest else {}
        for part in ("findings", "causes", "recoveries"):
            for item in getattr(news, part):
                place = item.thread if item.thread in replied else self._channel_of(item.subject)
                getattr(nights.setdefault(place, News(news.ledger)), part).append(item)
        return [
            *([self._troubles(news.troubles)] if news.troubles else []),
            *map(self._release, news.releases),
            *(self._night(own, place) for place, own in nights.items()),
        ]

    def _night(self, news: News, place: Place | str | None) -> Message:
        findings = [item.subject for item in news.findings]
        worse = [finding for finding in findings if finding.harmful]
        told: list[tuple[Callable[[Finding], Paragraph], Finding]] = [
            *((self._finding, finding) for finding in worse),
            *((self._cause, item.subject) for item in news.causes),
            *((self._recovery, item.subject) for item in news.recoveries),
            *((self._finding, finding) for finding in findings if not finding.harmful),
        ]
        digest = fitting([self._digest(news.digest.subject)], _ROOM // 2) if news.digest else []
        shown = fitting([*digest, *(word(finding) for word, finding in told[:_MOST_SHOWN])], _ROOM)[len(digest) :]
        kinds = Counter(finding.kind for finding in findings)
        counts = [(kinds[kind], *_NOUNS[kind]) for kind in KINDS]
        counts += [
            (len(news.causes), "bisect result", "bisect results"),
            (len(news.recoveries), "recovery", "recoveries"),
        ]
        items: list[Item[Any]] = [*news.findings, *news.causes, *news.recoveries, *filter(None, [news.digest])]
        suites = _suites([*worse, *(item.subject for item in news.causes)])
        ending = self._ending(items, len(told) - len(shown), suites, "findings")
        channel, thread = place if isinstance(place, tuple) else (place, None)
        measured = [finding for finding in findings[: len(shown)] if finding.changes[0].series.metric]
        return Message(
            title=self._title(", ".join(counted(*count) for count in counts if count[0]) or "nightly digest"),
            paragraphs=[*shown, *digest, *ending],
            channel=channel,
            thread=thread,
            items=_keys(items),
            charted=measured[: self.config.slack.charts if self.has_bot else 0],
        )

    def _finding(self, finding: Finding) -> Paragraph:
        first, more = finding.changes[0], len(finding.changes) - 1
        hardware = list(dict.fromkeys(change.series.hardware for change in finding.changes))
        others = f" and {counted(len(hardware) - 3, 'other')}" if hardware[3:] else ""
        with_others = (
            f", with {more:,} more {'series' if first.series.metric else 'case' + 's' * (more > 1)}" if more else ""
        )
        since = f"since {finding.changed_at:%Y-%m-%d}. {certainty(finding)}"
        return [
            [Bold(f"{KIND_NAMES[finding.kind]}: "), Code(series_name(first.series))],
            [movement(first), with_others],
            [f"On {', '.join(hardware[:3])}{others}", f", {since}".rstrip()],
            *self._explanation(finding),
        ]

    def _cause(self, finding: Finding) -> Paragraph:
        return [[Bold("Bisect result: "), summary(finding)], *self._explanation(finding)]

    def _recovery(self, finding: Finding) -> Paragraph:
        back = f"Back to normal since {finding.recovered_at:%Y-%m-%d}. It was: "
        return [
            [Bold("Recovered. "), back, summary(finding)],
            [*filter(None, [remedy_line(finding.cause)])],
            [self._link(finding)],
        ]

    def _explanation(self, finding: Finding) -> list[Line]:
        commits = [(one.commit, commit_url(self.config, one.commit)) for one in finding.cause.culprits[:2]]
        links = [span for commit, url in commits if commit and url for span in (" · ", Link(commit[:10], url))]
        lines = cause_lines(finding) or ["The cause is not known."] * finding.harmful
        return [*([line] for line in lines[:4]), [self._link(finding), *links]]

    def _link(self, finding: Finding) -> Link | Code:
        url = page_url(self.config, "finding", finding.id)
        return Link(f"Finding {finding.id}", url) if url else Code(f"nightbench findings show {finding.id}")

    def _digest(self, digest: Digest) -> Paragraph:
        counts = {
            "measured": sum(len(job.having("ok")) for job in digest.jobs),
            "broke": sum(len(job.having(*BROKEN)) for job in digest.jobs),
            "skipped": sum(len(job.having("skipped")) for job in digest.jobs),
            "missing": sum(len(job.missing) for job in digest.jobs),
        }
        cases = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count or word == "measured")
        incomplete = ", ".join(job.job.key for job in digest.jobs if job.trouble)
        return [
            [Bold(f"The night of {digest.began:%Y-%m-%d}. "), f"Cases: {cases}."],
            [f"Incomplete: {incomplete}."] if incomplete else [],
            [f"{counted(len(digest.open_findings), 'open finding')}."],
            *(["• ", summary(finding), " ", self._link(finding)] for finding in digest.open_findings[:3]),
        ]

    def _troubles(self, items: Sequence[Item[Trouble]]) -> Message:
        troubles = [item.subject for item in items]
        paragraphs: list[Paragraph] = [
            [[Bold(f"{trouble_name(one.kind)}: "), one.message], ["Run ", Code(one.run_id)] if one.run_id else []]
            for one in troubles[:_MOST_SHOWN]
        ]
        shown = fitting(paragraphs, _ROOM)
        kinds = ", ".join(dict.fromkeys(trouble_name(one.kind).lower() for one in troubles))
        suites = [one.job.partition("@")[0] for one in troubles if one.job]
        return Message(
            title=self._title(f"pipeline trouble ({kinds})"),
            paragraphs=[*shown, *self._ending(items, len(troubles) - len(shown), suites, "today")],
            channel=self.route(self.config.slack.trouble_channel),
            items=_keys(items),
        )

    def _release(self, item: Item[Verdict]) -> Message:
        verdict = item.subject
        blockers: list[Paragraph] = [
            [
                [Code(one.name), f" {one.metric}" if one.metric else "", f" on {one.hardware}" if one.hardware else ""],
                [one.reason],
            ]
            for one in verdict.blockers[:_MOST_SHOWN]
        ]
        waived = f" Waived: {counted(verdict.counts['waived'], 'check')}." if verdict.counts.get("waived") else ""
        shown = fitting([[[verdict.why], [f"Compared with {verdict.baseline}.{waived}"]], *blockers], _ROOM)
        more = verdict.blocker_count - len(shown[1:])
        ending = self._ending([item], more, [one.suite for one in verdict.blockers], "release", verdict.run_id)
        outcome = {"pass": "passed", "fail": "FAILED", "inconclusive": "is inconclusive"}[verdict.verdict]
        return Message(
            title=self._title(f"release {verdict.label:.60} {outcome}"),
            paragraphs=[*shown, *ending],
            channel=self.route(self.config.slack.release_channel),
            items=item.keys,
        )

    def _title(self, text: str) -> str:
        return f"{self.config.report.title or 'nightbench':.40}: {text}"

    def _ending(self, items: Iterable[Item[Any]], more: int, suites: Iterable[str], *page: str) -> list[Paragraph]:
        """Owners are named here, so that one whose finding is not among those shown is still told."""
        named = (self.config.suites[name].owner for name in suites if name in self.config.suites)
        owners = [span for owner in dict.fromkeys(named) if owner for span in (" ", Owner(owner[:60]))]
        url = page_url(self.config, *page)
        command = "nightbench findings --all" if page == ("findings",) else "nightbench report"
        lines: list[Line] = [
            ["For", *owners[: 2 * _MOST_OWNERS]] if owners else [],
            [f"And {more:,} more: " * (more > 0), Link("Open the dashboard", url) if url else Code(command)]
            * bool(url or more > 0),
            [_REPEATED] if any(item.repeated for item in items) else [],
        ]
        return [lines] if any(lines) else []

    def _channel_of(self, finding: Finding) -> str | None:
        """A finding whose suites have different channels is everyone's."""
        suites = (self.config.suites.get(name) for name in _suites([finding]))
        channels = {self.route(suite.channel if suite else None) for suite in suites}
        return channels.pop() if len(channels) == 1 else None


def _suites(findings: Iterable[Finding]) -> list[str]:
    return list(dict.fromkeys(change.series.suite for finding in findings for change in finding.changes))


def _keys(items: Iterable[Item[Any]]) -> list[str]:
    return [key for item in items for key in item.keys]
