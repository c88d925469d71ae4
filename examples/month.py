"""What happens to tinyformer in thirty nights, and what Slack must say of it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

NIGHTS = 30
KILLED_WORKER = 5
SLOWDOWN, REVERT = 8, 11
DRIFT = 9  # its first night
MEMORY_GROWTH = 14
WRONG_RESULT, CORRECTION = 16, 18
UPGRADE = 20
BUSY_NEIGHBOUR = 24
NEVER_RAN = 27
FAILING_RELEASE, PASSING_RELEASE = NIGHTS + 1, NIGHTS + 2

FIRST_POSITIONS = 65_536
NEW_POSITIONS = 768  # each night: 1.2% of the first table


@dataclass(frozen=True)
class Edit:
    """A commit that replaces some of the library's text."""

    message: str
    old: str
    new: str


LAST_LAYER = "        self.down = nn.Linear(4 * width, width)\n"
WORKSPACE = "        self.workspace = torch.zeros(32_768, width)\n"

USE_TINYACT = Edit(
    "Take gelu from tinyact",
    "from torch.nn.functional import gelu, ",
    "from tinyact import gelu\nfrom torch.nn.functional import ",
)
EDITS = {
    SLOWDOWN: Edit("Attend in double precision", "SOFTMAX_DTYPE = torch.float32", "SOFTMAX_DTYPE = torch.float64"),
    MEMORY_GROWTH: Edit("Reserve a workspace for each layer", LAST_LAYER, LAST_LAYER + WORKSPACE),
    WRONG_RESULT: Edit("Simplify the norm", ".mean(-1, keepdim=True)", ".mean()"),
    CORRECTION: Edit("Normalise each row again", ".mean()", ".mean(-1, keepdim=True)"),
}
TINYACT = {
    "1.0": "from torch.nn.functional import gelu\n",
    "1.1": "def gelu(x):\n    return 0.5 * x * (1 + (0.7978845608 * (x + 0.044715 * x**3)).tanh())\n",
}


def positions_at(night: int) -> str:
    return f"MOST_POSITIONS = {FIRST_POSITIONS + NEW_POSITIONS * max(0, night - DRIFT + 1):_}"


def drift_edit(night: int) -> Edit:
    return Edit("Allow slightly longer inputs", positions_at(night - 1), positions_at(night))


FIXES = [
    Edit("Drop the unused workspace", WORKSPACE, ""),
    Edit("Shrink the table of positions again", positions_at(NIGHTS), positions_at(0)),
]


@dataclass(frozen=True)
class Report:
    """One entry of a Slack message."""

    night: int
    text: str


@dataclass(frozen=True)
class Expected:
    event: str
    pattern: str
    first: int  # the nights on which it may be reported
    last: int

    def matches(self, report: Report) -> bool:
        return self.first <= report.night <= self.last and bool(re.match(self.pattern, report.text, re.S))


def expectations(commits: Mapping[int, str]) -> list[Expected]:
    """`commits` has the commit that was planted for each night."""

    def finding(event: str, night: int, kind: str, series: str, cause: str) -> list[Expected]:
        # The alert goes out at once, and its cause follows in the same thread.
        blames_one = rf"(?!.*Caused by.*Caused by).*Caused by {cause}"
        return [
            Expected(event, rf"{kind}: layers/{series}.*Confirmed by measuring", night, night + 2),
            Expected(f"{event}: cause", rf"Bisect result: layers/{series}{blames_one}", night, night + 2),
        ]

    def commit(night: int) -> str:
        return f"commit {commits[night]:.10}"

    # The release must fail for the two changes that were never put right, and for nothing else.
    blockers = r"(?=.*feed_forward\S* peak_memory)(?=.*positions\S* peak_memory)(?!.*(attention|gate\[|norm|latency))"
    return [
        Expected("killed worker", r"Worker lost: .*@second", KILLED_WORKER, KILLED_WORKER),
        *finding("slowdown", SLOWDOWN, "Regression", r"attention\S* latency", commit(SLOWDOWN)),
        Expected("revert", rf"Recovered.*layers/attention.*Reverted by {commit(REVERT)}", REVERT, REVERT + 6),
        Expected("slow drift", r"Drift: layers/positions\S* peak_memory.*Confirmed", DRIFT + 1, DRIFT + 9),
        *finding(
            "memory growth", MEMORY_GROWTH, "Regression", r"feed_forward\S* peak_\w*memory", commit(MEMORY_GROWTH)
        ),
        *finding("wrong result", WRONG_RESULT, "Incorrect", "norm", commit(WRONG_RESULT)),
        Expected("its correction", r"Recovered.*layers/norm", CORRECTION, CORRECTION),
        *finding("slow dependency", UPGRADE, "Regression", r"gate\S* latency", r"tinyact 1\.0 → 1\.1"),
        Expected("busy neighbour", r"Machine changed: .*No commit is to blame", BUSY_NEIGHBOUR, BUSY_NEIGHBOUR),
        Expected("night that never ran", r"Missed night: ", NEVER_RAN, NEVER_RAN),
        Expected("failing release", rf".*release v1\.1-rc1 FAILED{blockers}", FAILING_RELEASE, FAILING_RELEASE),
        Expected("passing release", r".*release v1\.1 passed", PASSING_RELEASE, PASSING_RELEASE),
    ]


def faults(expected: Sequence[Expected], reports: Sequence[Report]) -> list[str]:
    """Each event must be reported once, and nothing else may be."""
    counts = {one.event: sum(map(one.matches, reports)) for one in expected}
    unplanted = [report for report in reports if not any(one.matches(report) for one in expected)]
    return [
        *(f"Reported {count} times: {event}" for event, count in counts.items() if count != 1),
        *(f"Not planted, on night {report.night}: {report.text}" for report in unplanted),
    ]
