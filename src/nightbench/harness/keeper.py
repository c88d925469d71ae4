"""Stands between a supervisor and a process, so that nothing outlives either of them.

The supervisor holds one end of a socket, the lifeline. The kernel closes it however the supervisor dies. When
that happens, or the process ends, the keeper kills every descendant and sends back the return code. It holds the
device locks until then. As a script it takes: LIFELINE SCRATCH_FOLDER LOCK,LOCK,... COMMAND...
"""

from __future__ import annotations

import ctypes
import os
import select
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def keep(start: Callable[[], object], lifeline: int, locks: Sequence[int], shared: Sequence[int] = ()) -> None:
    """Run `start` in a child. The `shared` files are closed here, so that they end with the child."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # daemons become our children, not init's
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    keeper = os.getpid()
    child = os.fork()
    if child == 0:
        _become(start, keeper, [lifeline, *locks])
    for file in shared:
        os.close(file)
    code = _await_end(child, lifeline)
    _kill_descendants(child)
    with suppress(OSError):
        os.write(lifeline, b"%d\n" % code)


def die_with(parent: int, by: signal.Signals = signal.SIGKILL) -> None:
    """Have the kernel signal this process when its parent ends, however that comes."""
    _prctl(_PR_SET_PDEATHSIG, by)
    if os.getppid() != parent:
        os._exit(1)  # it has ended already


def _become(start: Callable[[], object], keeper: int, private: Sequence[int]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        die_with(keeper)
        for file in private:
            os.close(file)
        start()
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def _await_end(child: int, lifeline: int) -> int:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    events = select.poll()
    for file in (lifeline, woken):
        events.register(file, select.POLLIN)
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            return os.waitstatus_to_exitcode(status)
        if not ended and (lifeline in dict(events.poll()) or signal.SIGTERM in os.read(woken, 512)):
            os.kill(child, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _kill_descendants(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for orphan in _children():
                    with suppress(OSError):
                        os.kill(orphan, signal.SIGKILL)
                os.waitpid(-1, 0)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            if stat.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                children.append(int(name))
    return children


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _execute(command: list[str]) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a program would inherit that
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]} cannot be run: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


if __name__ == "__main__":
    _, lifeline, scratch, locks, *command = sys.argv
    keep(lambda: _execute(command), int(lifeline), [int(lock) for lock in locks.split(",") if lock])
    if scratch:
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
