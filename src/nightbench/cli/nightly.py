import sys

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
    store = Store(config.store)
    resume = resume and run_to_resume(store, resume, "nightly")
    print("Starting Prefect", file=sys.stderr)
    prepare_prefect(quiet=True)
    from nightbench.flows.nightly import nightly as nightly_flow
    from nightbench.flows.server import prefect_server

    try:
        with prefect_server():
            run_id = nightly_flow(suites, profile, pattern, python, ref, label, resume)
    except IncompleteRun as incomplete:
        run_id = incomplete.run_id
    except KeyboardInterrupt:
        raise NightbenchError("Interrupted. To measure the rest: nightbench nightly --resume last") from None
    conclude(store, run_id, output_format)
