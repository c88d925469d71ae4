"""Building and publishing the dashboard. test_dashboard.py looks at it."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
import pytest
import yaml

from nightbench.errors import InputError
from nightbench.records import Case, Metric, Result
from nightbench.report import site, site_files
from nightbench.report.site import build_site, refresh_site
from nightbench.report.site_links import commit_url
from nightbench.report.site_results import OUTCOMES, load_results
from nightbench.report.site_suites import grouped, suite_summaries
from nightbench.report.site_sweeps import sweeps
from nightbench.store import overview
from nightbench.store.history import tracked_runs
from report_support import HARDWARE, MATMUL, add_night, configured, failed, measured
from support import ROOT, nightbench, write


@pytest.fixture(autouse=True)
def without_bundling(monkeypatch):
    """It takes seconds, and no page is opened here."""
    monkeypatch.setattr(site, "_vega", lambda: "")


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def is_whole(folder):
    """Whether every file that the page leads to is there."""
    waiting, seen = ["index.html"], set()
    while waiting:
        if not (path := Path(folder, waiting.pop())).exists():
            return False
        seen.add(path)
        waiting += [
            name for name in re.findall(r"nightbench-files/[\w.-]+", path.read_text()) if Path(folder, name) not in seen
        ]
    return len(seen) > 10


def results_of(store, most=10**6):
    with store.connect() as connection:
        return load_results(connection, tracked_runs(connection), most)


def test_the_command_prints_the_page(store, tmp_path):
    add_night(store, 0, [measured(MATMUL, 0.01)])
    assert nightbench("report", "--output", "my site").stdout == f"{tmp_path}/my site/index.html\n"
    assert is_whole("my site")


def test_a_build_does_not_wait_for_pandas(store):
    add_night(store, 0, [measured(MATMUL, 0.01)])
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "nightbench", "report"], capture_output=True)
    assert done.returncode == 0
    assert b"pandas" not in done.stderr


def test_rebuilds_remove_their_own_old_files_and_no_others(store):
    theirs = [
        "site/CNAME",
        "site/nightbench-files/notes.txt",
        "site/nightbench-files/run-0123456789abcdef.js",
        "outside",
    ]
    for name in theirs:
        write(name, "mine")
    write("site/nightbench-files/manifest.json", json.dumps({"shown": [], "written": ["CNAME", "../outside"]}))
    for days_ago in range(4):
        add_night(store, days_ago, [measured(MATMUL, 0.01)])
        build_site(configured(), store, "site")
    assert [Path(name).read_text() for name in theirs] == ["mine"] * 4
    assert len(list(Path("site").glob("*/catalog-*"))) == 2
    assert is_whole("site")


def test_a_rebuild_reads_the_samples_of_changed_runs_alone_and_equals_a_fresh_build(store, monkeypatch):
    runs = [add_night(store, days_ago, [measured(MATMUL, 0.01 + days_ago)]) for days_ago in (2, 1)]
    build_site(configured(), store, "first")
    store.add(runs[1], replace(measured(MATMUL, 0.5), log="again", attempt=2))
    asked, samples = [], overview.samples
    monkeypatch.setattr(overview, "samples", lambda connection, some: asked.extend(some) or samples(connection, some))
    build_site(configured(), store, "second")
    assert [run.id for run in asked] == [runs[1].id]
    add_night(store, 0, [measured(Case("a", "sorts_first"), 1.0)])
    build_site(configured(), store, "cached")
    assert len(list(store.cache("site").iterdir())) == 3
    shutil.rmtree(store.cache("site"))
    build_site(configured(), store, "fresh")
    cached, fresh = ({path.name for path in Path(name).glob("*/details-*")} for name in ("cached", "fresh"))
    assert cached == fresh


def test_someone_elses_page_is_never_replaced(store):
    write("docs/index.html", "<h1>Our docs</h1>")
    with pytest.raises(InputError, match="did not write"):
        build_site(configured(), store, "docs")
    assert list(files_in("docs").values()) == [b"<h1>Our docs</h1>"]


@pytest.mark.parametrize("room", [0, 3])
def test_a_build_that_runs_out_of_disk_leaves_the_last_site_and_does_not_fail_the_night(
    store, monkeypatch, capsys, room
):
    config = configured('[report]\noutput = "site"')
    add_night(store, 1, [measured(MATMUL, 0.01)])
    refresh_site(config, store)
    page = Path("site/index.html").read_text()
    add_night(store, 0, [measured(MATMUL, 0.02)])
    copies, copy = iter(range(room)), site_files.shutil.copyfile

    def copy_until_full(source, target):
        if "site" in Path(target).parts and next(copies, None) is None:
            Path(target).write_text("half")
            raise OSError(28, "No space left on device")
        return copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(site_files.shutil, "copyfile", copy_until_full)
        refresh_site(config, store)
    assert "No space left on device" in capsys.readouterr().err
    assert Path("site/index.html").read_text() == page
    assert is_whole("site")
    assert b"half" not in files_in("site").values()
    refresh_site(config, store)
    assert Path("site/index.html").read_text() != page
    assert is_whole("site")


def test_flows_write_it_into_the_store_unless_told_not_to(store):
    refresh_site(configured("[report]\nrefresh = false"), store)
    assert not Path(store.location, "site").exists()
    refresh_site(configured(), store)
    assert is_whole(Path(store.location, "site"))


def test_a_url_gets_the_same_site(store, tmp_path):
    location = f"memory://{tmp_path.name}/site"
    system = fsspec.filesystem("memory")
    system.pipe(f"{location}/CNAME", b"mine")
    for days_ago in range(3):
        add_night(store, days_ago, [measured(MATMUL, 0.01)])
        build_site(configured(), store, location)
    system.get(location, "copy", recursive=True)
    assert is_whole("copy")
    assert Path("copy/CNAME").exists()
    assert len(list(Path("copy").glob("*/catalog-*"))) == 2


def test_past_the_limit_the_newest_runs_and_the_releases_are_shown(store):
    for days_ago in range(5):
        add_night(store, days_ago, [measured(MATMUL, 0.01)], label="v1" if days_ago == 4 else None)
    assert [run.id[-1] for run in results_of(store, most=2).history.runs] == ["4", "1", "0"]


def test_a_failure_shows_in_each_metric_and_invents_no_latency(store):
    rate = Result(case=MATMUL, hardware=HARDWARE, status="ok", metrics=[Metric("rate", 5, "items/s")])
    add_night(store, 1, [rate])
    add_night(store, 0, [failed(MATMUL)])
    history = results_of(store).history
    assert [one.metric for one in history.series] == ["rate"]
    assert [OUTCOMES[status] for status in history.statuses[0]] == ["ok", "failed"]


def test_samples_are_those_of_the_last_attempt(store):
    run = add_night(store, 0, [measured(MATMUL, 1.0)])
    many = Metric("latency", 2.0, "s", samples=[2.0] * 300)
    store.add(run, Result(case=MATMUL, hardware=HARDWARE, status="ok", metrics=[many], attempt=2))
    with store.connect(samples=True) as connection:
        load_results(connection, tracked_runs(connection), 10)
        found = overview.samples(connection, [run])
    assert found.taken.tolist() == [300]
    assert np.array_equal(found.values, [2.0] * overview.MOST_SAMPLES)


def test_a_geomean_does_not_improve_when_the_slow_case_stops_running(store):
    slow = Case("attention", "slow")
    add_night(store, 2, [measured(MATMUL, 1), measured(slow, 1)])
    add_night(store, 1, [measured(MATMUL, 1), measured(slow, 4)])
    add_night(store, 0, [measured(MATMUL, 1)])
    results = results_of(store)
    [summary] = suite_summaries(results, list(grouped(results)))
    speed = summary["measures"]["latency"]
    assert [value for _, _, value in speed["trend"]] == [1, 1, 1]
    assert (speed["covered"], summary["benchmarks"]) == (1, 2)


def test_float8_recipes_are_lines_beside_the_baseline_that_has_none(store):
    variants = [
        {"variant": "high_precision"},
        *({"variant": "float8", "recipe": name} for name in ("rowwise", "tensorwise")),
    ]
    cases = [Case("float8", "linear", one | {"rows": rows, "features": 512}) for one in variants for rows in (16, 256)]
    add_night(store, 0, [measured(case, 1) for case in cases])
    [panel] = sweeps(list(grouped(results_of(store))))
    assert panel["across"] == "rows"
    assert {line for _, line, _ in panel["points"]} == {"high_precision", "float8 rowwise", "float8 tensorwise"}


@pytest.mark.parametrize(
    ("repo", "wanted"),
    [
        ("https://user:secret@github.com/org/lib.git", "https://github.com/org/lib/commit/abc"),
        ("git@gitlab.example.com:group/sub/lib.git", "https://gitlab.example.com/group/sub/lib/commit/abc"),
        ("../lib", None),
    ],
)
def test_commits_link_to_the_projects_host(repo, wanted):
    assert commit_url(configured(f'[project]\nrepo = "{repo}"'), "abc") == wanted


@pytest.mark.parametrize(
    "line", ['url = "perf.example"', 'commit_url = "javascript:{commit}"', 'commit_url = "https://a.example"']
)
def test_an_address_that_would_not_work_is_refused(line):
    with pytest.raises(InputError, match=f"report.{line.split()[0]}: "):
        configured(f"[report]\n{line}")


def test_the_pages_example_publishes_the_folder_that_it_builds():
    [job] = yaml.safe_load((ROOT / "deployments" / "github" / "pages.yml").read_text())["jobs"].values()
    [built] = [step["run"].split()[-1] for step in job["steps"] if step.get("run", "").startswith("nightbench report")]
    assert [step["with"]["path"] for step in job["steps"] if "upload-pages-artifact" in step.get("uses", "")] == [built]
