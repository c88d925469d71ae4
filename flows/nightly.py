"""The whole night."""

from prefect import flow

from nightbench.errors import IncompleteRun
from nightbench.records import Profile
from nightbench.tasks.measuring import aggregate, jobs_by_environment, measure, plan, set_up, summarise


@flow
def nightly(
    suites: list[str] | None = None,
    profile: Profile = "nightly",
    pattern: str | None = None,
    python: str | None = None,
    ref: str | None = None,
    label: str | None = None,
    resume: str | None = None,
) -> str:
    """Measure every suite in a fresh environment, store the results, and return the run's id."""
    run_id = resume or plan("nightly", suites, profile, pattern, python, ref, label)

    for environment, jobs in jobs_by_environment(run_id).items():
        if set_up(run_id, environment):
            for job in jobs:
                measure(run_id, job, return_state=True)  # one suite's trouble does not stop the others

    aggregate(run_id)
    if troubles := summarise(run_id):
        raise IncompleteRun(run_id, troubles)
    return run_id
