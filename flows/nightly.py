"""The whole night."""

from prefect import flow

from nightbench.config.loading import load_config
from nightbench.errors import IncompleteRun
from nightbench.records import Profile
from nightbench.runner.runs import Request
from nightbench.tasks.aftermath import follow_up
from nightbench.tasks.fleet import jobs_for
from nightbench.tasks.measuring import aggregate, measure_all, plan, run_to_carry_on, summarise
from nightbench.tasks.recovery import ping_heartbeat, record_ending


@flow(on_failure=[record_ending], on_crashed=[record_ending], on_cancellation=[record_ending])
def nightly(
    suites: list[str] | None = None,
    profile: Profile = "nightly",
    pattern: str | None = None,
    python: str | None = None,
    ref: str | None = None,
    label: str | None = None,
    resume: str | None = None,
) -> str:
    """Measure every suite in a fresh environment on its workers, judge the results, and return the run's id."""
    if not (run_id := run_to_carry_on(resume)):
        request = Request(jobs=jobs_for(load_config(), suites), pattern=pattern, python=python)
        run_id = plan("nightly", request, profile, ref, label)

    measure_all(run_id)
    aggregate(run_id)
    troubles = summarise(run_id)
    ping_heartbeat(run_id)
    follow_up(run_id)

    if troubles:
        raise IncompleteRun(run_id, troubles)
    return run_id
