"""The trace of a case: the files that its processes read, and the lines of them that ran."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ..protocol import env_vars
from .target import Target

_BYTECODE = re.compile(r"(/__pycache__)?(/[^/]+)\.cpython-[^/]+\.pyc$")


@dataclass
class Trace:
    own: dict[str, set[int]] = field(default_factory=dict)
    """By a file's path in the checkout, or among the packages that were built from that."""
    others: set[str] = field(default_factory=set)
    """The absolute paths of all other files."""
    shared: set[str] = field(default_factory=set)
    """Those of `own` that the other side gets too, as git doesn't track them."""
    binaries: set[str] = field(default_factory=set)
    """Those of `shared` that are compiled."""
    stack: list[tuple[str, int]] | None = None
    """Where a program was when it was ended, innermost first. None if no lines were recorded."""
    command: str = ""


def roots_of(target: Target) -> list[Path]:
    """The folders that hold a side's own code."""
    folders = target.variables.get(env_vars.CHECKOUT), *target.built
    return [Path(folder).resolve() for folder in folders if folder]


def trace_of(reads: Iterable[str], target: Target, log: Path | None = None) -> Trace:
    """`log` is what worker/tracer.py has written."""
    trace, prefix = Trace(), target.variables.get("PYTHONPYCACHEPREFIX", "")
    roots = roots_of(target)

    def name_of(path: str) -> str | None:
        names = (os.path.relpath(path, root) for root in roots if f"{path}/".startswith(f"{root}/"))
        return next((name for name in names if "-packages/" not in name), None)

    for read in reads:
        source = _BYTECODE.sub(r"\2.py", read.removeprefix(prefix)) if ".pyc" in read else read
        paths = dict.fromkeys([os.path.normpath(source), os.path.realpath(source)])
        if names := list(filter(None, map(name_of, paths))):
            trace.own.update((name, set()) for name in names)
        else:
            trace.others.update(paths)
    stack = list[tuple[str, int]]()
    for kind, path, lines in map(json.loads, log.read_bytes().splitlines() if log else ()):
        trace.own.setdefault(name := str(name_of(path)), set()).update(lines)
        stack += [(name, line) for line in lines if kind == "stack"]
    trace.stack = list(dict.fromkeys(stack)) if log else None
    return trace
