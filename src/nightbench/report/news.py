"""The findings that a run raised or closed, in a few lines."""

from collections.abc import Iterator, Sequence

from nightbench.analysis.findings import Finding
from nightbench.report.findings import cause_lines, confirmation, remedy_line, summary, title
from nightbench.report.text import markdown_text, printable

_MOST_LISTED = 20


def news_text(new: Sequence[Finding], recovered: Sequence[Finding]) -> str:
    return printable("\n".join(f"{'  ' * depth}{line}" for depth, line in _lines(new, recovered)))


def news_markdown(new: Sequence[Finding], recovered: Sequence[Finding]) -> str:
    return "\n".join(f"{'  ' * depth}- {markdown_text(line)}" for depth, line in _lines(new, recovered))


def _lines(new: Sequence[Finding], recovered: Sequence[Finding]) -> Iterator[tuple[int, str]]:
    for finding in sorted(new, key=lambda finding: finding.rank)[:_MOST_LISTED]:
        yield 0, f"{title(finding)} [{', '.join(filter(None, [confirmation(finding), finding.id]))}]"
        yield from ((1, line) for line in cause_lines(finding))
    for finding in recovered[:_MOST_LISTED]:
        yield 0, f"Recovered: {summary(finding)} [{finding.id}] {remedy_line(finding.cause)}".rstrip()
    if max(len(new), len(recovered)) > _MOST_LISTED:
        yield 0, "`nightbench findings --all` lists the rest."
