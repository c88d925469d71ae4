"""Runs the proofs in each environment, on each device of this machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from nightbench.config.loading import Config
from nightbench.config.suites import SuiteConfig
from nightbench.errors import InputError, suggest
from nightbench.runner import machine
from nightbench.runner.environments import Environment, Environments
from nightbench.runner.host import Host
from nightbench.runner.machine import Slot
from nightbench.runner.processes import Failure
from nightbench.runner.progress import Progress
from nightbench.runner.proofs import PARAMS, PROOFS, Bench, Proof, Target
from nightbench.runner.runs import current_lock

_SAMPLES = (5, 11, 21, 41)  # for each attempt: noise passes with more samples, and a fault does not
_SUITE = "probes"
_ONE_PROCESS_ONLY = "busy or unavailable"  # CUDA's words, on a GPU in exclusive mode


@dataclass(frozen=True)
class Row:
    environment: str
    device: str
    check: str
    verdict: Literal["pass", "fail", "skipped"]
    found: str
    advice: str = ""


@dataclass(frozen=True)
class _Device:
    target: Target
    slot: Slot

    @property
    def name(self) -> str:
        return f"{self.slot.model} ({self.slot.id:.12})" if self.target == "cuda" else self.target


def prove(config: Config, names: Sequence[str], python: str | None, pattern: str, progress: Progress) -> list[Row]:
    """In the interpreter, the named environments, or else those of the enabled suites."""
    proofs = [proof for proof in PROOFS if all(word in proof.name.lower() for word in pattern.lower().split())]
    devices = [device for device in _devices() if any(device.target in proof.targets for proof in proofs)]
    if not devices:
        raise InputError(f"No check for this machine matches -k '{pattern}'. Try 'time', 'wait' or 'memory'.")
    rows: list[Row] = []
    for name in _environments(config, names, python):
        progress.say(f"Loading the environment '{name}'")
        try:
            with Environments(config).built(current_lock(config, name, python)) as environment:
                for device in devices:
                    progress.say(f"Checking {device.name}")
                    rows += _on_device(config, environment, device, proofs)
        except Failure as failure:
            rows.append(_broken(name, "", "set-up", failure, "Fix the environment."))
    return rows + list(_unproven(devices, rows))


def _environments(config: Config, names: Sequence[str], python: str | None) -> list[str]:
    if python and names:
        raise InputError("Give --python or --environment, not both.")
    for name in names:
        if name not in config.environments:
            raise InputError(f"There is no environment '{name}'. {suggest(name, config.environments)}")
    used = [suite.environment for suite in config.choose(None).values()]
    return [python] if python else list(dict.fromkeys(names or used))


def _devices() -> list[_Device]:
    accelerators = [_Device(slot.kind, slot) for slot in (*machine.slots("cuda"), *machine.slots("tpu"))]
    return [*accelerators, _Device("cpu", machine.CPU), _Device("xla on cpu", machine.CPU)]


def _on_device(config: Config, environment: Environment, device: _Device, proofs: list[Proof]) -> Iterator[Row]:
    place = environment.lock.name, device.name
    target = "xla" if device.target in ("tpu", "xla on cpu") else device.target
    suite = SuiteConfig(source=_SUITE, params=PARAMS, options={"target": target}, budget=0.1, timeout=300)
    config = config.model_copy(update={"suites": {_SUITE: suite}})
    with Host(config, _SUITE, environment, device.slot) as host, machine.hold(device.slot) as locks:
        try:
            if host.listing.device != device.slot.kind:
                needed = "torch for CUDA" if target == "cuda" else "torch_xla or libtpu"
                raise Failure("skipped", f"the environment lacks {needed}")
            for proof in proofs:
                if device.target in proof.targets:
                    yield _attempt(place, proof, Bench(host, locks))
        except Failure as failure:
            yield _broken(*place, "set-up", failure, "No suite can run like this.")


def _attempt(place: tuple[str, str], proof: Proof, bench: Bench) -> Row:
    """A skip is raised, since it holds for every proof on the device."""
    for samples in _SAMPLES:
        bench.host.suite = bench.host.suite.model_copy(update={"samples": samples})
        try:
            holds, found = proof.check(bench)
        except Failure as failure:
            if failure.status == "skipped":
                raise
            if _ONE_PROCESS_ONLY not in failure.reason:
                return _broken(*place, proof.name, failure, proof.advice)
            holds, found = None, "the GPU takes one process at a time"
        if holds is not False:
            return Row(*place, proof.name, "pass" if holds else "skipped", found)
    return Row(*place, proof.name, "fail", found, proof.advice)


def _broken(environment: str, device: str, check: str, failure: Failure, advice: str) -> Row:
    if failure.status == "skipped":
        return Row(environment, device, check, "skipped", failure.reason)
    return Row(environment, device, check, "fail", failure.reason, advice)


def _unproven(devices: list[_Device], rows: list[Row]) -> Iterator[Row]:
    """Skips are no proof. XLA on the CPU is the one device that a machine can do without."""
    if machine.nvidia_smi("-L") is None:
        yield Row("", "cuda", "set-up", "fail", "nvidia-smi fails", "Suites would run on the CPU. Check the driver.")
    tried = {row.device for row in rows if row.verdict != "skipped"}
    for device in devices:
        if device.name not in tried and (device.target != "xla on cpu" or not tried):
            advice = "Name an environment that can use it, with --environment."
            yield Row("", device.name, "set-up", "fail", "nothing was checked on this device", advice)
