"""Sampling the Python stacks of running processes with py-spy, which they need not have."""

import ast
import json
import re
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import files
from pathlib import Path
from typing import Any

from .._util.files import TemporaryFolder
from .._util.text import one_line
from ..causes.python_functions import LOADER, THREAD, WAITING, Frame, Stack, StackSamples
from ..protocol.frames import OURS, is_users, short_path

RATE = 250
OPTIONS = ["--subprocesses", "--idle", "--nonblocking", "--full-filenames", "--format=speedscope"]
_INLINE = {"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>", "<lambda>"}
_WRAPPERS = re.compile(r"_?(wrapped_)?call_impl|inner|decorate_context")


class SourceFiles:
    """Finds the files that a process has imported. `root` is where it sees the `layers`."""

    def __init__(self, root: str, *layers: Path) -> None:
        self.root, self.layers = root, layers
        self._parsed = cache(self._parse)

    def frame(self, name: str, file: str, line: int) -> Frame:
        name = name.rpartition(".")[2]  # py-spy has the class only from Python 3.11
        if not is_users(file):
            ours = re.search(f"{OURS}.*", file)
            return Frame(name, ours[0] if ours else short_path(file, self.root), line)
        lines, scopes = self._parsed(file)
        names = [scope for scope, first, last in scopes if first <= line <= last]
        if name in _INLINE:
            name = ".".join(names) or "<module>"
        elif name in names:
            name = ".".join(names[: len(names) - names[::-1].index(name)])
        text = lines[line - 1].strip() if 0 < line <= len(lines) else ""
        return Frame(name, short_path(file, self.root), line, text, True)

    def _parse(self, file: str) -> tuple[list[str], list[tuple[str, int, int]]]:
        inside = file.removeprefix(f"{self.root}/")
        for path in [*(layer / inside for layer in self.layers), Path(file)]:
            with suppress(OSError, SyntaxError, ValueError):
                kinds, source = (
                    (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef),
                    path.read_bytes(),
                )
                scopes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds))
                lines = [line.decode(errors="replace") for line in source.splitlines()]
                return lines, [(one.name, one.lineno, one.end_lineno or 0) for one in scopes]
        return [], []


@contextmanager
def sampled(
    pid: int, sources: SourceFiles, own_part: Callable[[Stack], Stack | None]
) -> Iterator[StackSamples]:
    """Filled when the block ends. `own_part` gives what counts of a stack of the main thread."""
    samples = StackSamples()
    program = next(file.locate() for file in files("py-spy") or () if file.name == "py-spy")
    with TemporaryFolder() as folder:
        output = Path(folder, "profile.json")
        words = [str(program), "record", *OPTIONS, f"--rate={RATE}", f"--pid={pid}", f"-o{output}"]
        with Path(folder, "errors").open("w+", errors="replace") as errors:
            with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors) as spy:
                try:
                    assert spy.stdout is not None
                    spy.stdout.readline()  # it has attached, or given up
                    yield samples
                finally:
                    spy.send_signal(signal.SIGINT)
                    spy.communicate()
            errors.seek(0)
            said = errors.read().partition("Error: ")[2].partition("\n")[0]
        with suppress(OSError, ValueError):
            _read(json.loads(output.read_bytes()), samples, sources, own_part)
        samples.problem = None if samples.total or "o python" in said else one_line(said) or None


def _read(
    profile: dict[str, Any],
    samples: StackSamples,
    sources: SourceFiles,
    own_part: Callable[[Stack], Stack | None],
) -> None:
    frames = [
        sources.frame(one["name"], one.get("file") or "", one.get("line") or 0)
        for one in profile["shared"]["frames"]
    ]
    for thread in profile["profiles"]:
        # A frame without a file stands for a process.
        stacks = [tuple(frames[at] for at in one if frames[at].file) for one in thread["samples"]]
        if any(stack[0].file.endswith("/threading.py") for stack in stacks if stack):
            at_work = (stack for stack in stacks if _works_for_the_user(stack))
            samples.counts.update(_tidied((THREAD, *stack)) for stack in at_work)
            continue
        in_loader = [
            part for stack in stacks if (part := _after(stack, "_worker_loop")) is not None
        ]
        own = [] if in_loader else [part for stack in stacks if (part := own_part(stack))]
        samples.total = max(samples.total, len(own))
        samples.counts.update(map(_tidied, own))
        samples.counts.update(
            _tidied((LOADER, *part)) for part in in_loader if part and part[0].name != "get"
        )


def _works_for_the_user(stack: Stack) -> bool:
    """Of a thread that is no process's main one. Most of those only wait."""
    is_idle = not stack or stack[-1].waits or "sleep(" in stack[-1].text
    return not is_idle and any(frame.is_users for frame in stack)


def _after(stack: Stack, name: str) -> Stack | None:
    at = next((at for at, one in enumerate(stack) if one.name == name and not one.is_users), None)
    return None if at is None else stack[at + 1 :]


def within_call(stack: Stack) -> Stack | None:
    """In a worker of a suite."""
    at = (at for at, frame in enumerate(stack) if _is_ours(frame, "_run", "serving"))
    return stack[next(at, len(stack)) + 1 :]


def unless_held(stack: Stack) -> Stack | None:
    """In a command. A fork has its server's frames first."""
    if any(_is_ours(frame, "_wait", "steps") for frame in stack):
        return None
    ours = (at for at, frame in enumerate(stack, 1) if _is_ours(frame, "call", "layout"))
    return stack[next(ours, 0) :]


def _is_ours(frame: Frame, name: str, module: str) -> bool:
    return frame.name == name and frame.file.endswith(f"worker/{module}.py")


def _tidied(stack: Stack) -> Stack:
    if (waiting := _after(stack, "_try_get_data")) is not None:
        stack = (*stack[: -len(waiting) - 1], WAITING)
    *outer, leaf = _without_ours(stack) or stack[-1:]
    shown = (
        frame
        for frame in outer
        if frame.is_users
        or not (_WRAPPERS.fullmatch(frame.name) or frame.file.startswith("<frozen importlib"))
    )
    return (*shown, leaf)


def _without_ours(stack: Stack) -> list[Frame]:
    """What we call in Python's library is ours too. What we call in torch may be the model."""
    kept, is_ours = [], False
    for frame in stack:
        goes_on = is_ours and not (frame.is_users or frame.file.startswith("torch/"))
        if not (is_ours := goes_on or bool(re.match(OURS, frame.file))):
            kept.append(frame)
    return kept
