"""The gate's report as files, with JUnit XML for the CI systems that show tests."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nightbench.analysis.gate_verdict import Check, Verdict
from nightbench.errors import InputError
from nightbench.report.gate import Report, all_checks, place, render_markdown, verdict_data
from nightbench.report.gate_html import render_html
from nightbench.report.output import writing
from nightbench.report.text import printable

# What is unsettled is an error rather than a skip, so that no CI system shows it as green.
_JUNIT_TAGS = {"broken": "failure", "worse": "failure", "missing": "error", "undecided": "error", "waived": "skipped"}


def render_json(verdict: Verdict) -> str:
    return json.dumps(verdict_data(verdict), ensure_ascii=False, default=lambda moment: moment.isoformat())


def render_junit(verdict: Verdict) -> str:
    checks = all_checks(verdict)
    root = Element("testsuites", _totals(checks), name=Report(verdict, 0).headline)
    by_suite: dict[str, list[Check]] = {}
    for check in checks:
        by_suite.setdefault(check.suite or "policy", []).append(check)
    for name, members in by_suite.items():
        suite = SubElement(root, "testsuite", _totals(members), name=name, timestamp=f"{verdict.at:%Y-%m-%dT%H:%M:%S}")
        for check in members:
            case = SubElement(suite, "testcase", classname=name, name=place(check))
            text = "\n".join(filter(None, [check.reason, check.command]))
            if tag := _JUNIT_TAGS.get(check.state):
                SubElement(case, tag, message=f"{check.state}: {check.reason}").text = text
            else:
                SubElement(case, "system-out").text = text
    indent(root)
    return printable(f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}')


_FORMS: dict[str, Callable[[Verdict], str]] = {
    ".md": render_markdown,
    ".html": render_html,
    ".json": render_json,
    ".xml": render_junit,
}


def report_paths(outputs: Sequence[Path]) -> list[Path]:
    """A file for each output that has a report's suffix, and all four for each other, which is a folder to make."""
    paths = []
    for output in outputs:
        is_file = output.suffix.lower() in _FORMS and not output.is_dir()
        try:
            (output.parent if is_file else output).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            fix = f"Give a folder, or a file that ends in one of {', '.join(_FORMS)}."
            raise InputError(f"The report cannot be written to {output}: {error.strerror}. {fix}") from None
        paths += [output] if is_file else [output / f"gate{suffix}" for suffix in _FORMS]
    return paths


def write_reports(verdict: Verdict, paths: Sequence[Path]) -> None:
    for path in paths:
        with writing(path, binary=False) as draft:
            draft.write_text(_FORMS[path.suffix.lower()](verdict) + "\n", encoding="utf-8")


def _totals(checks: Sequence[Check]) -> dict[str, str]:
    tags = Counter(_JUNIT_TAGS.get(check.state) for check in checks)
    totals = {"tests": len(checks), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
    return {name: str(count) for name, count in totals.items()}
