"""What passes between the processes, which may run different versions of Python.

Requests and replies are JSON on a connection. Beside a number, the harness may `tell` notes and
facts. Those go with the next reply, or are printed, as asv carries nothing but a process's output.
"""

import json
import os
from multiprocessing.connection import Connection
from typing import Any

from . import env_vars

PREFIX = "torchpace-message: "
UNUSED_CHECKOUT = "the case imports no code from the revision, so a change to that is not measured"
GRADIENTS_COUNTED = "gradients_counted"
"""A flag of a training step's memory. Results without it lack the gradients."""

_collected: list[dict[str, Any]] | None = None
facts_are_known = False
"""Set where an earlier process of the case has sent them. Asking cuDNN takes a while."""


class Skipped(NotImplementedError):
    """The case can't run here. asv skips a case whose setup raises NotImplementedError."""


class Failed(RuntimeError):
    """The case ran, but its time would not be the time of what its name says."""


def send(connection: Connection, message: dict[str, Any]) -> None:
    connection.send_bytes(json.dumps(message).encode())


def receive(connection: Connection) -> dict[str, Any]:
    """Raises EOFError when the other end has gone."""
    message: dict[str, Any] = json.loads(connection.recv_bytes())
    return message


def collect() -> list[dict[str, Any]]:
    """From now on, append messages to the returned list instead of printing them."""
    global _collected
    _collected = []
    return _collected


def tell(**fields: Any) -> None:
    """Pass `fields` to torchpace if it started this process, or else show the notes among them."""
    if _collected is not None:
        _collected.append(fields)
    elif os.environ.get(env_vars.MESSAGES):
        print_now(**fields)
    else:
        for note in fields.get("notes", []):
            print(f"note: {note}", flush=True)


def print_now(**fields: Any) -> None:
    """For a process that may not live to reply."""
    print("\n" + PREFIX + json.dumps(fields), flush=True)
