"""What follows a run's measurements: findings, their confirmation and cause, and the news of them."""

from collections import Counter
from collections.abc import Sequence

from prefect import task

from nightbench.analysis.findings import Outcome, Suspect
from nightbench.config.loading import load_config
from nightbench.errors import InputError
from nightbench.experiments.bisecting import bisect_finding, is_worth_bisecting, telling_change
from nightbench.experiments.confirming import confirm_job, job_of, store_suspects, stored_outcomes
from nightbench.experiments.judging import judge_run
from nightbench.report.news import news_markdown
from nightbench.report.notifying import send_pending
from nightbench.report.site import refresh_site
from nightbench.store.findings import find, load_findings
from nightbench.tasks.fleet import FlowProgress, Piece, on_worker, on_workers, open_store
from nightbench.tasks.prefect_api import leave_artifact


def follow_up(run_id: str) -> None:
    """The alert goes out first, since a bisection can take long, and its cause follows."""
    to_bisect = judge(run_id)
    announce()
    for finding_id in to_bisect:
        if name_cause(finding_id, return_state=True).is_completed():
            announce()


@task
def judge(run_id: str) -> list[str]:
    """Detect, measure the suspects again where they ran, and store the findings. Return those to bisect."""
    config = load_config()
    store = open_store(config)

    def confirm(suspects: Sequence[Suspect]) -> dict[Suspect, Outcome | None]:
        jobs = store_suspects(store, run_id, suspects)
        sharing = Counter(job.worker for job in jobs)
        budget = config.compare.confirm_budget
        pieces = [Piece(job, confirm_job, {"seconds": budget / sharing[job.worker]}) for job in jobs]
        for error in filter(None, on_workers(run_id, pieces, config)):
            FlowProgress().say(f"Some suspects stay unconfirmed: {error}")
        return stored_outcomes(store, run_id, suspects)

    judgement = judge_run(config, store, run_id, confirm if config.compare.confirm else None)
    store.seal(run_id)
    if news := news_markdown(judgement.new, judgement.recovered):
        leave_artifact("findings", news)
    return [finding.id for finding in judgement.new if is_worth_bisecting(finding)][: config.compare.bisections]


@task(task_run_name="bisect {finding_id}")
def name_cause(finding_id: str) -> None:
    """Bisect on the worker that raised the finding, and store the cause with it."""
    store = open_store(load_config())
    finding = find(load_findings(store), finding_id)
    if not (job := job_of(store.read_run(finding.raised_run), telling_change(finding).series)):
        raise InputError(f"The run that raised finding {finding.id} did not measure its case.")
    try:
        on_worker(finding.raised_run, job, bisect_finding, finding_id=finding.id)
    finally:
        store.seal(finding.raised_run)
    leave_artifact("bisection", news_markdown([find(load_findings(store), finding.id)], []))


@task
def announce() -> None:
    """Refresh the dashboard, and then send what Slack has not heard yet, so that its links work."""
    config = load_config()
    store = open_store(config)
    refresh_site(config, store)
    send_pending(config, store)
