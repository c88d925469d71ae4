"""Releases of a real repository, below the flow and through it."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path

import pytest

from nightbench.config.loading import load_config
from nightbench.errors import InputError
from nightbench.experiments.gating import gate_runs
from nightbench.experiments.release_verdict import judge_release
from nightbench.experiments.releasing import check_release, compare_job
from nightbench.records import Note
from nightbench.runner.processes import Failure
from nightbench.runner.progress import Progress
from nightbench.runner.runs import Job, Request, begin_run, record_setup_failure
from nightbench.runner.sweep import measure_suite
from nightbench.store.releases import load_verdicts, record_verdict
from support import commit, git, nightbench, sql, write
from tiny_wheels import make_wheel

# Sleeps, and limits as wide as the changes are large, keep the verdicts the same on a loaded machine.
CONFIG = """
    [project]
    repo = "lib"
    [environments.main]
    find_links = ["wheels"]
    [suites.ops]
    source = "ops.py"
    budget = 0.05
    [gate]
    max_slowdown = "100%"
"""
SUITE = """
    import lib
    from nightbench import benchmark

    @benchmark
    def work():
        return lib.work
"""
SECOND_CASE = """
    @benchmark
    def other():
        return lib.other
"""


def library(work="time.sleep(0.004)", other="time.sleep(0.004)"):
    return {"lib.py": f"import os, time\ndef work():\n    {work}\ndef other():\n    {other}\n"}


def tag(name, files):
    commit("lib", files)
    git("lib", "tag", name)


@pytest.fixture(autouse=True)
def _project(isolated):
    Path("wheels").mkdir()
    write("nightbench.toml", CONFIG)
    write("ops.py", SUITE)


def release(store, candidate, baseline=None):
    config, job = load_config(), Job("ops")
    chosen = check_release(config, store, candidate, baseline, None, None)
    run = begin_run(config, store, "release", Request(jobs=[job]), profile="full", label=candidate, ref=candidate)
    store.add(run, Note("release", "", asdict(chosen)))
    measure_suite(config, store, run.id, job, Progress())
    compare_job(config, store, run.id, job, Progress())
    record_verdict(store, verdict := judge_release(config, store, store.read_run(run.id)))
    return verdict


def blocked(verdict):
    return [(check.state, check.name, check.metric) for check in verdict.blockers]


def test_a_memory_growth_and_a_crash_fail_and_waivers_need_no_new_measurement(store):
    write("ops.py", SUITE + SECOND_CASE)
    tag("v1", library())
    tag("v2", library("os.kept = getattr(os, 'kept', None) or b'x' * (40 << 20); time.sleep(0.004)", "os.abort()"))
    verdict = release(store, "v2", "v1")
    assert blocked(verdict) == [("broken", "ops/other", ""), ("worse", "ops/work", "peak_memory")]
    assert "crashed" in nightbench(*shlex.split(verdict.blockers[0].command)[1:], code=3).stdout
    excuses = """
    limits = [{metric = "peak_memory", ignore = true}]
    waivers = [{pattern = "other", bound = "broken", reason = "Retired", owner = "ops team", expires = 2999-01-01}]
    """
    assert gate_runs(load_config(write("nightbench.toml", CONFIG + excuses)), store, "v2", "v1").verdict == "pass"


def test_a_slower_dependency_counts_and_a_lock_is_never_replaced(store):
    wheel = make_wheel("wheels", "dep", "1.0", "SECONDS = 0.004")
    tag("v1", library("import dep; time.sleep(dep.SECONDS)") | {"requires.txt": "dep"})
    nightbench("run", "--label", "v1")
    tag("v2", {})
    make_wheel("wheels", "dep", "2.0", "SECONDS = 0.03")
    wheel.unlink()
    verdict = release(store, "v2", "v1")
    assert blocked(verdict) == [("worse", "ops/work", "latency")]
    assert [(one.what, one.old, one.new) for one in verdict.differences] == [("dep", "1.0", "2.0")]
    assert check_release(load_config(), store, "v2", "ref:v1", None, None).run is None
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NIGHTBENCH_CACHE", str(Path("another machine").absolute()))
        verdict = release(store, "v2", "v1")
    assert verdict.verdict == "inconclusive"
    assert "the baseline cannot be built" in verdict.why


def test_dropping_a_case_from_the_suite_does_not_pass(store):
    write("ops.py", SUITE + SECOND_CASE)
    tag("v1", library())
    nightbench("run", "--label", "v1")
    tag("v2", {})
    write("ops.py", SUITE)
    verdict = release(store, "v2", "v1")
    assert (blocked(verdict), verdict.blockers[0].reason) == (
        [("missing", "ops/other", "")],
        "the suite no longer has it",
    )


def test_a_side_that_cannot_be_imported(store):
    tag("good", library())
    tag("bad", {"lib.py": "raise ImportError('no kernels')"})
    assert blocked(release(store, "bad", "good")) == [("broken", "ops/work", "")]
    verdict = release(store, "good", "bad")
    assert verdict.verdict == "inconclusive"
    assert "no kernels" in verdict.why


def test_a_suite_that_only_the_candidate_skips_is_missing(store):
    write("ops.py", "    import lib, nightbench\n    if not lib.FAST: raise nightbench.Skip('no kernels')" + SUITE)
    for name, fast in (("with", True), ("without", False)):
        tag(name, {"lib.py": f"FAST = {fast}\ndef work(): pass"})
    [check] = release(store, "without", "with").blockers
    assert (check.state, check.name, check.reason) == ("missing", "ops/work", "skipped: no kernels")


def test_a_spent_budget_is_inconclusive_until_the_release_is_resumed(store):
    tag("v1", library())
    tag("v2", {})
    write("nightbench.toml", CONFIG + "    budget = 1e-9")
    verdict = release(store, "v2", "v1")
    assert (verdict.verdict, verdict.commands) == ("inconclusive", (f"nightbench release --resume {verdict.run_id}",))
    config = load_config(write("nightbench.toml", CONFIG))
    compare_job(config, store, verdict.run_id, Job("ops"), Progress())
    record_verdict(store, judge_release(config, store, store.read_run(verdict.run_id)))
    assert check_release(config, store, "main", None, "v3", None).run == verdict.run_id


def test_a_kind_of_worker_that_never_came_is_inconclusive(store):
    tag("v1", library())
    config, jobs = load_config(), [Job("ops", "gpu"), Job("ops", "tpu")]
    run = begin_run(config, store, "release", Request(jobs=jobs), profile="full", label="v2")
    store.add(run, Note("release", "", asdict(check_release(config, store, "main", "v1", "v2", None))))
    record_setup_failure(store, store.read_run(run.id), jobs[1:], Failure("failed", "No worker came"))
    compare_job(config, store, run.id, jobs[0], Progress())
    verdict = judge_release(config, store, store.read_run(run.id))
    assert verdict.verdict == "inconclusive"
    assert [(check.hardware, check.reason) for check in verdict.blockers] == [("tpu", "No worker came")]


def test_mistakes_are_refused_before_anything_is_stored(store):
    tag("v1", library())
    for candidate, baseline, message in [
        ("v9", "v1", "no branch, tag or commit 'v9'"),
        ("v1", "v0", "'v0' is neither a revision"),
        ("v1", None, "Give --baseline"),
        (None, "v1", "Give the candidate"),
    ]:
        with pytest.raises(InputError, match=message):
            check_release(load_config(), store, candidate, baseline, None, None)
    assert not Path(store.location).exists()


def test_the_command_that_the_gate_prints_measures_only_what_is_unsettled():
    write("ops.py", SUITE + SECOND_CASE)
    for name, pattern in (("v1", []), ("v2", ["-k", "work"])):
        tag(name, library())
        nightbench("run", "--label", name, *pattern)
    write("nightbench.toml", CONFIG.replace("100%", "100000000%"))
    (command,) = json.loads(nightbench("gate", "v2", "--baseline", "v1", "--format", "json", code=3).stdout)["commands"]
    nightbench(*shlex.split(command)[1:])
    assert sql("SELECT DISTINCT label, benchmark FROM results WHERE branch != 'main' ORDER BY 1") == [
        {"label": "v1", "benchmark": "other"},
        {"label": "v2", "benchmark": "other"},
    ]


def test_the_flow_stores_its_results_and_verdict_and_writes_the_reports(store):
    tag("v1", library())
    commit("lib", {})
    done = nightbench("release", "main", "--label", "v2", "--baseline", "v1", "--format", "json", "--output", "out")
    assert json.loads(done.stdout)["verdict"] == "pass"
    assert Path("out/gate.md").read_text().startswith("# PASS: v2 against v1")
    assert [(one.label, one.verdict) for one in load_verdicts(store)] == [("v2", "pass")]
    assert sql("SELECT label, profile FROM results WHERE metric = 'latency'") == [{"label": "v2", "profile": "full"}]
