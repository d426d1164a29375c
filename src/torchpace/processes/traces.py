"""The trace of a case: the files that its processes read, and the lines of them that ran."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..protocol import env_vars
from ..sandbox.watcher import Reads
from .target import Target

_BYTECODE = re.compile(r"(/__pycache__)?(/[^/]+)\.cpython-[^/]+\.pyc$")

Lines = dict[str, set[int]]
"""By a file's path in the checkout, or among the packages that were built from that."""


@dataclass
class Trace:
    own: Lines = field(default_factory=dict)
    """Also the folders that it opened, and the files that it looked for in vain."""
    others: set[str] = field(default_factory=set)
    """The absolute paths of all other files."""
    files: set[str] = field(default_factory=set)
    """Those of `own` that are files of its side."""
    shared: set[str] = field(default_factory=set)
    """Those of `own` that the other side gets too, as git doesn't track them."""
    untracked: set[str] = field(default_factory=set)
    """With those that it would get if they were there."""
    binaries: set[str] = field(default_factory=set)
    """Those of `shared` that are compiled."""
    imported: Lines = field(default_factory=dict)
    """What ran while a module was imported, in that order. A suite's paths are absolute."""
    called: Lines = field(default_factory=dict)
    """What ran at any other time."""
    scripts: set[str] = field(default_factory=set)
    stack: list[tuple[str, int]] | None = None
    """Where a program was when it stopped, innermost first. None if it surely did all its work."""
    command: str = ""
    is_partial: bool = False
    """Whether it may have left work undone."""
    is_opaque: bool = False
    """Whether Python ran whose lines are not known, as in a new interpreter."""
    was_skipped: bool = False

    def without_lines(self) -> "Trace":
        """And without the command, which may hold a secret."""
        own = {name: set[int]() for name in self.own}
        return replace(self, own=own, imported={}, called={}, stack=None, command="")


def joined(parts: Sequence[Trace]) -> Trace:
    """Of a server and its workers."""
    whole = Trace(is_opaque=any(part.is_opaque for part in parts))
    for part in parts:
        whole.others |= part.others
        whole.scripts |= part.scripts
        for ours, theirs in zip(
            (whole.own, whole.imported, whole.called),
            (part.own, part.imported, part.called),
            strict=True,
        ):
            ours.update({name: ours.get(name, set()) | lines for name, lines in theirs.items()})
    return whole


def roots_of(target: Target) -> list[Path]:
    """The folders that hold a side's own code."""
    folders = target.variables.get(env_vars.CHECKOUT), *target.built
    return [Path(folder).resolve() for folder in folders if folder]


def tracing_variables(folder: Path, roots: Sequence[Path]) -> dict[str, str]:
    """Processes with them write what they run of `roots` to `lines` in the folder."""
    (folder / "lines").write_bytes(b"")
    return {
        env_vars.TRACED: json.dumps([*map(str, (folder / "lines", *roots))]),
        # The lines of a compiled function never run.
        "TORCHDYNAMO_DISABLE": "1",
        "TORCH_COMPILE_DISABLE": "1",
        # An extension that is built anew reads all its sources.
        "TORCH_EXTENSIONS_DIR": str(folder / "traced-extensions"),
    }


def trace_of(reads: Reads, log: bytes, target: Target) -> Trace:
    """`log` is what worker/tracer.py has written."""
    trace, prefix = Trace(stack=[]), target.variables.get("PYTHONPYCACHEPREFIX", "")
    roots = [f"{root}/" for root in roots_of(target)]

    def name_of(path: str) -> str | None:
        names = (path[len(root) :] or "." for root in roots if f"{path}/".startswith(root))
        return next((name for name in names if "-packages/" not in name), None)

    for read in reads.paths:
        source = _BYTECODE.sub(r"\2.py", read.removeprefix(prefix)) if ".pyc" in read else read
        paths = dict.fromkeys([os.path.normpath(source), os.path.realpath(source)])
        if names := list(filter(None, map(name_of, paths))):
            trace.own.update((name, set()) for name in names)
        else:
            trace.others.update(paths)
    started, stack = set(), []
    for kind, path, lines in json.loads(b"[%b]" % b",".join(log.splitlines())):
        if kind in ("start", "replaced"):
            started.add(path)
            trace.is_opaque |= kind == "replaced"
            continue
        if name := name_of(path):
            trace.own.setdefault(name, set()).update(lines)
        phase = trace.imported if kind == "import" else trace.called
        phase.setdefault(name or path, set()).update(lines)
        trace.scripts.update([name or path] if kind == "script" else ())
        stack += [(name or path, line) for line in lines if kind == "stack"]
    trace.stack = list(dict.fromkeys(stack))
    trace.is_opaque |= len(started) != len(reads.pythons)
    return trace
