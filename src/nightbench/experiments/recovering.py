"""Says what ended a finding."""

from collections.abc import Sequence
from contextlib import suppress

from nightbench.analysis.findings import Cause, Finding
from nightbench.config.loading import Config
from nightbench.errors import NightbenchError
from nightbench.records import Run
from nightbench.runner.repository import Repository


def remedy(config: Config, finding: Finding, runs: Sequence[Run]) -> Cause:
    """The commit of the first run that was well again, and the one that reverted a culprit if git knows of any."""
    well = next((run.commit for run in runs if run.timestamp == finding.recovered_at), None)
    reverts = [f"--grep=This reverts commit {one.commit}" for one in finding.cause.culprits if one.commit]
    reverted_by = None
    if well and reverts and config.project:
        with suppress(NightbenchError):  # the recovery is news without it
            repository = Repository(config.project.repo)
            repository.fetch()
            reverted_by = repository.git("rev-list", "-1", *reverts, f"{finding.cause.good_commit}..{well}") or None
    return Cause(recovered_commit=well, reverted_by=reverted_by)
