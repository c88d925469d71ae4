"""What follows a run's measurements."""

from prefect import task

from nightbench.config.loading import load_config
from nightbench.experiments.judging import judge_run
from nightbench.store import Store


@task
def judge(run_id: str) -> None:
    config = load_config()
    judge_run(config, Store(config.store), run_id)


def follow_up(run_id: str) -> None:
    judge(run_id)
