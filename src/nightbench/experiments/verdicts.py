"""Puts a gate's checks together as a verdict, whichever way they were measured."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from nightbench.analysis.gate import Gate, answer
from nightbench.analysis.gate_evidence import Evidence
from nightbench.analysis.gate_verdict import FAILING, STATES, UNSETTLED, Check, Difference, Verdict
from nightbench.records import now
from nightbench.redaction import redact
from nightbench.report import gate_words
from nightbench.report.text import counted
from nightbench.runner.lockfile import Lock, package_changes


def conclude(
    gate: Gate, reproduce: Callable[[Check], str | None], remarks: Sequence[str] = (), **fields: Any
) -> Verdict:
    gate.close()
    checks = sorted(gate.checks, key=_seriousness)
    outcome = answer(checks)

    def having(*states: str, commands: bool = False) -> tuple[Check, ...]:
        return tuple(
            replace(check, reason=gate_words.evidence(check), command=reproduce(check) if commands else None)
            for check in checks
            if check.state in states
        )

    remarks = [*remarks, *(f"The limit for {one.covers} matches nothing." for one in gate.policy.idle_limits())]
    if gate.optional:
        remarks.append(f"Missing or undecided, but not required: {counted(len(gate.optional), 'check')}.")
    return Verdict(
        verdict=outcome,
        why=redact(gate_words.why(outcome, checks)),
        at=now(),
        counts=dict(Counter(check.state for check in checks)),
        blockers=having(*FAILING, *UNSETTLED, commands=True),
        coverage=tuple(gate.coverage),
        waivers=tuple(gate.waivers()),
        waived=having("waived"),
        improvements=having("better"),
        remarks=tuple(remarks),
        within=having("within"),
        **fields,
    )


def differences(old: Iterable[Lock], new: Iterable[Lock], evidence: Iterable[Evidence]) -> tuple[Difference, ...]:
    """What is not the same on both sides: packages, Python, drivers, and the benchmarks' own code."""
    found = []
    before, after = ({(lock.name, lock.platform): lock for lock in locks} for locks in (old, new))
    for key in sorted(before.keys() & after.keys()):
        changes = [("python", before[key].python, after[key].python), *package_changes(before[key], after[key])]
        found += [Difference(where=key[0], what=what, old=a, new=b) for what, a, b in changes if a != b]
    for one in evidence:
        for case in sorted(one.baseline.keys() & one.candidate.keys()):
            first, second = one.baseline[case], one.candidate[case]
            for where, what, a, b in (
                (case.hardware, "driver", first.context.get("driver"), second.context.get("driver")),
                (case.suite, f"the code of {case.benchmark}", first.code_hash, second.code_hash),
            ):
                if a and b and a != b:
                    found.append(Difference(where=where, what=what, old=a, new=b))
    return tuple(dict.fromkeys(found))


def compare_command(old: str, new: str, check: Check) -> str:
    """The interleaved comparison of just this check."""
    narrowed = ["-k", check.case.name] if check.scope == "case" else ["--profile", "full"]
    metric = ["--metric", check.metric] if check.metric else []
    return shlex.join(["nightbench", "compare", old, new, "--suite", check.suite, *narrowed, *metric])


def _seriousness(check: Check) -> tuple[int, bool, float]:
    """What is missing as a whole comes before its cases, and otherwise the largest change first."""
    size = abs(math.log(check.ratio)) if check.ratio else math.inf
    return STATES.index(check.state), check.scope in ("case", "geomean"), -size
