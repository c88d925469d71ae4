"""Builds the dashboard of a large store, and times each view in Chromium.

    python benchmarks/dashboard_speed.py [--series 10000] [--nights 365] [--metrics 4] [--folder DIR]

The targets: a build in under 30 s and 2 GB, a first page of under 2 MB, and any view within a second.
Every latency has 20 samples, so `--metrics 1` is the hardest case. A folder is filled once, and can be used again.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
from playwright.sync_api import sync_playwright

from nightbench.analysis.findings import Change, Finding, Series
from nightbench.records import Case, Metric, Note, Result, Run, now
from nightbench.report.site_results import series_id
from nightbench.runner.coverage import plan_note
from nightbench.runner.lockfile import Lock
from nightbench.runner.runs import Job
from nightbench.store import Store
from nightbench.store.findings import finding_note

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from chromium import FLAGS

METRICS = [
    ("latency", "s", 0.01),
    ("peak_memory", "B", 2e9),
    ("compile_time", "s", 20),
    ("time_to_first_token", "s", 0.1),
]
HARDWARE = "NVIDIA H100"
WHEN_READY = """async () => {
    while (document.querySelector("main")?.ariaBusy !== "false") await new Promise(requestAnimationFrame);
    return performance.now();
}"""


def case_number(number: int) -> Case:
    """A third are kernels at four sizes, and the rest models on four backends."""
    group, place = divmod(number, 8)
    if group % 3 == 0:
        params = {"provider": ["plain", "liger"][place % 2], "tokens": 512 << place // 2, "mode": "full"}
        return Case("kernels", f"kernel_{group}", params)
    backend = ["eager", "inductor", "cudagraphs", "thunder"][place % 4]
    params = {"model": f"model_{group}", "backend": backend, "mode": ["eval", "train"][place // 4], "dtype": "bfloat16"}
    return Case(f"suite_{group % 5}", "step", params)


def fill(store: Store, cases: list[Case], metrics: list, nights: int) -> None:
    connection = duckdb.connect()
    rows = [(*case.key, *metric) for case in cases for metric in metrics]
    connection.register(
        "series",
        pa.table(list(zip(*rows, strict=True)), names=["suite", "benchmark", "params", "metric", "unit", "level"]),
    )
    connection.execute("SELECT setseed(0)")
    jobs = [Job(suite) for suite in dict.fromkeys(case.suite for case in cases)]
    plans = [plan_note(job, [case for case in cases if case.suite == job.suite]) for job in jobs]
    for night in range(nights):
        run = Run(
            id=f"night-{night}",
            timestamp=now() - timedelta(days=nights - night - 1),
            origin="nightly",
            commit=f"{night:040}",
        )
        pins = "".join(f"package{number}==1.{night // (number + 1)}\n" for number in range(100))
        lock = Lock(name="main", platform="linux", python="3.11", requirements=pins)
        store.add(
            run, Note("run", "", {"jobs": [vars(job) for job in jobs]}), Note("lock", "main", lock.to_note()), *plans
        )
        if night < nights - 1:
            store.add_query(
                connection,
                f"""SELECT *, if(metric = 'latency', [value * (0.97 + 0.06 * random()) FOR _ IN range(20)], [])
                    AS samples
                FROM (
                    SELECT *, level * (0.98 + 0.04 * random()) AS value, 'lower' AS better, '{HARDWARE}' AS hardware,
                        '{run.id}' AS run_id, TIMESTAMPTZ '{run.timestamp}' AS timestamp, 'nightly' AS origin,
                        '{run.commit}' AS commit, '{lock.id}' AS environment,
                        json_object('driver', '570.1', 'imprecision', round(random() / 100, 4)) AS context
                    FROM series
                )""",
            )
        else:
            measured = [
                Metric(name, level, unit, samples=[level] * 20 * (name == "latency")) for name, unit, level in metrics
            ]
            store.add(
                run,
                *(
                    Result(case=case, hardware=HARDWARE, status="ok", metrics=measured, environment=lock.id)
                    for case in cases
                ),
            )
        store.seal(run.id)
    runs = {"changed_at": run.timestamp, "good_run": f"night-{nights - 2}", "bad_run": run.id}
    changes = [
        Change(series=Series(*case.key, HARDWARE, "latency"), before=0.01, after=0.012, unit="s", **runs)
        for case in cases
    ]
    raised = {"kind": "regression", "raised_at": run.timestamp, "raised_run": run.id}
    findings = [
        Finding(id=f"f{number}", changes=tuple(changes[number : number + 5]), **raised)
        for number in range(0, len(cases), 5)
    ]
    store.add(None, *map(finding_note, findings[:500]))


def build(folder: Path) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in GB."""
    started = time.perf_counter()
    environment = os.environ | {"NIGHTBENCH_CACHE": str(folder / "cache"), "NIGHTBENCH_STORE": str(folder / "store")}
    command = [sys.executable, "-m", "nightbench", "report", "--output", "site"]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, "the build failed"
    return round(time.perf_counter() - started, 1), round(usage.ru_maxrss * 1024 / 1e9, 2)


def open_views(site: Path, routes: list[str]) -> dict[str, dict[str, float]]:
    """Each view in a fresh browser context, until its last chart is drawn."""
    figures = {}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for route in routes:
            page, fetched = browser.new_page(), []
            page.on("request", lambda request, fetched=fetched: fetched.append(request.url))
            page.goto(f"{(site / 'index.html').as_uri()}#/{route}", wait_until="commit")
            ready = page.evaluate(WHEN_READY)
            assert not page.locator(".empty").count() or route in ("leaderboard", "releases"), route
            paths = {url.removeprefix("file://").partition("#")[0] for url in fetched if url.startswith("file:")}
            megabytes = sum(Path(path).stat().st_size for path in paths) / 1e6
            figures[route] = {"seconds": round(ready / 1000, 2), "MB": round(megabytes, 2)}
            page.close()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--metrics", type=int, default=4, choices=range(1, 5), help="for each case")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--fill-only", action="store_true")
    options = parser.parse_args()
    cases = [case_number(number) for number in range(options.series // options.metrics)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        if not (folder / "store").exists():
            fill(Store(folder / "store"), cases, METRICS[: options.metrics], options.nights)
        if options.fill_only:
            return
        for old in ("cache", "site"):
            shutil.rmtree(folder / old, ignore_errors=True)
        builds = {name: dict(zip(("seconds", "GB"), build(folder), strict=True)) for name in ("no caches", "again")}
        print(json.dumps({"build": builds}), flush=True)
        series = series_id(Series(*cases[-1].key, HARDWARE, "latency"))
        routes = ["today", "findings", "finding/f0", "suites", f"suite/suite_1/{HARDWARE}/eval/", "series"]
        routes += [f"series/{series}", "compare", "sweeps", "leaderboard", "releases"]
        size = sum(path.stat().st_size for path in (folder / "site").rglob("*")) / 1e6
        print(json.dumps({"site MB": round(size), "views": open_views(folder / "site", routes)}, indent=1))


if __name__ == "__main__":
    main()
