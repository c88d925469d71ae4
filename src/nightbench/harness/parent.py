"""The process that imports a suite once, and forks a child for each case. It never computes."""

from __future__ import annotations

import faulthandler
import gc
import os
import resource
import socket
import sys
from contextlib import suppress
from pathlib import Path

from nightbench.harness import keeper
from nightbench.harness.api import call_with
from nightbench.harness.channel import Channel, Message
from nightbench.harness.failures import failure
from nightbench.harness.loading import Suite
from nightbench.harness.processor import thread_ids
from nightbench.harness.session import Session

_FORK_SAFE_THREADS = {"jemalloc_bg_thd"}


def serve(channel_file: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    gc.disable()  # imports make little garbage, and looking for it takes a fifth of their time
    channel = Channel(socket.socket(fileno=channel_file))
    if not (request := channel.receive()):
        return
    if request["cores"]:
        os.sched_setaffinity(0, request["cores"])
    try:
        suite = Suite(request["source"], request["folder"], request["options"], request["working_tree"])
    except BaseException as error:
        channel.send(failure(error, request["source"]))
        return
    channel.send({})
    while request := channel.receive():
        if request["do"] == "preload":
            channel.send(_preload(suite, request))
        elif request["do"] == "fork":
            _fork(suite, channel)
        else:
            channel.send({})
            Session(suite).serve(channel)  # this fresh interpreter is the case's own process


def _preload(suite: Suite, request: Message) -> Message:
    benchmark = suite.benchmarks.get(request["benchmark"])
    if benchmark and benchmark.preload:
        try:
            call_with(benchmark.preload, {**request["params"], **suite.given(request["device"])})
        except Exception as error:
            return failure(error, suite.path)
    return {"forkable": _is_forkable(), "fresh": bool(benchmark and not benchmark.fork)}


def _is_forkable() -> bool:
    """A child lacks its parent's threads, and would wait for ever on a pool that OpenMP, CUDA or XLA has started."""
    if sys.platform != "linux" or _has_started_cuda():
        return False
    if _other_threads():
        # OpenBLAS, for one, stops its pool whenever the process forks.
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    return not _other_threads()


def _has_started_cuda() -> bool:
    """A child could not start it again. Asking for a GPU's properties is enough, and opens the driver's memory file."""
    return any(os.path.realpath(file).endswith("/nvidia-uvm") for file in Path("/proc/self/fd").iterdir())


def _other_threads() -> bool:
    for thread in thread_ids():
        with suppress(OSError):
            if (
                thread != os.getpid()
                and Path(f"/proc/self/task/{thread}/comm").read_text().strip() not in _FORK_SAFE_THREADS
            ):
                return True
    return False


def _fork(suite: Suite, channel: Channel) -> None:
    child_channel, lifeline, log, *locks = channel.files
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    if os.fork() == 0:
        try:
            channel.socket.close()
            for stream in (1, 2):
                os.dup2(log, stream)
            os.close(log)
            session = Session(suite)
            keeper.keep(
                lambda: session.serve(Channel(socket.socket(fileno=child_channel))), lifeline, locks, [child_channel]
            )
            # Closed now, since the kernel would first take the time to unmap this large process.
            for file in (*locks, lifeline):
                os.close(file)
        finally:
            os._exit(0)
    for file in channel.files:
        os.close(file)
    channel.send({})
