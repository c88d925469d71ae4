"""Processes under a keeper: their output is bounded, every wait has a deadline, and none outlives us."""

import os
import re
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from nightbench.errors import NightbenchError
from nightbench.harness import keeper
from nightbench.harness.channel import Channel, Message
from nightbench.records import Status
from nightbench.redaction import redact

MOST_OUTPUT = 64 << 20
_KEPT_OUTPUT = 8 << 10
_DYING_SECONDS = 60
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Failure(NightbenchError):
    """Something could not be built or measured. It becomes a stored status."""

    def __init__(self, status: Status, reason: str, log: str | None = None) -> None:
        self.status = status
        self.reason = redact(reason).encode(errors="replace").decode()
        self.log = log or None
        super().__init__(self.reason)


class Process:
    """The supervisor's ends of a process's lifeline, log and channel. `timeout` covers all waiting for it."""

    def __init__(self, timeout: float, secrets: Sequence[str] = ()) -> None:
        self.timeout = self.time_left = timeout
        self._secrets = secrets
        self._lifeline, far_lifeline = socket.socketpair()
        near_channel, far_channel = socket.socketpair()
        self._channel = Channel(near_channel)
        self._log, far_log = os.pipe()
        self.far_ends = [far_channel.detach(), far_lifeline.detach(), far_log]
        self._selector = selectors.PollSelector()
        for file in (self._log, self._lifeline):
            self._selector.register(file, selectors.EVENT_READ)
        self._output = b""
        self._output_size = 0
        self._keeper: subprocess.Popen[bytes] | None = None
        self._oom_kills = _oom_kills()
        self._stopped = False

    def spawn(
        self,
        command: Sequence[str | Path],
        variables: Mapping[str, str],
        folder: Path,
        *,
        locks: Sequence[int] = (),
        scratch: Path | None = None,
        talks: bool = False,
    ) -> Self:
        """Start the command. Its keeper holds the locks, and deletes the scratch folder at the end.

        If it `talks`, its last argument is the number of its channel.
        """
        channel, lifeline, log = self.far_ends
        channels = [channel] if talks else []
        settings = [lifeline, scratch or "", ",".join(map(str, locks))]
        try:
            self._keeper = subprocess.Popen(
                [str(word) for word in (sys.executable, "-I", "-S", keeper.__file__, *settings, *command, *channels)],
                env=variables,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lifeline, *channels, *locks],
                start_new_session=True,
            )
        finally:
            self.let_go()
        return self

    def let_go(self) -> None:
        """Close our copies of the far ends, once the process has them."""
        while self.far_ends:
            os.close(self.far_ends.pop())

    def ask(self, do: str, files: Sequence[int] = (), **arguments: Any) -> Message:
        """Send a message and wait for the reply. Raises Failure for any other outcome."""
        self.tell(do, files, **arguments)
        return self.reply()

    def tell(self, do: str, files: Sequence[int] = (), **arguments: Any) -> None:
        with suppress(ConnectionError):
            self._channel.send({"do": do, **arguments}, files)

    def reply(self) -> Message:
        self._selector.register(self._channel.socket, selectors.EVENT_READ)
        try:
            reply = self._channel.receive() if self._await() is self._channel.socket else None
        finally:
            self._selector.unregister(self._channel.socket)
        if reply is None:
            raise self.death(self.wait())
        if "status" in reply:
            raise Failure(reply["status"], redact(reply["reason"], self._secrets), self.log())
        return reply

    def wait(self) -> int:
        """The return code, which is negative for a signal."""
        self._await()
        return int(self._lifeline.recv(32) or -signal.SIGKILL)

    def has_ended(self) -> bool:
        self.log()
        return any(key.fileobj is self._lifeline for key, _ in self._selector.select(0))

    def death(self, code: int) -> Failure:
        """Why the process ended with this return code."""
        if code == -signal.SIGKILL and _oom_kills() > self._oom_kills:
            return Failure("oom", "killed by the kernel, for lack of memory", self.log())
        if code < 0:
            return Failure("crashed", f"killed by signal {-code} ({signal.strsignal(-code)})", self.log())
        last = self.log().rpartition("\n")[2]
        return Failure("crashed", f"exited with code {code}{f': {last:.300}' if last else ''}", self.log())

    def log(self) -> str:
        """The end of what the process has printed."""
        for _ in range(32):
            if not any(key.fileobj == self._log for key, _ in self._selector.select(0)):
                break
            self._read_log()
        # Cut after redacting, so that the cut cannot split a secret.
        text = redact(_COLOUR.sub("", self._output.decode(errors="replace")), self._secrets)
        return text[-_KEPT_OUTPUT:].strip()

    def stop(self) -> None:
        """Kill the process and its descendants, and return once they are gone."""
        if self._stopped:
            return
        self._stopped = True
        self.let_go()
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
            self._lifeline.settimeout(_DYING_SECONDS)
            while self._lifeline.recv(32):
                pass
        if self._keeper:
            with suppress(subprocess.TimeoutExpired):
                self._keeper.wait(1)
        self._lifeline.close()
        self._channel.socket.close()
        os.close(self._log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _await(self) -> object:
        """Read the log until the channel or the lifeline has something to say, and return which."""
        deadline = time.monotonic() + self.time_left
        while True:
            # A day at most, since poll counts milliseconds in 32 bits.
            ready = [key.fileobj for key, _ in self._selector.select(min(self.time_left, 86400))]
            self.time_left = deadline - time.monotonic()
            if self._log in ready:
                self._read_log()
            if self._output_size > MOST_OUTPUT:
                raise Failure("failed", f"printed over {MOST_OUTPUT >> 20} MiB. Print less in the step.", self.log())
            for speaker in (self._channel.socket, self._lifeline):
                if speaker in ready:
                    return speaker
            if self.time_left <= 0:
                raise Failure("timeout", f"did not finish within the timeout of {self.timeout:g} s", self.log())

    def _read_log(self) -> None:
        chunk = os.read(self._log, 1 << 16)
        if not chunk:
            self._selector.unregister(self._log)
        self._output = (self._output + chunk)[-2 * _KEPT_OUTPUT :]
        self._output_size += len(chunk)


def _oom_kills() -> int:
    with suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.M):
            return int(match[1])
    return 0
