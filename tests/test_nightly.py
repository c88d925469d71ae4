"""The nightly flow with its own Prefect server, and the package as users install it."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

from uv import find_uv_bin

from nightbench.paths import cache_folder
from nightbench.records import Case, Metric, Note, Result, Run, now
from nightbench.runner.closing import close_run
from nightbench.runner.coverage import plan_note
from nightbench.runner.runs import Job
from nightbench.runner.troubles import recent_troubles
from nightbench.store.shared import SharedStore
from support import ROOT, commit, nightbench, sql, write

SUITE = """
import lib
from nightbench import *

@benchmark(params={"n": [1, 2]})
def work(n):
    return Step(lambda: None, metrics=lambda _: [Metric("energy", lib.COST * n, "J")])
"""


def test_nights_store_results_then_confirm_and_bisect_a_regression():
    write("suite.py", SUITE)
    write(
        "nightbench.toml",
        """
        project.repo = "repo"
        environments.main = {}
        suites.s = {source = "suite.py", budget = 0.01}
        detect.ignore_metrics = ["latency"]  # an empty step's time is all noise, and slow to clear
        """,
    )
    commit("repo", {"lib.py": "COST = 1"})
    first = nightbench("nightly")
    assert "2 cases measured" in first.stdout
    assert "Traceback" not in first.stderr
    with closing(sqlite3.connect(cache_folder("prefect") / "prefect.db")) as prefect:
        tasks = dict(prefect.execute("SELECT name, state_type FROM task_run"))
    assert set(tasks.values()) == {"COMPLETED"}
    assert all(
        any(name in task for task in tasks) for name in ("plan", "measure s", "aggregate", "summarise", "announce")
    )
    assert not list(Path(".nightbench/open").rglob("*.parquet"))

    for _ in range(5):
        nightbench("run")
    culprit = commit("repo", {"lib.py": "COST = 1.5"}, "Use more energy")
    commit("repo", {"README": "Innocent"})
    assert f'Caused by commit {culprit[:10]} "Use more energy"' in nightbench("nightly").stdout
    findings = json.loads(nightbench("findings", "--format", "json").stdout)
    (finding,) = [one for one in findings if any(series["metric"] == "energy" for series in one["series"])]
    assert (finding["kind"], finding["confirmed"]) == ("regression", True)
    assert len(sql("SELECT DISTINCT run_id FROM results")) == 7


def test_the_wheel_holds_every_file_of_the_package_and_runs_elsewhere(tmp_path):
    tracked = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    ).splitlines()
    source = tmp_path / "source"
    for name in tracked:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name, follow_symlinks=False)
    subprocess.run([find_uv_bin(), "build", "--quiet", "--python", sys.executable, "-o", "dist", source], check=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    expected = {
        name.removeprefix("src/") for name in tracked if name.startswith("src/") and not (ROOT / name).is_symlink()
    }
    expected |= {
        f"nightbench/{name}" for name in tracked if name.startswith(("flows/", "tasks/", "suites/", "deployments/"))
    }
    assert packed == expected

    write(
        "suite.py",
        "import nightbench\nassert '/site/' in nightbench.__file__\n"
        + SUITE.replace("import lib", "class lib: COST = 1"),
    )
    nightbench("run", "suite.py", "--python", sys.executable, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})


def test_a_suite_that_drops_from_a_gpu_to_the_cpu_is_trouble_once():
    store, case, since = SharedStore("store", 0), Case("s", "b"), now()
    for device, hardware in (("cuda", "H100"), ("cpu", "EPYC"), ("cpu", "EPYC")):
        run = Run.begin("nightly")
        result = Result(case=case, hardware=hardware, device=device, status="ok", metrics=[Metric("latency", 1, "s")])
        store.add(run, Note("run", "", {"jobs": [vars(Job("s"))]}), plan_note(Job("s"), [case]), result)
        close_run(store, run.id)
    (trouble,) = recent_troubles(store, since)
    assert "ran on the CPU, and last time on H100" in trouble.message
