from pathlib import Path
from typing import Annotated, Literal

import typer

from nightbench.cli.options import DATA, SuitesOption
from nightbench.errors import InputError
from nightbench.report.text import counted
lazy from nightbench.config.discovery import default_store
lazy from nightbench.formats import exporting
lazy from nightbench.report.output import writing
lazy from nightbench.store import Store

commands = typer.Typer()
Written = Literal["csv", "parquet", "pytorch-v3"]
_BY_SUFFIX: dict[str, Written] = {".parquet": "parquet", ".json": "pytorch-v3"}


@commands.command(rich_help_panel=DATA)
def export(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default, standard output.")
    ] = None,
    export_format: Annotated[
        Written | None, typer.Option("--format", case_sensitive=False, help="By default the file's suffix, or CSV.")
    ] = None,
    label: Annotated[str | None, typer.Option(help="Only the runs with this label, such as one release.")] = None,
    suites: SuitesOption = None,
) -> None:
    """Write the history, or one release, as CSV, Parquet or PyTorch v3 records."""
    chosen = export_format or _BY_SUFFIX.get(output.suffix.lower() if output else "", "csv")
    if output and not export_format and output.suffix.lower() not in (".csv", "", *_BY_SUFFIX):
        raise InputError(f"The suffix of {output} names no format. Use .csv, .parquet or .json, or give --format.")
    with writing(output, binary=chosen == "parquet") as draft:
        count = exporting.export(Store(default_store()), draft, chosen, label, suites or ())
    typer.echo(f"Exported {counted(count, 'result')}{f' to {output}' if output else ''}.", err=True)
