"""The cause of one finding, on demand. A night does the same for its own confirmed findings."""

from prefect import flow

from nightbench.tasks.aftermath import announce, name_cause
from nightbench.tasks.recovery import record_ending


@flow(on_failure=[record_ending], on_crashed=[record_ending], on_cancellation=[record_ending])
def bisect(finding_id: str) -> None:
    """Name the commit or the package behind a finding, and pass that on."""
    name_cause(finding_id)
    announce()
