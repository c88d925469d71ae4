import sys
from typing import Annotated

import typer

from nightbench.cli.nightly import run_flow
from nightbench.cli.options import MEASURE, FormatOption, PatternOption, ResumeOption, SuitesOption
from nightbench.cli.prefect_settings import prepare_prefect
from nightbench.records import DeviceKind
lazy from nightbench.config.loading import load_config
lazy from nightbench.deployments.serving import fleet_server, queue_flow
lazy from nightbench.runner.merges import merged_revision
lazy from nightbench.runner.runs import run_to_resume
lazy from nightbench.store import Store

commands = typer.Typer()


@commands.command(rich_help_panel=MEASURE)
def commit(
    ref: Annotated[str | None, typer.Argument(help="By default, the head of the tracked branch.")] = None,
    suites: SuitesOption = None,
    workers: Annotated[list[str] | None, typer.Option("--worker", help="Only on this kind. Can be repeated.")] = None,
    device: Annotated[
        DeviceKind | None, typer.Option(case_sensitive=False, help="Only suites for this device.")
    ] = None,
    pattern: PatternOption = None,
    queue: Annotated[
        bool, typer.Option("--queue", help="Leave it to the fleet, print the flow run's id and do not wait.")
    ] = False,
    resume: ResumeOption = None,
    output_format: FormatOption = "table",
) -> None:
    """Measure one commit on the suites that fleet.commit chooses, as after a merge."""
    config = load_config()
    resume = resume and run_to_resume(Store(config.store), resume, "commit")
    parameters = dict(ref=ref, suites=suites, workers=workers, device=device, pattern=pattern, resume=resume)  # noqa: C408
    if not queue:
        config.choose(suites or config.fleet.commit.suites)  # a mistake is reported before the server's wait
        merged_revision(config, ref)
        run_flow(config, "commit", parameters, output_format)
        return
    prepare_prefect(quiet=True)
    with fleet_server():
        flow_run = queue_flow(config.fleet.name, "commit", parameters)
    print("Queued.", file=sys.stderr)
    print(flow_run)
