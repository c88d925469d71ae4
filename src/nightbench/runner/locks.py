"""File locks, which the kernel releases when their last holder dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nightbench.errors import NightbenchError

LONGEST_WAIT = 6 * 3600
_POLL_SECONDS = 0.02


class Busy(NightbenchError):
    pass


@contextmanager
def locked(path: Path, *, shared: bool = False, patience: float = LONGEST_WAIT) -> Iterator[int]:
    """Hold the lock. A process that inherits the yielded file holds it too."""
    with suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o644)  # other users lock the same devices
        os.close(created)
    # NFS grants an exclusive lock only to a writer, and other users' files can only be read.
    file = os.open(path, (os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY) | os.O_NOFOLLOW)
    try:
        deadline = time.monotonic() + patience
        while True:
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise Busy(f"Another process has held {path} for {patience:.0f} s.") from None
                time.sleep(_POLL_SECONDS)
        yield file
    finally:
        os.close(file)
