from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import DATA
lazy from nightbench.config.discovery import locate
lazy from nightbench.config.loading import load_config
lazy from nightbench.redaction import without_credentials
lazy from nightbench.report.site import build_site, site_location
lazy from nightbench.store import Store

commands = typer.Typer()


@commands.command(rich_help_panel=DATA)
def report(
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="A folder or a bucket's URL. By default, site in the store."
        ),
    ] = None,
    show: Annotated[bool, typer.Option("--open", help="Open it in a browser.")] = False,
) -> None:
    """Build the dashboard, a static site that needs no server, and print where its page is."""
    config = load_config()
    store = Store(config.store)
    location = locate(output, Path.cwd()) if output else site_location(config, store)
    build_site(config, store, location)
    page = without_credentials(f"{location.rstrip('/')}/index.html")
    print(page)
    if show:
        typer.launch((config.report.url or page) if "://" in page else page)
