"""Times each view of a large store's dashboard in Chromium. command_speed.py times the build.

    python benchmarks/dashboard_speed.py [--series 10000] [--nights 365]

The targets: a first page of under 2 MB, and any view within a second.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from made_up_store import HARDWARE, Nights
from playwright.sync_api import sync_playwright

from nightbench.analysis.findings import Series
from nightbench.config.loading import Config
from nightbench.report.site import build_site
from nightbench.report.site_results import series_id
from nightbench.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from chromium import FLAGS

WHEN_READY = """async () => {
    while (document.querySelector("main")?.ariaBusy !== "false") await new Promise(requestAnimationFrame);
    return performance.now();
}"""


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
    options = parser.parse_args()
    nights = Nights(options.series, options.nights + 1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["NIGHTBENCH_CACHE"] = str(folder / "cache")
        nights.write_past(folder / "store")
        config = Config(folder=folder, store=str(folder / "store"))
        build_site(config, Store(config.store), str(folder / "site"))
        series = series_id(Series(*nights.cases[-1].key, HARDWARE, "latency"))
        routes = ["today", "findings", "finding/f00001", "suites", f"suite/suite_1/{HARDWARE}/eval/", "series"]
        routes += [f"series/{series}", "compare", "sweeps", "leaderboard", "releases"]
        size = sum(path.stat().st_size for path in (folder / "site").rglob("*")) / 1e6
        print(json.dumps({"site MB": round(size), "views": open_views(folder / "site", routes)}, indent=1))


if __name__ == "__main__":
    main()
