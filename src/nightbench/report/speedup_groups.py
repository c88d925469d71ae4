"""Chooses the series that `nightbench speedup` compares, and pairs them with their baselines."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from nightbench.analysis.speedup import Against, Key
from nightbench.errors import InputError, suggest
from nightbench.formats.words import settings
from nightbench.records import LATENCY, Case, Params, encode_params
from nightbench.suites.tiers import tier_of

View = Literal["latest", "percentiles", "geomean"]

AXES = ("variant", "provider", "backend")
_USUAL_BASELINES = ("eager", "torch", "huggingface", "plain", "high_precision", "baseline", "inductor")


@dataclass(frozen=True, kw_only=True)
class Request:
    view: View = "latest"
    backends: Sequence[str] = ()
    baseline: str | None = None
    against: Against = "oldest"
    by: str | None = None
    metric: str = LATENCY
    mean: bool = False
    suites: Sequence[str] = ()
    hardware: str | None = None
    mode: str | None = None
    tiers: Collection[int] = ()
    pattern: str | None = None
    exclude: Sequence[str] = ()
    branch: str | None = None
    since: datetime | None = None
    runs: int = 60


class Group(NamedTuple):
    """What is never mixed in one geomean."""

    suite: str
    hardware: str
    mode: str
    baseline: str
    providers: tuple[str, ...] = ()  # kernels that have different providers have no geomean in common


@dataclass
class Member:
    case: Case
    params: str
    hardware: str
    higher: bool
    oldest_ok: int | None  # in microseconds
    latest_ok: int | None
    latest: int
    name: str = ""  # the value of the parameter that is compared
    rest: Params = field(default_factory=dict)  # the other parameters
    backend: str = ""  # the name, with any settings that the baseline does not have
    key: Key = ("", "")

    @property
    def model(self) -> str:
        return str(self.case.params.get("model") or self.case.benchmark)

    @property
    def mode(self) -> str:
        return str(self.case.params.get("mode") or "")


def narrowed(series: list[Member], request: Request) -> list[Member]:
    """The series that pass the filters. An error names the first filter that leaves none."""
    axes = [request.by] if request.by else AXES
    if not (chosen := [one for one in series if any(axis in one.case.params for axis in axes)]):
        others = {name for one in series for name in one.case.params}
        fix = (
            f"Name another with --by. {suggest(axes[-1], others)}" if others else "See --param of `nightbench import`."
        )
        raise InputError(f"No result has the parameter {' or '.join(axes)} to compare by. {fix}")
    for suite in request.suites:
        _require(suite, {one.case.suite for one in chosen}, "suite")
    chosen = [one for one in chosen if not request.suites or one.case.suite in request.suites]
    if request.hardware:
        names = {one.hardware for one in chosen}
        similar = {name for name in names if request.hardware.casefold() in name.casefold()}
        if not (names := names & {request.hardware} or similar):
            _require(request.hardware, {one.hardware for one in chosen}, "hardware")
        chosen = [one for one in chosen if one.hardware in names]
    if request.mode:
        modes = {request.mode, settings({"mode": request.mode.lower()})["mode"]}
        if not any(one.mode in modes for one in chosen):
            _require(request.mode, {one.mode for one in chosen if one.mode}, "mode")
        chosen = [one for one in chosen if one.mode in modes]
    return [one for one in chosen if not request.tiers or tier_of(one.model) in request.tiers]


def _require(name: str, known: Collection[str], kind: str) -> None:
    if name not in known:
        raise InputError(f"There is nothing to compare with the {kind} '{name}'. {suggest(name, known)}")


def group_members(series: list[Member], request: Request) -> dict[Group, list[Member]]:
    named = [*filter(None, [request.baseline]), *request.backends]
    suites: dict[str, list[Member]] = {}
    for one in series:
        suites.setdefault(one.case.suite, []).append(one)
    peers: dict[tuple[str, ...], list[Member]] = {}
    for suite, members in suites.items():
        axis = request.by or _axis(members, named)
        benchmarks = Counter(model for model, _ in {(one.model, one.case.benchmark) for one in members})
        for one in (one for one in members if axis in one.case.params):
            rest = Case(suite, one.case.benchmark, {k: v for k, v in one.case.params.items() if k != axis})
            # Several benchmarks, such as kernels, may run at one model's sizes.
            shared = one.model != rest.benchmark and (benchmarks[one.model] > 1 or axis == "provider")
            one.name = one.backend = str(one.case.params[axis])
            one.key, one.rest = (f"{rest.benchmark}/{one.model}" if shared else one.model, ""), rest.params
            if rest.matches(request.pattern) and not any(map(rest.matches, request.exclude)):
                # Each kernel has a reference of its own: here torch, there huggingface.
                kernel = one.case.benchmark if axis == "provider" else ""
                peers.setdefault((suite, one.hardware, one.mode, kernel), []).append(one)
    if not peers:
        raise InputError("No case is left by --tier, -k and --exclude. Tiers hold TorchBench's models only.")
    if named:
        _require(named[0], {one.backend for members in peers.values() for one in members}, "baseline")
    groups: dict[Group, list[Member]] = {}
    for (suite, hardware, mode, kernel), members in peers.items():
        names = {one.backend for one in members}
        baseline = named[0] if named else _usual_baseline(names)
        providers = tuple(sorted(names)) if kernel and not request.backends else ()
        members = [one for one in members if not request.backends or one.backend in named]
        if members:
            groups.setdefault(Group(suite, hardware, mode, baseline, providers), []).extend(members)
    for group, members in groups.items():
        _pair_up(members, group.baseline)
    # A suite that never ran the baseline, or only the baseline, is beside the point while there are others.
    sizes = {group: {one.backend for one in members} for group, members in groups.items()}
    apt = {group.suite for group, names in sizes.items() if group.baseline in names and len(names) > 1}
    return {group: groups[group] for group in sorted(groups) if group.suite in apt or not apt}


def _pair_up(members: list[Member], baseline: str) -> None:
    """Give like cases one key. A setting that the baseline never has, such as a float8 recipe, is part of a backend."""
    known: dict[str, set[str]] = {}
    for one in (one for one in members if one.name == baseline):
        known.setdefault(one.case.benchmark, {"batch_size"}).update(one.rest)  # a failure may not know its batch size
    for one in members:
        shared = known.get(one.case.benchmark, one.rest)
        own = {k: v for k, v in sorted(one.rest.items()) if k not in shared}
        words = (v if isinstance(v, str) else k if v is True else f"{k}={v}" for k, v in own.items() if v is not False)
        one.backend = " ".join([one.name, *words])
        one.key = (one.key[0], one.case.benchmark + encode_params({k: v for k, v in one.rest.items() if k not in own}))


def _axis(series: list[Member], named: list[str]) -> str:
    """The parameter that has the named values, or else the first that has several."""
    values = {axis: {str(one.case.params[axis]) for one in series if axis in one.case.params} for axis in AXES}
    return max(AXES, key=lambda axis: (len(values[axis].intersection(named)), min(len(values[axis]), 2)))


def _usual_baseline(names: set[str]) -> str:
    usual = (name for name in _USUAL_BASELINES if name in names)
    return next(usual, None) or min(names, key=lambda name: (name.startswith("liger"), name))
