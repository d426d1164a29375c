"""Entering a sandbox, which then holds this process and all that it starts.

`main` goes on to become another program. Its arguments are a `Layout` as JSON, and that program's.
"""

import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from ..protocol import env_vars
from ..worker.scheduler import clocks
from . import kernel, mounts


class Layout(TypedDict):
    scratch: str
    """This process's own folder, which is removed afterwards."""
    folder: str
    """Where it starts."""
    writable: list[str]
    overlay: mounts.Overlay | None
    """Without one, writes to any other place fail, if there is any that is writable."""
    watched: list[kernel.Effect]
    listener: str
    """The folder of the host's `Listener`."""
    fixed_addresses: bool


def helper(module: str) -> list[str]:
    """How to run the `main` of a module of this package, untouched by a side's variables."""
    start = f"import sys; sys.path.append(sys.argv.pop(1)); import {__package__}.{module} as m"
    return [sys.executable, "-ISBc", f"{start}; m.main()", str(Path(__file__).parents[2])]


def launcher(layout: Layout) -> list[str]:
    """The words to put before a program's."""
    (file := Path(layout["scratch"], "layout.json")).write_text(json.dumps(layout))
    return [*helper("enter"), str(file)]


def enter(layout: Layout) -> None:
    """Raises OSError if the system doesn't allow it."""
    scratch = Path(layout["scratch"])
    writable = [scratch, *map(Path, layout["writable"])]
    if overlay := layout["overlay"]:
        mounts.enter_overlay(overlay, writable, scratch / "layers")
    elif layout["writable"]:
        kernel.restrict_writes([*writable, *mounts.DEVICES])
    Path(layout["folder"]).mkdir(parents=True, exist_ok=True)
    os.chdir(layout["folder"])
    (scratch / "tmp").mkdir(exist_ok=True)
    watch(layout)


def watch(layout: Layout) -> None:
    """From now on, the host hears of those system calls of this process."""
    if layout["watched"]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as host:
            with address_in(Path(layout["listener"])) as address:
                host.connect(address)
            descriptor = kernel.notify_of(layout["watched"])
            socket.send_fds(host, [b"."], [descriptor])
            os.close(descriptor)


@contextmanager
def address_in(folder: Path) -> Iterator[str]:
    """A socket's address may have 108 bytes, and the folder's path may have more."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/listener"
    finally:
        os.close(descriptor)


def main() -> None:
    layout: Layout = json.loads(Path(sys.argv[1]).read_bytes())
    try:
        enter(layout)
    except OSError as error:
        sys.exit(f"{error.strerror}: {error.filename}" if error.filename else error.strerror)
    if program := sys.argv[2:]:
        os.chdir(layout["scratch"])  # or `python -m` would put the project on its path
        if layout["fixed_addresses"]:
            kernel.fix_addresses()
        own = {"TMPDIR": f"{layout['scratch']}/tmp", env_vars.STARTED: json.dumps(clocks())}
        os.execve(program[0], program, os.environ | own)
