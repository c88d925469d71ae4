from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from nightbench.cli.options import SET_UP, FormatOption
from nightbench.errors import InputError, NightbenchError

commands = typer.Typer()


@commands.command(rich_help_panel=SET_UP)
def init(
    torchbench: Annotated[
        str | None, typer.Option(metavar="REPO", help="Also run TorchBench, from this path or git URL.")
    ] = None,
) -> None:
    """Write a starter nightbench.toml and an example benchmark in this folder."""
    import json

    import jinja2

    from nightbench.config.discovery import FILE_NAME
    from nightbench.config.loading import built_in
    from nightbench.runner.repository import Repository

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
    from dataclasses import astuple

    from nightbench.config.loading import load_config
    from nightbench.report.tables import print_rows
    from nightbench.runner.doctor import examine

    checks = list(examine(load_config()))
    print_rows(["check", "verdict", "found", "advice"], [astuple(check) for check in checks], output_format)
    if any(check.verdict == "problem" for check in checks):
        raise typer.Exit(NightbenchError.exit_code)
