"""What a worker does: one piece of a run's work, with nothing but the store to go on."""

import os
from importlib import import_module
from importlib.metadata import version
from typing import Any

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import State
from prefect.states import Failed

from nightbench.config.loading import Config
from nightbench.errors import InputError, NightbenchError
from nightbench.flows.launch import STANDS_IN
from nightbench.redaction import redact
from nightbench.runner.carrying import unpacked
from nightbench.runner.infrastructure import full_folder
from nightbench.runner.runs import Job
from nightbench.store.shared import SharedStore
from nightbench.tasks.fleet import PASSING
from nightbench.tasks.sending import REFUSED


@flow
def work(
    store: str,
    run_id: str,
    carried: str,
    job: dict[str, str],
    function: str,
    arguments: dict[str, Any],
    outage: float,
    nightbench: str,
) -> State[None] | None:
    """One piece of a run's work. Other flows start it."""
    module, _, name = function.partition(":")
    try:
        if (own := version("nightbench")) != nightbench:  # the harness is part of what is measured
            raise InputError(f"The flow has nightbench {nightbench}, and the worker {own}. Install the same on both.")
        if not module.startswith("nightbench."):
            raise InputError(f"{function} is not a function of nightbench.")
        shared = SharedStore(os.environ.get("NIGHTBENCH_STORE") or store, outage)  # it may be mounted elsewhere here
        _require_run(shared, run_id)
        with unpacked(shared, carried) as config:
            getattr(import_module(module), name)(_as_here(config), shared, run_id, Job(**job), **arguments)
    except (NightbenchError, OSError) as error:
        full = full_folder()
        get_run_logger().error(message := redact(f"No space left on device in {full}: {error}" if full else str(error)))
        return Failed(name="Failed" if full or isinstance(error, PASSING) else REFUSED, message=message)
    return None


def _require_run(store: SharedStore, run_id: str) -> None:
    try:
        store.read_run(run_id)
    except InputError:
        raise InputError(
            f"The run is not in the store {store}. Workers need the flow's store: use a shared folder or S3, "
            "and set NIGHTBENCH_STORE on a worker that has it under another path."
        ) from None


def _as_here(config: Config) -> Config:
    """Where the CPU stands in, it is the device of every suite that does not demand another."""
    if not os.environ.get(STANDS_IN):
        return config
    suites = {name: suite.model_copy(update={"device": suite.device or "cpu"}) for name, suite in config.suites.items()}
    return config.model_copy(update={"suites": suites})
