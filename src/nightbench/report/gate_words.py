"""The gate's checks in words. All text is plain: each place that shows it escapes it in its own way."""

from collections.abc import Sequence

from nightbench.analysis.gate_verdict import FAILING, UNSETTLED, Answer, Check, State
from nightbench.report.text import change, counted, quantity

_LONGEST_REASON = 400
_NO_BOUND = 0.001  # a ratio that would read as -100.0%
_PHRASES: dict[State, tuple[str, str]] = {
    "broken": ("worked in the baseline and is now broken", "worked in the baseline and are now broken"),
    "worse": ("is worse than the policy allows", "are worse than the policy allows"),
    "missing": ("is missing", "are missing"),
    "undecided": ("is too noisy to tell", "are too noisy to tell"),
}


def subject(check: Check) -> str:
    """Such as `models/bert[mode=eval] latency`."""
    return f"{check.name} {check.metric}".strip()


def evidence(check: Check) -> str:
    """Such as `12.0 ms → 14.1 ms, +17.5% (+15.0% to +19.9%); limit 5%; 8 pairs`, or what went wrong."""
    basis = check.reason.strip().partition("\n")[0][:_LONGEST_REASON]
    if check.limit is None:
        return basis
    movement = []
    if check.before is not None and check.after is not None:
        movement.append(f"{quantity(check.before, check.unit)} → {quantity(check.after, check.unit)}")
    if check.ratio is not None:
        movement.append(change(check.ratio) + _range(check.low, check.high))
    return f"{', '.join(movement)}; limit {100 * check.limit:.3g}%; {basis}"


def why(answer: Answer, checks: Sequence[Check]) -> str:
    """The checks come the most serious first."""
    if answer == "pass":
        waived = sum(check.state == "waived" for check in checks)
        if not waived:
            return (
                "The one check is within its limit."
                if len(checks) == 1
                else f"All {len(checks):,} checks are within the limits."
            )
        return f"Of {counted(len(checks), 'check')}, {len(checks) - waived:,} within the limits and {waived:,} waived."
    sentences: list[str] = []
    for state in (*FAILING, *UNSETTLED):
        if found := [check for check in checks if check.state == state]:
            first, (one, many) = subject(found[0]), _PHRASES[state]
            size = f" ({change(found[0].ratio)})" if state == "worse" and found[0].ratio else ""
            cause = f": {evidence(found[0]).rstrip('.')}" if state == "missing" and not sentences else ""
            more = f" and {len(found) - 1:,} more {many}" if found[1:] else f" {one}"
            sentences.append(f"{first}{size}{more}{cause}.")
    return " ".join(sentences)


def _range(low: float | None, high: float | None) -> str:
    if low == high:
        return ""
    low = low if low and low > _NO_BOUND else None
    if low and high:
        return f" ({change(low)} to {change(high)})"
    return f" (at least {change(low)})" if low else f" (at most {change(high)})" if high else ""
