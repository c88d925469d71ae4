"""A release: the whole sweep, against the baseline, and one verdict."""

from prefect import flow

from nightbench.tasks.aftermath import announce
from nightbench.tasks.measuring import aggregate, measure_all, run_to_carry_on
from nightbench.tasks.recovery import record_ending
from nightbench.tasks.releasing import compare_all, decide, plan_release


@flow(on_failure=[record_ending], on_crashed=[record_ending], on_cancellation=[record_ending])
def release(
    candidate: str | None = None, baseline: str | None = None, label: str | None = None, resume: str | None = None
) -> dict[str, str]:
    """Measure the candidate and the baseline on the same workers, and return the `verdict`, `why` and `run_id`."""
    run_id = plan_release(candidate, baseline, label, run_to_carry_on(resume))

    measure_all(run_id)
    compare_all(run_id)
    aggregate(run_id)

    outcome = decide(run_id)
    announce()
    return outcome
