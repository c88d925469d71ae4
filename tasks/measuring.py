"""The tasks of a run, from its plan to its summary. They pass ids, and find everything else in the store."""

from prefect import task
from prefect.artifacts import create_markdown_artifact

from nightbench.config.loading import load_config
from nightbench.records import Origin, Profile
from nightbench.report.progress import PrintedProgress
from nightbench.report.summary import Summary
from nightbench.runner import sweep
from nightbench.runner.runs import Job, Request, begin_run
from nightbench.store import Store


@task
def plan(
    origin: Origin,
    suites: list[str] | None,
    profile: Profile,
    pattern: str | None,
    python: str | None,
    ref: str | None,
    label: str | None,
) -> str:
    config = load_config()
    request = Request(jobs=[Job(name) for name in config.choose(suites)], pattern=pattern, python=python)
    return begin_run(config, Store(config.store), origin, request, profile=profile, label=label, ref=ref).id


def jobs_by_environment(run_id: str) -> dict[str, list[Job]]:
    config = load_config()
    grouped: dict[str, list[Job]] = {}
    for job in Request.of(Store(config.store).read_run(run_id)).jobs:
        grouped.setdefault(config.choose([job.suite])[job.suite].environment, []).append(job)
    return grouped


@task(task_run_name="set up {environment}")
def set_up(run_id: str, environment: str) -> bool:
    config = load_config()
    return sweep.set_up(config, Store(config.store), run_id, environment, PrintedProgress())


@task(task_run_name="measure {job.suite}")
def measure(run_id: str, job: Job) -> None:
    config = load_config()
    sweep.measure_suite(config, Store(config.store), run_id, job, PrintedProgress())


@task
def aggregate(run_id: str) -> None:
    """Seal the run's records, and bring DuckDB's index up to date."""
    store = Store(load_config().store)
    store.seal(run_id)
    store.connect().close()


@task
def summarise(run_id: str) -> list[str]:
    """Leave the summary in Prefect's UI, and return what makes the run incomplete."""
    summary = Summary(Store(load_config().store), run_id)
    create_markdown_artifact(summary.markdown(), key=f"{summary.run.origin}-summary", description=summary.headline())
    return summary.troubles
