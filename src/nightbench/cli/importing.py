from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from nightbench.cli.options import DATA, FormatOption, LabelOption
from nightbench.errors import InputError
from nightbench.report.tables import print_json, print_rows
from nightbench.report.text import counted, printable
lazy from nightbench.config.discovery import default_store
lazy from nightbench.formats.importing import Imported, import_files
lazy from nightbench.formats.rows import Supplied
lazy from nightbench.formats.supplying import supply
lazy from nightbench.store import Store

commands = typer.Typer()
_MOST_LISTED_FILES = 20


def _lacking(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="What a file lacks")


@commands.command("import", rich_help_panel=DATA)
def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Each is recognised by its content.")],
    label: LabelOption = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Store the results under this suite.")] = None,
    time: Annotated[str | None, _lacking("TIME", "When it was measured. By default, the file's date.")] = None,
    commit: Annotated[str | None, _lacking("SHA", "The revision that was measured.")] = None,
    hardware: Annotated[str | None, _lacking("NAME", "What it ran on.")] = None,
    unit: Annotated[list[str] | None, _lacking("[METRIC=]UNIT", "The unit of values without one.")] = None,
    higher: Annotated[list[str] | None, _lacking("METRIC", "A metric for which higher is better.")] = None,
    param: Annotated[list[str] | None, _lacking("NAME[=VALUE]", "A parameter: a CSV column, or a fixed value.")] = None,
    ignore: Annotated[list[str] | None, _lacking("COLUMN", "A column of a plain CSV to leave out.")] = None,
    timezone: Annotated[str | None, _lacking("ZONE", "Of times that name none. By default, UTC.")] = None,
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, _lacking("dmy|mdy|ymd", "For 01/02/2024.")] = None,
    decimal: Annotated[Literal["point", "comma"] | None, _lacking("point|comma", "For 1,234 or 1.234.")] = None,
    rename_hardware: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Give a file's hardware the name that it has here.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Correct stored values that differ.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read and check the files, and store nothing.")] = False,
    output_format: FormatOption = "table",
) -> None:
    """Add other tools' result files to the store. Importing a file again adds only what is new in it."""
    supplied = supply(
        label=label,
        suite=suite,
        time=time,
        commit=commit,
        hardware=hardware,
        unit=unit or (),
        higher=higher or (),
        param=param or (),
        ignore=ignore or (),
        timezone=timezone,
        date_order=date_order,
        decimal=decimal,
        rename_hardware=rename_hardware or (),
    )
    try:
        done = import_files(Store(default_store()), files, supplied, replace=replace, dry_run=dry_run)
    except InputError as error:
        raise InputError(printable(f"{error}\nNothing was imported.")) from None
    columns = ["file", "format", "rows", "runs"]
    rows = [[str(file.path), file.format, file.rows, len(file.runs)] for file in done.files]
    if output_format == "json":
        print_json(vars(done) | {"files": [dict(zip(columns, row, strict=True)) for row in rows]})
    elif output_format != "table" or len(rows) <= _MOST_LISTED_FILES:
        print_rows(columns, rows, output_format)
    typer.echo(_outcome(done, dry_run), err=output_format != "table")
    for remark in _remarks(done, supplied):
        typer.echo(printable(remark), err=True)


def _outcome(done: Imported, dry_run: bool) -> str:
    read = f"Read {counted(sum(file.rows for file in done.files), 'row')} in {counted(done.runs, 'run')}"
    if done.failures:
        read += f", with {counted(done.failures, 'result')} failed or skipped"
    if not done.added:
        return f"{read}. Added nothing: the store has them all."
    known = f"; the store had the other {done.results - done.added:,}" if done.added < done.results else ""
    return f"{read}. {'Would add' if dry_run else 'Added'} {counted(done.added, 'result')}{known}."


def _remarks(done: Imported, supplied: Supplied) -> list[str]:
    """What was assumed, and which options found nothing to fill in."""
    remarks = []
    if done.added and (undated := [file for file in done.files if file.undated]):
        more = f" and {len(undated) - 1:,} more" if undated[1:] else ""
        remarks.append(f"No time is given in {undated[0].path}{more}, so the file's date stands in. --time sets it.")
    if units := sorted({unit for file in done.files for unit in file.kept_units}):
        remarks.append(f"These units are not known, and were kept as written: {', '.join(units[:10])}.")
    hardware = {name for file in done.files for name in file.hardware}
    names = ", ".join(f"'{name}'" for name in sorted(hardware))
    if supplied.hardware and supplied.hardware not in hardware:
        remarks.append(f"--hardware was not used, since the results name theirs: {names}. See --rename-hardware.")
    remarks += [f"No hardware is named '{old}', only {names}." for old in supplied.renamed_hardware.keys() - hardware]
    return remarks
