import sys
from collections.abc import Mapping
from importlib import import_module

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
from nightbench.report.tables import Format
lazy from nightbench.config.loading import Config, load_config
lazy from nightbench.flows.server import prefect_server
lazy from nightbench.runner.runs import run_to_resume
lazy from nightbench.store import Store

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
    config = load_config()
    config.choose(suites)  # a mistake is reported before the server's wait
    resume = resume and run_to_resume(Store(config.store), resume, "nightly")
    parameters = {"suites": suites, "profile": profile, "pattern": pattern, "python": python, "ref": ref}
    run_flow(config, "nightly", parameters | {"label": label, "resume": resume}, output_format)


def run_flow(config: Config, name: str, parameters: Mapping[str, object], output_format: Format) -> None:
    """Run the flow of that name in this process, and print its run's summary."""
    print("Starting Prefect", file=sys.stderr)
    prepare_prefect(quiet=True)
    try:
        with prefect_server(module := f"nightbench.flows.{name}"):
            run_id = getattr(import_module(module), name)(**parameters)
    except IncompleteRun as incomplete:
        run_id = incomplete.run_id
    except KeyboardInterrupt:
        raise NightbenchError(f"Interrupted. To measure the rest: nightbench {name} --resume last") from None
    conclude(Store(config.store), run_id, output_format)
