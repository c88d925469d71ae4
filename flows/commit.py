"""A chosen part of the night, after each merge."""

from prefect import flow

from nightbench.config.fleet import CommitConfig
from nightbench.errors import IncompleteRun
from nightbench.records import DeviceKind
from nightbench.tasks.aftermath import follow_up
from nightbench.tasks.commits import plan_commit
from nightbench.tasks.measuring import aggregate, measure_all, run_to_carry_on, summarise
from nightbench.tasks.recovery import record_ending


@flow(on_failure=[record_ending], on_crashed=[record_ending], on_cancellation=[record_ending])
def commit(
    ref: str | None = None,
    suites: list[str] | None = None,
    workers: list[str] | None = None,
    device: DeviceKind | None = None,
    pattern: str | None = None,
    resume: str | None = None,
) -> str:
    """Measure one commit on the chosen suites and devices, judge the results, and return the run's id."""
    chosen = CommitConfig(suites=suites or [], workers=workers or [], device=device, pattern=pattern)
    run_id = run_to_carry_on(resume) or plan_commit(ref, chosen)

    measure_all(run_id)
    aggregate(run_id)
    troubles = summarise(run_id)
    follow_up(run_id)

    if troubles:
        raise IncompleteRun(run_id, troubles)
    return run_id
