"""JSON messages, and file descriptors, over a Unix socket."""

import json
import socket
import struct
from collections.abc import Sequence
from typing import Any

_LENGTH = struct.Struct("<I")


def send(connection: socket.socket, message: dict[str, Any]) -> None:
    body = json.dumps(message).encode()
    connection.sendall(_LENGTH.pack(len(body)) + body)


def receive(connection: socket.socket) -> tuple[dict[str, Any], Sequence[int]]:
    """Raises EOFError when the other end has gone."""
    head, descriptors, _, _ = socket.recv_fds(connection, _LENGTH.size, 2)
    if len(head) < _LENGTH.size:
        raise EOFError
    (missing,) = _LENGTH.unpack(head)
    body = b""
    while len(body) < missing:
        if not (part := connection.recv(missing - len(body))):
            raise EOFError
        body += part
    return json.loads(body), descriptors
