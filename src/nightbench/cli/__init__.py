"""The command line. Each module here that has a Typer named `commands` adds them.

Such a module imports the rest of nightbench lazily, so that each command pays only for what it uses.
"""

import gc
import io
import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
from typer.core import TyperGroup

from nightbench.cli.options import PANELS
from nightbench.errors import NightbenchError
from nightbench.report.text import printable


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        """In the order of the panels of --help."""
        panels = {name: getattr(command, "rich_help_panel", None) for name, command in self.commands.items()}
        return sorted(panels, key=lambda name: (*PANELS, None).index(panels[name]))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("nightbench"))
        raise typer.Exit


def _options(
    config: Annotated[Path | None, typer.Option(help="A configuration other than the nearest nightbench.toml.")] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Nightly benchmarks and release gates for PyTorch projects."""
    if config:
        os.environ["NIGHTBENCH_CONFIG"] = str(config.absolute())


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_Commands, callback=_options, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for module in pkgutil.iter_modules(__path__):
        if commands := getattr(import_module(f"{__name__}.{module.name}"), "commands", None):
            app.add_typer(commands)
    return app


def main() -> None:
    gc.set_threshold(100_000)  # imports and large results make many objects, and hardly any garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)  # µ and × must not fail a verdict
    try:
        build_app()(prog_name="nightbench")
    except NightbenchError as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
    except Exception:
        # Python's own exit code, 1, would read as "a regression was found".
        sys.excepthook(*sys.exc_info())
        sys.exit(NightbenchError.exit_code)
