import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
lazy import anyio

from nightbench.cli.options import FLEET, FormatOption
from nightbench.cli.prefect_settings import prepare_prefect
from nightbench.errors import InputError, NightbenchError
from nightbench.records import now
from nightbench.report.tables import print_rows
lazy from nightbench.config.discovery import find_file, locate
lazy from nightbench.config.fleet import CONTROL, DEFAULT_NAME, DEVICE_OF_TAG, kind_of, tags_of
lazy from nightbench.config.loading import load_config
lazy from nightbench.deployments import definitions
lazy from nightbench.deployments.serving import fleet_server, running_server
lazy from nightbench.deployments.worker import serve
lazy from nightbench.report.notifying import send_pending
lazy from nightbench.runner import machine
lazy from nightbench.runner.carrying import check_carriable
lazy from nightbench.runner.watching import watch
lazy from nightbench.store.shared import SharedStore

commands = typer.Typer()
FleetOption = Annotated[
    str | None, typer.Option(envvar="NIGHTBENCH_FLEET", help="fleet.name, where there is no nightbench.toml to say.")
]


@commands.command(rich_help_panel=FLEET)
def server(
    host: Annotated[str, typer.Option(help="Any but loopback needs PREFECT_SERVER_API_AUTH_STRING.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 4200,
    fleet: FleetOption = None,
) -> None:
    """Start Prefect, with the control worker that runs the deployed flows."""
    fleet = _fleet_name(fleet)
    prepare_prefect(quiet=False)
    with running_server(host, port) as url:
        print(f"Prefect is at {url}. To use it: export PREFECT_API_URL={url}/api", file=sys.stderr)
        _serve(fleet, {CONTROL})


@commands.command(rich_help_panel=FLEET)
def deploy(output_format: FormatOption = "table") -> None:
    """Create or update the pools, deployments, schedules and automations of nightbench.toml."""
    if not (file := find_file()):
        raise InputError("There is no nightbench.toml to deploy, here or above. `nightbench init` writes one.")
    config = load_config(file)
    config.choose(config.fleet.commit.suites)
    check_carriable(config)
    prepare_prefect(quiet=True)
    with fleet_server():
        pools = definitions.deploy(config, file)
    print_rows(["pool", "kind", "runs", "workers"], pools, output_format)
    sys.stdout.flush()
    print(f"The night begins at '{config.fleet.schedule}' ({config.fleet.timezone}).", file=sys.stderr)
    for pool, kind, _, online in pools:
        if not online:
            start = f"nightbench worker --tag {kind.replace('+', ' --tag ')}"
            start = f"`nightbench server` is one, or here: {start}" if kind == "control" else f"Start one: {start}"
            print(f"{pool} has no worker yet. {start}", file=sys.stderr)


@commands.command(rich_help_panel=FLEET)
def worker(
    tag: Annotated[list[str], typer.Option(help="What this machine has, such as gpu and h100. Can be repeated.")],
    cpu_stands_in: Annotated[
        bool, typer.Option("--cpu-stands-in", help="Take gpu or tpu work without the hardware, as CPU results.")
    ] = False,
    name: Annotated[str | None, typer.Option(help="Follows the host's name in Prefect's UI.")] = None,
    fleet: FleetOption = None,
) -> None:
    """Measure the suites whose tags this machine has. The tag `control` runs the flows themselves."""
    tags = {one for given in tag for one in tags_of(given)}
    name, fleet = name and kind_of(name), _fleet_name(fleet)
    for wanted in () if cpu_stands_in else sorted(tags & DEVICE_OF_TAG.keys()):
        if not machine.slots(DEVICE_OF_TAG[wanted]):
            raise InputError(
                f"This machine has no {wanted.upper()} device. To try the fleet without one, add --cpu-stands-in: "
                "its results are then recorded as the CPU's."
            )
    prepare_prefect(quiet=False)
    with fleet_server():
        _serve(fleet, tags, stands_in=cpu_stands_in, name=name)


@commands.command(rich_help_panel=FLEET)
def watchdog() -> None:
    """Record a missed or empty night and tell Slack, without Prefect. Exits with 3 if there is one."""
    config = load_config()
    store = SharedStore(config.store, 0)
    trouble = watch(store, config.fleet, now())
    send_pending(config, store)
    if trouble:
        raise NightbenchError(trouble.message)
    if sys.stderr.isatty():  # cron mails whatever is printed
        print("No night is missing or empty.", file=sys.stderr)


def _fleet_name(given: str | None) -> str:
    return (given or (load_config().fleet.name if find_file() else DEFAULT_NAME)).lower()


def _serve(fleet: str, tags: set[str], *, stands_in: bool = False, name: str | None = None) -> None:
    for variable in ("NIGHTBENCH_STORE", "NIGHTBENCH_CONFIG", "NIGHTBENCH_CACHE", "NIGHTBENCH_LOCKS"):
        if place := os.environ.get(variable):
            os.environ[variable] = locate(place, Path.cwd())  # flow runs start in another folder
    anyio.run(partial(serve, fleet, tags, stands_in=stands_in, name=name))
