"""Compare, bisect and confirm, on real repositories, environments and processes.

Most go by `cost`, a metric that the library states, so that a loaded machine cannot change their outcome.
"""

import json
from itertools import groupby
from pathlib import Path

import pytest

from nightbench.analysis.findings import Series, Suspect
from nightbench.config.loading import load_config
from nightbench.experiments.confirming import confirm_job, store_suspects, stored_outcomes
from nightbench.records import now
from support import commit, git, nightbench, sql, write
from tiny_wheels import make_wheel

SUITE = """
import os, time, dep, lib
from nightbench import *

@benchmark
def work():
    cost = lib.COST * dep.COST * float(open("machine").read())
    return Step(getattr(lib, "step", lambda: None), metrics=lambda _: [Metric("cost", cost, "J")])
"""


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("UV_DEFAULT_INDEX", tmp_path_factory.mktemp("index").as_uri())
    write("suite.py", SUITE)
    write("machine", "1")
    make_wheel("wheels", "dep", "1.0", "COST = 1")
    write(
        "nightbench.toml",
        """
        project = {repo = "repo", ref = "main"}
        environments.main = {requirements = ["dep"], find_links = "wheels"}
        suites.s = {source = "suite.py", budget = 0.01}
        compare = {metrics = "cost"}
        """,
    )


def costing(cost, code="", message="Change"):
    return commit("repo", {"lib.py": f"import os, time\nCOST = {cost}\n{code}"}, message)


def run_json(*arguments, code=0):
    return json.loads(nightbench(*arguments, "--format", "json", code=code).stdout)


def night(code=0):
    return run_json("run", code=code)[0]["run_id"]


def test_compare_finds_time_and_memory_and_takes_turns_in_balanced_order():
    step = "def step():\n print({0!r}, file=open('order', 'a'))\n time.sleep({1})\n return b'x' * {2}"
    a, b = costing(1, step.format("A", 0.01, 1)), costing(1, step.format("B", 0.08, 20 << 20))
    write("suite.py", "import lib\nfrom nightbench import *\n@benchmark\ndef work(): return lib.step")
    cases = run_json("compare", a, b, "--metric", "latency", "--metric", "peak_memory", code=1)["cases"]
    assert {case["metric"]: case["verdict"] for case in cases} == {"latency": "worse", "peak_memory": "worse"}
    assert all(1 < case["low"] <= case["ratio"] <= case["high"] for case in cases)
    assert len(list(groupby(Path("order").read_text().split()))) > 3 * cases[0]["pairs"]
    firsts = sql("SELECT arg_min(side, measured_at) AS side FROM measurements GROUP BY process ORDER BY process")
    assert [row["side"] for row in firsts[:4]] == ["A", "B", "A", "B"]
    assert sql("FROM results") == []


def test_no_two_pairs_of_a_case_share_an_interpreter():
    suite = """
        import os, lib
        from nightbench import *
        interpreter = os.getpid()

        @benchmark(params={"n": [1, 2]})
        def work(n):
            return Step(lambda: None, metrics=lambda _: [Metric("cost", lib.COST, "J")], context={"pid": interpreter})
        """
    write("suite.py", suite)
    cases = run_json("compare", costing(1), costing(2), code=1)["cases"]
    counts = sql("SELECT count(DISTINCT context->'pid') AS pids FROM measurements GROUP BY ROLLUP (params)")
    assert [row["pids"] for row in counts] == [2 * cases[0]["pairs"]] * 3  # the cases of a round do share theirs


def test_the_sides_import_together_and_one_that_cannot_gets_its_own_turn():
    suite = """
        import fcntl, pathlib, time, lib
        from nightbench import *

        with open("importing", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                pathlib.Path("clashed").touch()
                raise
            time.sleep(0 if pathlib.Path("clashed").exists() else 1)

        @benchmark
        def work():
            return Step(lambda: None, metrics=lambda _: [Metric("cost", lib.COST, "J")])
        """
    write("suite.py", suite)
    (case,) = run_json("compare", costing(1), costing(2), code=1)["cases"]
    assert Path("clashed").exists()
    assert (case["verdict"], case["reason"]) == ("worse", None)


def test_the_markdown_folds_what_is_unchanged():
    costing(1)
    printed = nightbench("compare", "main", "HEAD", "--format", "markdown").stdout
    assert printed.index("1 same") < printed.index("<details>") < printed.index("s/work")


@pytest.mark.parametrize(
    ("code", "verdict", "exit_code"),
    [
        ("def step(): os.abort()", "worse", 1),
        ("import nothing_of_the_kind", "worse", 1),
        ("from nightbench import Skip\ndef step(): raise Skip('too slow now')", "unknown", 3),
    ],
)
def test_a_side_that_breaks_or_skips_is_not_the_same(code, verdict, exit_code):
    (case,) = run_json("compare", costing(1), costing(1, code), code=exit_code)["cases"]
    assert (case["verdict"], case["ratio"]) == (verdict, None)


def test_a_spent_budget_or_a_failed_build_is_inconclusive():
    good = costing(1)
    assert run_json("compare", good, costing(2), "--budget", "0.001s", code=3)["cases"][0]["verdict"] == "unknown"
    assert "'soon' is not a duration" in nightbench("compare", good, good, "--budget", "soon", code=2).stderr
    assert "SyntaxError" in run_json("compare", good, costing("("), code=3)["not_compared"]["s"]
    assert "'nope' is not a revision" in nightbench("compare", "main", "nope", code=2).stderr


@pytest.mark.parametrize("error", ["MemoryError", "OSError"])
def test_processes_that_cannot_live_together_alternate(error):
    hog = f"""
import fcntl
held = []
def step():
    if not held:
        held.append(open("device", "w"))
        try: fcntl.flock(held[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError: raise {error}
"""
    (case,) = run_json("compare", costing(1, hog), costing(2, hog), code=1)["cases"]
    assert case["ratio"] == pytest.approx(2)


def test_two_environments_are_compared_although_one_is_named_like_a_branch():
    costing(1)
    make_wheel("next", "dep", "2.0", "COST = 0.5")
    path = Path("nightbench.toml")
    text = path.read_text().replace("budget =", 'environment = "main", budget =')
    path.write_text(text + 'environments.next = {requirements = ["dep"], find_links = "next"}')
    assert run_json("compare", "main", "next")["cases"][0]["verdict"] == "better"


def test_a_command_suite_is_compared_by_alternating_its_runs():
    write("emit.py", "import lib, sys\nprint(f'timestamp,benchmark,value,unit\\n2027-01-01,x,{lib.COST},s')")
    path = Path("nightbench.toml")
    path.write_text(path.read_text().replace('source = "suite.py"', 'command = "python emit.py > {output}"'))
    assert run_json("compare", costing(1), costing(3), "--metric", "latency", code=1)["cases"][0][
        "ratio"
    ] == pytest.approx(3)


def test_bisect_finds_two_culprits_past_a_commit_that_does_not_build():
    commits = [costing(cost) for cost in (1, 1.2, "(", 1.2, 1.5)]
    found = run_json("bisect", commits[0], commits[-1])
    assert [culprit["commit"] for culprit in found["culprits"]] == [commits[1], commits[4]]


def test_bisect_looks_inside_a_merge():
    good = costing(1)
    git("repo", "checkout", "--quiet", "-b", "feature")
    culprit = costing(1.3, message="Slow down")
    commit("repo", {"feature.txt": "x"})
    git("repo", "checkout", "--quiet", "main")
    commit("repo", {"other.txt": "x"})
    git("repo", "merge", "--quiet", "--no-ff", "--message", "Merge", "feature")
    assert f'{culprit[:10]} "Slow down" by nightbench tests (+30.0%)' in nightbench("bisect", good, "main").stdout


def test_bisect_finds_where_a_case_broke():
    commits = [costing(1, code) for code in ("", "", "def step(): 1 / 0", "def step(): 1 / 0")]
    assert run_json("bisect", commits[0], "main")["culprits"][0]["commit"] == commits[2]


def test_bisect_blames_a_slow_dependency_and_no_commit():
    make_wheel("wheels", "bystander", "1.0")
    commit("repo", {"lib.py": "COST = 1", "requires.txt": "bystander"})
    good = night()
    costing(1)
    make_wheel("wheels", "bystander", "2.0")
    make_wheel("wheels", "dep", "2.0", "COST = 1.2")
    assert run_json("bisect", good, night())["culprits"] == [
        {"package": "dep", "old": "1.0", "new": "2.0", "ratio": pytest.approx(1.2)}
    ]


def test_bisect_sees_past_a_dependency_that_was_dropped_later():
    make_wheel("wheels", "old", "1.0")
    good = commit("repo", {"lib.py": "import old\nCOST = 1", "requires.txt": "old"})
    slow = costing(1.3, "import old")
    commit("repo", {"lib.py": "COST = 1.3", "requires.txt": ""})
    assert [culprit["commit"] for culprit in run_json("bisect", good, "main")["culprits"]] == [slow]


def test_a_bisection_out_of_time_blames_nobody():
    commits = [costing(cost) for cost in (1, 2, 2)]
    path = Path("nightbench.toml")
    path.write_text(path.read_text().replace('metrics = "cost"', 'metrics = "cost", bisect_budget = 0.001'))
    assert run_json("bisect", commits[0], "main", code=3)["culprits"] == []


def test_a_misspelt_metric_is_named():
    (case,) = run_json("compare", costing(1), "main", "--metric", "cots", code=3)["cases"]
    assert "no metric cots" in case["reason"]


def test_bisect_names_nothing_without_a_change():
    assert run_json("bisect", costing(1), costing(1), code=3)["culprits"] == []


@pytest.mark.parametrize(
    ("cost", "machine_at_night", "machine_now", "verdict"),
    [(1.5, 1, 1, "confirmed"), (1, 1.5, 1, "refuted"), (1, 1.5, 1.5, "machine"), (None, 1.5, 1.5, "machine")],
)
def test_confirmation_tells_code_from_noise_and_from_the_machine(store, cost, machine_at_night, machine_now, verdict):
    costing(1)
    good = night()
    if cost:
        costing(cost)
    write("machine", str(machine_at_night))
    tonight = night()
    write("machine", str(machine_now))
    series = Series("s", "work", "{}", sql("FROM results")[0]["hardware"], "cost")
    fields = {"changed_at": now(), "bad_run": tonight, "before": 1.0, "after": 1.5, "kind": "regression"}
    suspects = [Suspect(series=series, good_run=run, certain=False, **fields) for run in (good, "imported")]
    (job,) = store_suspects(store, tonight, suspects)
    confirm_job(load_config(), store, tonight, job, 300)
    with_lock, without = stored_outcomes(store, tonight, suspects).values()
    assert with_lock.verdict == verdict
    assert (without and without.verdict) == ("refuted" if verdict == "refuted" else None)


@pytest.mark.parametrize(("lasting", "verdict"), [(False, "refuted"), (True, "machine")])
def test_a_machine_that_still_reaches_its_old_level_has_changed_only_if_that_lasts(store, lasting, verdict):
    write("suite.py", SUITE.replace('"J")', '"J", samples=[1] + [cost] * 9)'))
    costing(1)
    good = night()
    write("machine", "1.5")
    tonight = night()
    series = Series("s", "work", "{}", sql("FROM results")[0]["hardware"], "cost")
    fields = {"changed_at": now(), "bad_run": tonight, "before": 1.0, "after": 1.5, "kind": "regression"}
    suspect = Suspect(series=series, good_run=good, certain=lasting, **fields)
    confirm_job(load_config(), store, tonight, *store_suspects(store, tonight, [suspect]), 300)
    assert stored_outcomes(store, tonight, [suspect])[suspect].verdict == verdict
