"""The process in which a worker runs one flow run: Prefect's engine, tied to the worker's life, with the secrets."""

import gc
import logging
import os
import runpy
import sys

from nightbench.errors import NightbenchError
from nightbench.harness.keeper import die_with
lazy from nightbench.flows.secret_blocks import load_secrets

FLEET = "NIGHTBENCH_FLEET"
WORKER_PID = "NIGHTBENCH_WORKER_PID"
MEASURES = "NIGHTBENCH_WORKER_MEASURES"
STANDS_IN = "NIGHTBENCH_CPU_STANDS_IN"
# Between two garbage collections. At Python's own 700, they take a good part of the time to import Prefect.
YOUNG_OBJECTS = 100_000


def _is_unexplained(record: logging.LogRecord) -> bool:
    """Our own errors are in the flow run's final state, where a traceback would only bury them."""
    error = record.exc_info and record.exc_info[1]
    return not (isinstance(error, NightbenchError) or type(error).__name__ == "FailedRun")


if __name__ == "__main__":
    die_with(int(os.environ[WORKER_PID]))
    gc.set_threshold(YOUNG_OBJECTS)
    load_secrets(os.environ[FLEET], for_measuring=MEASURES in os.environ)
    for logger in ("prefect.engine", "prefect.flow_runs"):
        logging.getLogger(logger).addFilter(_is_unexplained)
    sys.modules.pop("prefect.engine", None)  # or runpy warns that it was imported before
    runpy.run_module("prefect.engine", run_name="__main__")
