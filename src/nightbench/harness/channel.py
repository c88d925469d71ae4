"""Lines of JSON, and open files, over a Unix socket. The two ends take strict turns."""

from __future__ import annotations

import json
import socket
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]
_MOST_FILES = 64


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.set_inheritable(False)
        self.socket = connection
        self.files: list[int] = []  # those that came with the last message

    def send(self, message: Message, files: Sequence[int] = ()) -> None:
        data = json.dumps(message, default=str).encode() + b"\n"
        sent = socket.send_fds(self.socket, [data], files) if files else 0
        if sent < len(data):
            self.socket.sendall(data[sent:])

    def receive(self) -> Message | None:
        """The next message, or None if the other end has gone."""
        data = bytearray()
        self.files = []
        while not data.endswith(b"\n"):
            try:
                chunk, files, _, _ = socket.recv_fds(self.socket, 1 << 16, _MOST_FILES)
            except ConnectionError:
                return None
            if not chunk:
                return None
            data += chunk
            self.files += files
        message: Message = json.loads(data)
        return message
