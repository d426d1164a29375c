"""Who measured: asv's machine record, made without asking questions."""

import json
import os
import platform
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from asv import util
from asv.machine import Machine, MachineCollection

from .._util.errors import TorchpaceError
from .._util.files import write_atomically
from ..measure.gpus import gpu_facts


def machine_name() -> str:
    """The name under which this machine's results go, unless a command line gives one."""
    if name := os.environ.get("TORCHPACE_MACHINE"):
        return name
    host = str(Machine.get_unique_machine_name())
    with suppress(util.UserError):
        return str(MachineCollection.load(host)["machine"])
    return host


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[^/.][^/]*", name):
        raise TorchpaceError(f"The machine name {name!r} can't name a folder. Choose another.")
    return name


def this_machine(name: str | None = None, machine_file: str | None = None) -> dict[str, Any]:
    """The record that `asv machine` stored, or else a new one, which is stored in its place."""
    name = checked_name(name or machine_name())
    with suppress(util.UserError):
        return dict(MachineCollection.load(name, _path=machine_file))
    # Each field is part of a series' identity, so leave out what updates and reboots change.
    machine = {
        "machine": name,
        "os": platform.system(),
        "arch": platform.machine(),
        "cpu": util.get_cpu_info(),
        "num_cpu": str(os.cpu_count()),
        "ram": f"{round(psutil.virtual_memory().total / 2**30)}GB",
    }
    if gpus := gpu_facts()["gpus"]:
        machine["gpu"] = ", ".join(dict.fromkeys(gpus))
    with suppress(OSError):  # with a read-only home, the same record is made again next time
        MachineCollection.save(name, machine, _path=machine_file)
    return machine


def save_machine(results_dir: Path, machine: dict[str, Any]) -> None:
    text = json.dumps({**machine, "version": Machine.api_version}, indent=4, sort_keys=True)
    write_atomically(results_dir / machine["machine"] / "machine.json", text)
