"""Notices what no other flow is there to report."""

from prefect import flow

from nightbench.tasks.recovery import check_last_night, settle_flows


@flow
def watchdog() -> None:
    """Resume or close the runs whose flows died, and record a missed or empty night."""
    settle_flows()
    check_last_night()
