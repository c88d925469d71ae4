"""The tutorial, as it is written, and the rehearsal's script and judge."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import month
from project import Project
from support import ROOT, USER_CACHE, git, nightbench


def test_the_tutorial_ends_in_a_finding_with_its_commit(monkeypatch, tmp_path):
    shutil.copytree(ROOT / "examples", "clone/examples")
    config = Path("clone/examples/tinyformer/nightbench.toml")
    # The built-in environment has been built for other tests. Those share the cores too, and each case that they
    # slow by a little would take minutes to clear.
    margins = '[detect]\nmin_change = "50%"\n[compare]\nsame_within = "50%"\n'
    config.write_text(config.read_text().replace("[environments.main]", "") + margins)
    monkeypatch.setenv("NIGHTBENCH_CACHE", str(USER_CACHE))  # it holds torch
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "nightbench tests")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "tests@example.invalid")
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S))
    done = subprocess.run(["bash", "-ec", script], cwd="clone", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    findings = json.loads(nightbench("findings", "--all", "--format", "json", cwd="tinyformer").stdout)
    (finding,) = [one for one in findings if one["kind"] == "regression"]
    assert finding["confirmed"]
    assert [one["subject"] for one in finding["cause"]["culprits"]] == ["Be more precise"]
    assert Path("tinyformer/.nightbench/site/index.html").exists()


def test_the_month_applies_to_the_library_and_the_fixes_undo_it(tmp_path):
    project = Project(tmp_path)
    for night in range(1, month.NIGHTS + 1):
        project.day(night)
    for fix in month.FIXES:
        project.edit(fix)
    assert git(project.folder, "diff", "v1.0", "src") == ""
    assert len(list(project.index.glob("tinyact/*.whl"))) == len(month.TINYACT)


def test_the_rehearsal_fails_on_a_report_that_is_missing_repeated_late_wrong_or_unplanted():
    commits = dict.fromkeys(range(month.NIGHTS), "abcdef0123456")
    expected = [one for one in month.expectations(commits) if one.event == "slowdown: cause"]
    right = month.Report(month.SLOWDOWN, "Bisect result: layers/attention[] latency\nCaused by commit abcdef0123")
    assert month.faults(expected, [right]) == []
    for reports in (
        [],
        [right, right],
        [replace(right, night=month.NIGHTS)],
        [replace(right, text=right.text.replace("abc", "fff"))],
        [replace(right, text=f"{right.text}\nCaused by commit 1234567890")],
        [right, month.Report(3, "Machine changed: layers/norm")],
    ):
        assert month.faults(expected, reports)
