"""This machine's devices, and who may use them."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nightbench.harness.processor import has_tpu, usable_cores
from nightbench.records import DeviceKind
from nightbench.runner.locks import locked

PLATFORM = f"{sys.platform}-{platform.machine().lower()}"


@dataclass(frozen=True)
class Slot:
    """A device that one case has at a time, with the cores that drive it."""

    kind: DeviceKind
    id: str = "cpu"
    model: str = ""
    driver: str = ""
    cores: tuple[int, ...] = ()  # empty means all


CPU = Slot("cpu")


def slots(kind: DeviceKind) -> list[Slot]:
    """The devices of this kind that are visible here. Of unlike GPUs, those of the first one's model."""
    if kind == "cuda":
        gpus = _visible_gpus()
        return [gpu for gpu in gpus if gpu.model == gpus[0].model]
    if kind == "tpu":
        return [Slot("tpu", "tpu")] if has_tpu() else []  # one process claims all the chips of a host
    return [CPU]


def best_slots() -> list[Slot]:
    return slots("cuda") or slots("tpu") or [CPU]


def device_variables(held: Sequence[Slot]) -> dict[str, str]:
    """What lets a process see these devices and no others."""
    gpus = ",".join(slot.id for slot in held if slot.kind == "cuda")
    return {"CUDA_VISIBLE_DEVICES": gpus, "PJRT_DEVICE": "TPU" if held[0].kind == "tpu" else "CPU"}


@contextmanager
def hold(*held: Slot) -> Iterator[list[int]]:
    """Take the devices, against every process on the machine, and yield the lock files.

    Holding the CPU, as builds do too, shuts out everyone. GPUs are held side by side, each with its own cores.
    """
    folder = Path(os.environ.get("NIGHTBENCH_LOCKS") or "/tmp/nightbench-locks")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    gpus = sorted(slot.id for slot in held if slot.kind == "cuda")
    with ExitStack() as stack:
        files = [stack.enter_context(locked(folder / gpu)) for gpu in gpus]
        # Whoever waits keeps the turnstile, so that a holder cannot come straight back in ahead of it.
        with locked(folder / "turnstile"):
            files.append(stack.enter_context(locked(folder / "cores", shared=bool(gpus))))
        yield files


def _visible_gpus() -> list[Slot]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout
    except subprocess.SubprocessError:
        return []
    rows = [[cell.strip() for cell in line.split(",")] for line in listed.splitlines() if line.count(",") == 3]
    cores = usable_cores()
    share = len(cores) // len(rows) if len(rows) > 1 else 0
    gpus = {
        index: Slot("cuda", uuid, name, driver, tuple(cores[place * share : (place + 1) * share]))
        for place, (index, uuid, name, driver) in enumerate(rows)
    }
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(gpus.values())
    wanted = [word.strip() for word in visible.split(",") if word.strip()]
    partitions = [Slot("cuda", word, "MIG") for word in wanted if word.startswith("MIG-")]
    return partitions or [gpu for word in wanted for at, gpu in gpus.items() if word == at or gpu.id.startswith(word)]
