import json
import sys
from contextlib import suppress
from dataclasses import astuple, fields
from pathlib import Path
from typing import Annotated

import typer
lazy import jinja2

from nightbench.cli.options import SET_UP, FormatOption, PythonOption
from nightbench.errors import InputError, NightbenchError
from nightbench.report.tables import print_rows
lazy from nightbench.config.discovery import FILE_NAME
lazy from nightbench.config.loading import built_in, load_config
lazy from nightbench.report.progress import PrintedProgress
lazy from nightbench.runner.doctor import examine
lazy from nightbench.runner.repository import Repository
lazy from nightbench.runner.selftest import Row, prove

commands = typer.Typer()


@commands.command(rich_help_panel=SET_UP)
def init(
    torchbench: Annotated[
        str | None, typer.Option(metavar="REPO", help="Also run TorchBench, from this path or git URL.")
    ] = None,
) -> None:
    """Write a starter nightbench.toml and an example benchmark in this folder."""
    if Path(FILE_NAME).exists():
        raise InputError(f"{FILE_NAME} already exists. Edit it, or remove it first.")
    branch = None
    if Path("pyproject.toml").exists() or Path("setup.py").exists():
        with suppress(NightbenchError):
            branch = Repository(str(Path.cwd())).resolve("HEAD").ref
    templates = jinja2.Environment(loader=jinja2.PackageLoader("nightbench.cli"), keep_trailing_newline=True)
    templates.filters["tojson"] = lambda text: json.dumps(text, ensure_ascii=False)
    values = {"project": branch and ".", "branch": branch, "torchbench": torchbench, "built_in": built_in()}
    for path in (Path("benchmarks", "example.py"), Path(FILE_NAME)):
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(templates.get_template(f"{path.name}.jinja").render(values), encoding="utf-8")
            print(f"Wrote {path}")
    if not torchbench:
        print(f"TorchBench is off. To turn it on, uncomment the last two lines of {FILE_NAME}.")
    print("Next: nightbench run example")


@commands.command(rich_help_panel=SET_UP)
def doctor(output_format: FormatOption = "table") -> None:
    """Say what would spoil a measurement on this machine."""
    checks = list(examine(load_config()))
    print_rows(["check", "verdict", "found", "advice"], [astuple(check) for check in checks], output_format)
    if any(check.verdict == "problem" for check in checks):
        raise typer.Exit(NightbenchError.exit_code)


@commands.command(rich_help_panel=SET_UP)
def selftest(
    environments: Annotated[
        list[str] | None,
        typer.Option("--environment", metavar="NAME", help="Only this one, not all that suites use. Can be repeated."),
    ] = None,
    python: PythonOption = None,
    pattern: Annotated[str, typer.Option("-k", metavar="PATTERN", help="Only checks that match every word.")] = "",
    output_format: FormatOption = "table",
) -> None:
    """Prove that timing, waiting and memory are right on each device here. Stores nothing."""
    progress = PrintedProgress()
    rows = prove(load_config(), environments or [], python, pattern, progress)
    print_rows([field.name for field in fields(Row)], [astuple(row) for row in rows], output_format)
    sys.stdout.flush()
    passed, failed = (sum(row.verdict == verdict for row in rows) for verdict in ("pass", "fail"))
    if failed:
        raise NightbenchError(f"{failed} of {passed + failed} checks failed. Do not trust this machine's results yet.")
    progress.say(f"{passed} passed, and none failed.")
