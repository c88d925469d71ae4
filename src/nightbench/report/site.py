"""Builds the dashboard: one page, and the files that its views load."""

import sys
import tempfile
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
lazy import vl_convert

from nightbench.config.discovery import locate
from nightbench.config.loading import Config
from nightbench.errors import NightbenchError
from nightbench.paths import cache_folder
from nightbench.records import now
from nightbench.redaction import redact
from nightbench.report import charts
from nightbench.report.site_details import add_details
from nightbench.report.site_files import Draft, destination, to_json, unwritable
from nightbench.report.site_findings import add_findings, add_releases
from nightbench.report.site_links import commit_template
from nightbench.report.site_results import load_results
from nightbench.report.site_series import add_catalog
from nightbench.report.site_suites import grouped, suite_summaries
from nightbench.report.site_sweeps import leaderboard, sweeps
from nightbench.report.site_today import today
from nightbench.report.text import printable
from nightbench.store import Store
from nightbench.store.files import replacing
from nightbench.store.findings import read_findings
from nightbench.store.history import tracked_runs
from nightbench.store.releases import read_verdicts

_FINDINGS_ON_FIRST_PAGE = 10
# A browser loads no modules from a folder, so these are joined into one script, in this order.
_SCRIPTS = (
    *("format", "elements", "data", "controls", "charts"),
    *("today", "findings", "suites", "series", "point", "compare", "sweeps", "leaderboard", "releases"),
    "main",
)


def refresh_site(config: Config, store: Store) -> None:
    """Bring the configured dashboard up to date. A failure is reported, and is not raised."""
    if not config.report.refresh:
        return
    try:
        build_site(config, store, site_location(config, store))
    except Exception as error:  # the night's results are safe, and the last site still stands
        why = str(error) if isinstance(error, NightbenchError) else f"{type(error).__name__}: {error}"
        print(printable(redact(f"warning: The dashboard was not refreshed. {why}")), file=sys.stderr)


def site_location(config: Config, store: Store) -> str:
    return locate(config.report.output, config.folder) if config.report.output else f"{store.location.rstrip('/')}/site"


def build_site(config: Config, store: Store, location: str) -> None:
    """Write the site to a folder or an fsspec URL."""
    target = destination(location)
    try:
        target.check()
        with tempfile.TemporaryDirectory(prefix="nightbench-site-") as folder:
            draft = Draft(Path(folder))
            target.publish(draft, _page(config, draft, _add_data(config, store, draft)))
    except OSError as error:
        raise unwritable(location, error) from None


def _add_data(config: Config, store: Store, draft: Draft) -> dict[str, Any]:
    """Write the data, and return the little that the page itself holds."""
    with store.connect(samples=True) as connection:
        runs, findings = tracked_runs(connection), read_findings(connection)
        results = load_results(connection, runs, config.report.max_results)
        details = add_details(draft, connection, results.history, config.report.details_mib << 20, store.cache("site"))
        catalog = add_catalog(draft, connection, results, findings, details)
        releases, state = add_releases(draft, read_verdicts(connection)), today(store, connection, runs, results)
    rows, groups = add_findings(draft, findings), list(grouped(results))
    still_open = [row for row in rows if row["open"]]
    parts = {
        "findings": rows,
        "releases": releases,
        "suites": suite_summaries(results, groups),
        "sweeps": sweeps(groups),
        "leaderboard": leaderboard(results),
        "charts": charts.all_charts(),
    }
    written = {name: draft.add_data(name, data) for name, data in parts.items()}
    return state | {
        "built": now(),
        "staleAfter": config.report.stale_after * 1000,
        "commitUrl": commit_template(config),
        "runs": len(runs),
        "runsShown": len(results.history.runs),
        "open": len(still_open),
        "muted": sum(finding.state == "muted" for finding in findings),
        "findings": still_open[:_FINDINGS_ON_FIRST_PAGE],
        "release": releases[0] | {"blockers": []} if releases else None,
        "files": written | {"catalog": catalog, "vega": draft.add("vega", "js", _scoped(_vega()))},
    }


def _page(config: Config, draft: Draft, summary: dict[str, Any]) -> str:
    package = files("nightbench.report")
    scripts = (package.joinpath("static", f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    template: jinja2.Template = jinja2.Template(
        package.joinpath("templates", "site.html.jinja").read_text("utf-8"), autoescape=True
    )
    return template.render(
        title=config.report.title or "nightbench",
        style=draft.add("style", "css", package.joinpath("static", "site.css").read_text("utf-8")),
        script=draft.add("app", "js", _scoped("\n".join(scripts))),
        summary=to_json(summary).replace("<", "\\u003c"),  # so that no text can end its script element
    )


def _scoped(script: str) -> str:
    """With its names kept to itself, as a module's are."""
    return f'(() => {{\n"use strict";\n{script}\n}})();\n'


def _vega() -> str:
    """Vega and Vega-Lite as vl-convert carries them. Bundling takes seconds, so it is done once."""
    cached = cache_folder("vega") / f"embed-{version('vl-convert-python')}.js"
    if not cached.exists():
        with replacing(cached) as draft:
            draft.write_text(vl_convert.javascript_bundle("document.currentScript.data = vegaEmbed;"), "utf-8")
    return cached.read_text("utf-8")
