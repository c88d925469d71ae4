"""Plans the run that follows a merge."""

from prefect import task

from nightbench.config.fleet import CommitConfig
from nightbench.config.loading import load_config
from nightbench.runner.merges import chosen_jobs, commit_settings, merged_revision
from nightbench.runner.runs import Request
from nightbench.tasks.fleet import begin, jobs_for


@task
def plan_commit(ref: str | None, given: CommitConfig) -> str:
    config = load_config()
    chosen = commit_settings(config, given)
    jobs = chosen_jobs(config, jobs_for(config, chosen.suites), chosen)
    revision = merged_revision(config, ref)
    return begin(
        config, "commit", Request(jobs=jobs, pattern=chosen.pattern), ref=revision.commit, on_branch=revision.ref
    )
