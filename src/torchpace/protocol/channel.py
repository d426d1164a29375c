"""JSON messages between processes, which may run different versions of Python."""

import json
from multiprocessing.connection import Connection
from typing import Any


def send(connection: Connection, message: dict[str, Any]) -> None:
    connection.send_bytes(json.dumps(message).encode())


def receive(connection: Connection) -> dict[str, Any]:
    """Raises EOFError when the other end has gone."""
    message: dict[str, Any] = json.loads(connection.recv_bytes())
    return message
