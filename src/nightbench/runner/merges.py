"""What is measured after a merge, and on which branch's history it belongs."""

from nightbench.config.fleet import DEVICE_OF_TAG, CommitConfig, tags_of
from nightbench.config.loading import Config
from nightbench.errors import InputError
from nightbench.runner.repository import Repository, Revision
from nightbench.runner.runs import Job


def commit_settings(config: Config, given: CommitConfig) -> CommitConfig:
    """[fleet.commit], with what was given for this commit in its place."""
    return config.fleet.commit.model_copy(update={key: value for key, value in given if value})


def chosen_jobs(config: Config, jobs: list[Job], chosen: CommitConfig) -> list[Job]:
    def is_chosen(job: Job) -> bool:
        suite = config.suites[job.suite]
        kinds = [tags_of(kind) for kind in ([job.worker] if job.worker else suite.worker)]
        if chosen.workers and not any(tags_of(wanted) <= kind for wanted in chosen.workers for kind in kinds):
            return False
        implied = {DEVICE_OF_TAG[tag] for kind in kinds for tag in kind if tag in DEVICE_OF_TAG}
        return not chosen.device or chosen.device in ({suite.device} if suite.device else implied or {"cpu"})

    if not (left := list(filter(is_chosen, jobs))):
        wanted = " and ".join(filter(None, [" or ".join(chosen.workers), chosen.device]))
        raise InputError(f"None of {', '.join(job.key for job in jobs)} is for {wanted}. See [fleet.commit].")
    return left


def merged_revision(config: Config, ref: str | None) -> Revision:
    """A commit that is on the tracked branch counts towards that branch, by whatever name it was given."""
    if not config.project:
        raise InputError("There are no commits to measure: add a [project] to nightbench.toml.")
    repository = Repository(config.project.repo)
    tracked = repository.resolve(config.project.ref)
    revision = repository.resolve(ref) if ref else tracked
    unmerged = repository.git("rev-list", "--max-count=1", revision.commit, f"^{tracked.commit}")
    return revision if unmerged else Revision(revision.commit, tracked.ref)
