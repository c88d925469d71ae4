"""A suite, imported in one environment on one device: it lists the cases, and starts a process for each."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from nightbench.config.discovery import locate
from nightbench.config.loading import Config
from nightbench.config.suites import SuiteConfig
from nightbench.errors import NightbenchError
from nightbench.harness.channel import Message
from nightbench.harness.processor import usable_cores
from nightbench.paths import digest
from nightbench.records import Case, DeviceKind, Params, Profile
from nightbench.runner import machine, variables
from nightbench.runner.environments import Environment
from nightbench.runner.machine import Slot
from nightbench.runner.processes import Failure, Process
from nightbench.runner.repository import Repository
from nightbench.runner.shelf import Shelf

_BOOT = Path(__file__).parents[1] / "harness" / "boot.py"
_IMPORT_SECONDS = 600
_KEPT_CHECKOUTS = 4
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Listed:
    nightly: bool
    code_hash: str
    arguments: Params  # the case's parameters, without those that are settings of the suite


@dataclass(frozen=True)
class Listing:
    device: DeviceKind
    hardware: str
    driver: str
    cases: dict[Case, Listed]

    def select(self, profile: Profile | None, pattern: str | None) -> list[Case]:
        """The profile's cases that match. A case that is named in full needs no profile."""
        named = [case for case in self.cases if case.name == pattern]
        wanted = (case for case, listed in self.cases.items() if listed.nightly or profile == "full")
        return named or [case for case in wanted if case.matches(pattern)]


def slots_for(suite: SuiteConfig) -> list[Slot]:
    """The devices that the suite can use here. One that it requires is never replaced by the CPU."""
    found = machine.slots(suite.device) if suite.device else machine.best_slots()
    if not found:
        raise Failure("failed", f"The suite needs the device '{suite.device}', and this machine has none.")
    return found


def measuring_variables(suite: SuiteConfig, environment: Environment, slots: Sequence[Slot]) -> dict[str, str]:
    """All that a suite's processes find in their environment."""
    threads = suite.threads or sum(len(slot.cores) for slot in slots) or len(usable_cores())
    fixed = dict.fromkeys(_THREAD_VARIABLES, str(threads)) | {
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # asking whether there is a GPU then leaves the process forkable
    }
    devices = machine.device_variables(slots)
    if suite.env.get(machine.VISIBLE_GPUS) not in (None, devices[machine.VISIBLE_GPUS]):
        raise Failure(
            "failed",
            f"env.{machine.VISIBLE_GPUS} would put cases on a GPU that they do not hold. "
            'Set it where nightbench starts, or give the suite device = "cpu".',
        )
    return environment.variables(fixed | variables.for_measuring(suite.pass_env) | devices | suite.env)


def secrets_of(suite: SuiteConfig) -> list[str]:
    """What the suite was handed on purpose, and must not leave in a stored log."""
    return list(variables.matching(suite.pass_env).values())


class Host:
    """Hold the slot while you use a host, since importing takes the cores too."""

    def __init__(self, config: Config, name: str, environment: Environment, slot: Slot) -> None:
        self.name = name
        self.suite = config.suites[name]
        self.environment = environment
        self.slot = slot
        self.folder = config.folder
        self._parent: Process | None = None
        self._forkable = self.suite.fork
        self._stack = ExitStack()
        self._caches = Shelf("compiled", 2 * config.keep_environments)
        # The compiler's probes of the machine last as long as the packages, and compiled code as the commit.
        self._probes, self._compiled = (
            self._stack.enter_context(self._caches.using(key, lambda _: None))
            for key in (environment.lock.packages_id, environment.lock.id)
        )

    @cached_property
    def _options(self) -> dict[str, Any]:
        """The suite's options. If they name a `repo`, `checkout` is a folder that holds it at `ref`."""
        options = self.suite.options
        if not options.get("repo"):
            return options
        address = locate(str(options["repo"]), self.folder)
        if Path(address).is_absolute() and "ref" not in options:
            return options | {"checkout": address}
        checkouts = Shelf("checkouts", _KEPT_CHECKOUTS)
        try:
            repository = Repository(address)
            commit = repository.resolve(str(options.get("ref", "HEAD"))).commit
            folder = self._stack.enter_context(checkouts.using(commit, partial(repository.check_out, commit)))
        except NightbenchError as error:
            raise Failure("failed", f"options.repo: {error}") from None
        checkouts.prune()
        return options | {"checkout": str(folder)}

    @cached_property
    def _scratch(self) -> Path:
        """A folder that goes with the host, however that ends: the keeper of an idle process deletes it."""
        folder = Path(tempfile.mkdtemp(prefix="nightbench-"))
        idle = [sys.executable, "-I", "-S", "-c", "import signal; signal.pause()"]
        self._stack.enter_context(Process(0)).spawn(idle, variables.for_measuring([]), folder, scratch=folder)
        return folder

    @cached_property
    def listing(self) -> Listing:
        return self._list()

    def settle(self) -> Listing:
        """Take the slot and list the cases. Move to the CPU if the environment can use nothing better."""
        with machine.hold(self.slot):
            listing = self.listing
        self.require(listing.device, self.slot if listing.device == self.slot.kind else machine.CPU)
        return listing

    def require(self, device: DeviceKind, slot: Slot) -> None:
        """Use this device and no other from now on."""
        self.suite = self.suite.model_copy(update={"device": device})
        if slot != self.slot:
            self.slot = slot
            self._forkable = self.suite.fork
            self.restart()

    @contextmanager
    def start(self, case: Case | None, locks: Sequence[int] = ()) -> Iterator[Process]:
        """A process for the case, ready for its first message. It has the suite's timeout from here on."""
        timeout = self.suite.timeout if case else _IMPORT_SECONDS
        wanted: Message = {"benchmark": None, "params": {}, "device": "cpu"}
        if case:
            arguments = self.listing.cases[case].arguments
            wanted = {"benchmark": case.benchmark, "params": arguments, "device": self.listing.device}
        with Process(timeout, secrets_of(self.suite)) as process:
            if not (self._forkable and self._fork(process, wanted, locks)):
                self._boot(process, locks)
                process.reply()
                process.ask("preload", **wanted)
                process.ask("become")
                process.time_left = timeout
            yield process

    @contextmanager
    def compile_cache(self, case: Case, *, warm: bool, side: str | None) -> Iterator[tuple[Path, bool]]:
        """A folder for the case's compiled code, and whether it is already filled."""
        # An interpreter that we did not build can change without its lock showing it, so its caches do not last.
        lock = self.environment.lock
        key = digest(side, self.listing.hardware, case.key, self.listing.cases[case].code_hash)
        folder = (self._compiled if warm and not lock.interpreter else self._scratch) / f"case-{key}"
        filled = folder / ".filled"
        if not (warm and filled.exists()):
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        try:
            yield folder, filled.exists()
            filled.touch()
        finally:
            if not warm:
                shutil.rmtree(folder, ignore_errors=True)

    def restart(self) -> None:
        """End the parent. The next case starts another."""
        if self._parent:
            self._parent.stop()
        self._parent = None

    @staticmethod
    def renew(hosts: Sequence[Host]) -> None:
        """Replace the parents, which import side by side. One that fails tries again alone, for its next case."""
        with suppress(Failure), ExitStack() as imports:
            for host in hosts:
                host.restart()
            for host in hosts:
                if host._forkable:
                    imports.enter_context(host._importing())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()
        self._stack.close()
        self._caches.prune()

    def _fork(self, process: Process, wanted: Message, locks: Sequence[int]) -> bool:
        """Whether the parent could start the process."""
        parent = self._living_parent()
        try:
            parent.time_left = _IMPORT_SECONDS
            reply = parent.ask("preload", **wanted)
            if not reply["forkable"]:
                # It has computed. Left alive it could keep a GPU's memory, or the TPU, which has one owner at a time.
                self._forkable = False
                self.restart()
            elif not reply["fresh"]:
                parent.ask("fork", [*process.far_ends, *locks])
                process.let_go()
                return True
        except Failure as failure:
            if failure.status != "skipped":
                self.restart()
            raise
        return False

    def _living_parent(self) -> Process:
        if self._parent and self._parent.has_ended():
            self.restart()
        if self._parent:
            return self._parent
        with self._importing() as parent:
            return parent

    @contextmanager
    def _importing(self) -> Iterator[Process]:
        self._parent = parent = Process(_IMPORT_SECONDS, secrets_of(self.suite))
        try:
            self._boot(parent)
            yield parent
            parent.reply()
        except Failure:
            self.restart()
            raise

    def _boot(self, process: Process, locks: Sequence[int] = ()) -> None:
        """The process replies once it has imported the suite."""
        settings = {"TORCHINDUCTOR_CACHE_DIR": str(self._probes)}
        settings |= measuring_variables(self.suite, self.environment, [self.slot])
        command: list[str | Path] = [self.environment.python, _BOOT]
        process.spawn(command, settings, self.folder, locks=locks, talks=True)
        process.time_left = _IMPORT_SECONDS
        suite = self.suite
        lock = self.environment.lock
        process.tell(
            "load",
            source=suite.source,
            folder=self.folder,
            options=self._options,
            cores=self.slot.cores,
            working_tree=lock.repo if lock.commit else None,
        )

    def _list(self) -> Listing:
        suite = self.suite
        devices = [self.slot.kind] if suite.device else list(dict.fromkeys([self.slot.kind, "cpu"]))
        with self.start(None) as process:
            reply = process.ask("describe", devices=devices, overrides=suite.params)
        settings = {"threads": suite.threads} if suite.threads else {}
        cases = {
            Case(self.name, entry["benchmark"], settings | entry["params"]): Listed(
                entry["nightly"],
                digest(entry["code_hash"], sorted(suite.env.items())) if suite.env else entry["code_hash"],
                entry["params"],
            )
            for entry in reply["cases"]
        }
        driver = f"{self.slot.driver}, {reply['driver']}" if self.slot.driver else reply["driver"]
        return Listing(reply["device"], reply["hardware"], driver, cases)
