"""Wording that the dashboard and Slack share, beyond that of the terminal."""

from nightbench.analysis.findings import Finding
from nightbench.report.findings import confirmation, measured
from nightbench.runner.troubles import TroubleKind

_TROUBLE_NAMES: dict[TroubleKind, str] = {
    "missed": "Missed night",
    "empty": "Nothing measured",
    "no_worker": "No worker",
    "worker_lost": "Worker lost",
    "setup": "Set-up failed",
    "incomplete": "Incomplete run",
    "broken": "Many cases broke",
    "crashed": "Flow crashed",
    "cancelled": "Run cancelled",
    "failed": "Flow failed",
}


def trouble_name(kind: TroubleKind) -> str:
    """A kind that a later release has added is shown by its own name."""
    return _TROUBLE_NAMES.get(kind, kind)


def certainty(finding: Finding) -> str:
    """How sure we are. Empty for what is never measured again."""
    if not finding.harmful or not confirmation(finding):
        return ""
    if remeasured := next((change for change in finding.changes if change.outcome), None):
        return f"Confirmed by measuring both versions again: {measured(remeasured)}."
    return "Unconfirmed: it stands out from the history, but was not measured again."
