from typing import Annotated

import typer

from nightbench.cli.options import DATA, FormatOption
from nightbench.report.tables import print_rows
lazy from nightbench.config.discovery import default_store
lazy from nightbench.store import Store
lazy from nightbench.store.frames import selecting

commands = typer.Typer()


@commands.command(rich_help_panel=DATA)
def sql(
    query: Annotated[str, typer.Argument(help="For example: SELECT * FROM results LIMIT 10")],
    output_format: FormatOption = "table",
) -> None:
    """Query the store with DuckDB. Views: results, runs, plans, missing, environments, measurements, samples, notes."""
    with selecting(Store(default_store()), query) as cursor:
        print_rows([column[0] for column in cursor.description], cursor.fetchall(), output_format)
