"""This machine's devices, and who may use them."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nightbench.harness.processor import has_tpu, usable_cores
from nightbench.records import DeviceKind
from nightbench.runner.locks import locked

PLATFORM = f"{sys.platform}-{platform.machine().lower()}"
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
# `nvidia-smi -L` lists a board's partitions in indented lines below it.
_BOARD = re.compile(r"\(UUID: (GPU-\S+)\)((?:\n +.*)*)")
_PARTITION = re.compile(r"(MIG \S+) +Device +\d+: \(UUID: (\S+)\)")
_CORES = Path("/sys/devices/system/cpu")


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
    return {VISIBLE_GPUS: gpus, "PJRT_DEVICE": "TPU" if held[0].kind == "tpu" else "CPU"}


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


def nvidia_smi(*arguments: str) -> str | None:
    """What it prints: nothing where it is not installed, and None if it fails."""
    if not shutil.which("nvidia-smi"):
        return ""
    try:
        return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, timeout=60, check=True).stdout
    except subprocess.SubprocessError:
        return None


def _visible_gpus() -> list[Slot]:
    """As CUDA reads the variable: numbers or the beginnings of UUIDs, up to the first that names no device."""
    gpus = _all_gpus()
    if (visible := os.environ.get(VISIBLE_GPUS)) is None:
        return list(gpus)
    chosen: list[Slot] = []
    for word in map(str.strip, visible.split(",")):
        named = [gpu for gpu, board in gpus.items() if word == board[0] or _begins(word, gpu.id, board[1])]
        if not named:
            break
        chosen += named
    return list(dict.fromkeys(chosen))


def _begins(word: str, *uuids: str) -> bool:
    return len(word) > len("GPU-") and any(uuid.startswith(word) for uuid in uuids)


def _all_gpus() -> dict[Slot, tuple[str, str]]:
    """Each GPU, or each of its MIG partitions, with its board's number and UUID."""
    listed = nvidia_smi("--query-gpu=index,uuid,name,driver_version", "--format=csv,noheader") or ""
    boards = [[cell.strip() for cell in line.split(",")] for line in listed.splitlines() if line.count(",") == 3]
    below = dict(_BOARD.findall(nvidia_smi("-L") or "")) if boards else {}
    devices = [
        (Slot("cuda", own, f"{name} {partition}".strip(), driver), (index, uuid))
        for index, uuid, name, driver in boards
        for partition, own in _PARTITION.findall(below.get(uuid, "")) or [("", uuid)]
    ]
    cores = sorted(usable_cores(), key=_place_of_core)
    share = len(cores) // len(devices) if len(devices) > 1 else 0
    return {
        replace(gpu, cores=tuple(cores[at * share : (at + 1) * share])): board
        for at, (gpu, board) in enumerate(devices)
    }


def _place_of_core(core: int) -> list[int]:
    """Linux numbers a core's two threads far apart. In this order they go to the same GPU, socket by socket."""
    files = (_CORES / f"cpu{core}" / "topology" / name for name in ("physical_package_id", "die_id", "core_id"))
    return [int(file.read_text()) for file in files if file.exists()]
