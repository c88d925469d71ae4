from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING

import typer

from nightbench.cli.options import (
    MEASURE,
    FormatOption,
    LabelOption,
    PatternOption,
    ProfileOption,
    PythonOption,
    RefOption,
    ResumeOption,
    SuitesOption,
)
from nightbench.cli.prefect_settings import prepare_prefect
from nightbench.cli.run import conclude
from nightbench.errors import IncompleteRun, NightbenchError

if TYPE_CHECKING:
    from nightbench.config.loading import Config
    from nightbench.report.tables import Format

commands = typer.Typer()


@commands.command(rich_help_panel=MEASURE)
def nightly(
    suites: SuitesOption = None,
    pattern: PatternOption = None,
    profile: ProfileOption = "nightly",
    python: PythonOption = None,
    ref: RefOption = None,
    label: LabelOption = None,
    resume: ResumeOption = None,
    output_format: FormatOption = "table",
) -> None:
    """The whole night, as a Prefect flow. It starts its own server if none is configured."""
    from nightbench.config.loading import load_config
    from nightbench.runner.runs import run_to_resume
    from nightbench.store import Store

    config = load_config()
    config.choose(suites)  # a mistake is reported before the server's wait
    resume = resume and run_to_resume(Store(config.store), resume, "nightly")
    parameters = {"suites": suites, "profile": profile, "pattern": pattern, "python": python, "ref": ref}
    run_flow(config, "nightly", parameters | {"label": label, "resume": resume}, output_format)


def run_flow(config: Config, name: str, parameters: Mapping[str, object], output_format: Format) -> None:
    """Run the flow of that name in this process, and print its run's summary."""
    from nightbench.store import Store

    print("Starting Prefect", file=sys.stderr)
    prepare_prefect(quiet=True)
    from nightbench.flows.server import prefect_server

    flow = getattr(import_module(f"nightbench.flows.{name}"), name)
    try:
        with prefect_server():
            run_id = flow(**parameters)
    except IncompleteRun as incomplete:
        run_id = incomplete.run_id
    except KeyboardInterrupt:
        raise NightbenchError(f"Interrupted. To measure the rest: nightbench {name} --resume last") from None
    conclude(Store(config.store), run_id, output_format)
