"""The gate's report in each of its forms, and its note in the store."""

import json
import re
from dataclasses import replace
from datetime import date
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from nightbench.analysis.gate_verdict import Check, Difference, SuiteCoverage, Verdict, WaiverUse
from nightbench.errors import InputError
from nightbench.records import now
from nightbench.report.gate import render_markdown, show
from nightbench.report.gate_files import render_junit, report_paths, write_reports
from nightbench.report.gate_html import render_html
from nightbench.store.releases import MOST_STORED, last_passed, load_verdicts, record_verdict

ODD = "<script>alert(1)</script> | `x` @team [a](b)\x1b[2J"


def check(state, **fields):
    return Check(**{"state": state, "suite": "ops", "benchmark": state, "hardware": "H100", "reason": "why"} | fields)


VERDICT = Verdict(
    verdict="fail",
    why="It is slower.",
    label="v2",
    baseline="v1",
    run_id="r1",
    at=now(),
    counts={"worse": 1, "missing": 1, "waived": 1, "better": 1, "within": 1},
    blockers=(
        check("worse", params={"n": 1, "name": ODD}, reason=ODD, command=f"nightbench run {ODD}"),
        check("missing"),
    ),
    commands=("nightbench remeasure v2",),
    coverage=(SuiteCoverage(suite="ops", hardware="H100", required=5, measured=4, geomean=1.02),),
    waivers=(
        WaiverUse(covers="suite ops", reason=ODD, owner="ops team", bound="9%", expires=date(2030, 1, 2), state="used"),
    ),
    waived=(check("waived"),),
    improvements=(check("better"),),
    differences=(Difference(where="main", what="torch", old="2.9", new="2.10"),),
    within=(check("within"),),
)
ORDER = [
    "FAIL: v2 against v1",
    "It is slower.",
    "Blockers",
    "nightbench run",
    "nightbench remeasure",
    "Coverage",
    "4 of 5",
]
ORDER += ["Waivers", "2030-01-02", "ops team", "Improvements", "What changed between the environments", "2.10"]


def terminal(verdict, capsys):
    show(verdict, "table")
    return capsys.readouterr().out


def test_every_form_has_the_sections_in_order_and_no_control_characters(capsys):
    for text in (terminal(VERDICT, capsys), render_markdown(VERDICT), render_html(VERDICT)):
        assert re.search(".*".join(map(re.escape, ORDER)), text, re.S)
        assert "\x1b" not in text


def test_the_page_is_self_contained_and_keeps_text_as_text():
    tags, attributes = set(), set()

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.add(tag)
            attributes.update(name for name, _ in attrs)

    Reader().feed(render_html(VERDICT))
    assert "table" in tags
    assert not tags & {"script", "link", "img"}
    assert not attributes & {"src", "href"}


def test_markdown_has_users_text_only_escaped_or_as_code():
    prose = re.sub(r"`` .* ``", "", render_markdown(VERDICT))
    assert "script" in prose
    assert not re.search(r"<script|@team|\[a\]\(", prose)


def test_junit_is_red_for_whatever_blocks():
    root = ElementTree.fromstring(render_junit(VERDICT))
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["5", "1", "1", "1"]
    assert [case[0].tag for case in root.iter("testcase")] == [
        "failure",
        "error",
        "skipped",
        "system-out",
        "system-out",
    ]


def test_a_folder_gets_all_four_reports_and_a_file_its_own():
    write_reports(VERDICT, report_paths([Path("out/v2.0"), Path("other/report.XML")]))
    assert sorted(path.name for path in Path("out/v2.0").iterdir()) == ["gate.html", "gate.json", "gate.md", "gate.xml"]
    assert json.loads(Path("out/v2.0/gate.json").read_text())["blockers"][0]["params"]["name"] == ODD
    assert Path("other/report.XML").read_text() == Path("out/v2.0/gate.xml").read_text()
    with pytest.raises(InputError, match="cannot be written"):
        report_paths([Path("out/v2.0/gate.md/more")])


def test_a_stored_verdict_comes_back_and_long_lists_keep_their_count(store):
    record_verdict(store, VERDICT)
    assert load_verdicts(store) == [replace(VERDICT, within=())]
    record_verdict(store, replace(VERDICT, blockers=VERDICT.blockers[:1] * 5000, counts={"worse": 5000}))
    (stored,) = load_verdicts(store)
    assert (len(stored.blockers), stored.blocker_count) == (MOST_STORED, 5000)
    assert "And 4,900 more" in render_markdown(stored)


def test_the_default_baseline_is_the_last_other_release_that_still_passes():
    history = [("v1", "pass"), ("v2", "pass"), ("v3", "pass"), ("v3", "fail"), ("v4", "inconclusive"), ("v5", "pass")]
    verdicts = [replace(VERDICT, label=label, verdict=answer, at=now()) for label, answer in history]
    assert last_passed(verdicts, "v5").label == "v2"
