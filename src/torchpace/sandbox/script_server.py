"""A script's own process as a fork server, so that its imports are paid for once.

Python starts the script as usual. Its statements up to the last of the imports at its head run
once, here. For each run, a fork becomes the supervisor, and a fork of that runs the rest.
"""

import __future__

import ast
import atexit
import gc
import io
import json
import os
import signal
import stat
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from types import CodeType, FrameType
from typing import NoReturn

from .._util.lifetime import adopt_orphans, descendants, die_with_parent, end_descendants
from ..protocol import commands, env_vars
from ..worker import forks, layout, program, seeds, steps
from ..worker.cpu_clocks import CpuClocks
from ..worker.head import HeadTimer, own_modules
from . import kernel, supervisor

_BUFFERED = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
_PAST_THE_HEAD = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.For, ast.While)


def take_over(began: float) -> None:
    """Before the script starts. The command's first process leads a session, and no other does.

    `began` is the thread's CPU time before torchpace's imports.
    """
    if os.getpid() == os.getsid(0):
        control = Connection(int(os.environ.pop(env_vars.SERVER)))
        os.set_inheritable(control.fileno(), False)
        start = commands.FirstStep(*json.loads(os.environ.pop(env_vars.FIRST_STEP)))
        die_with_parent(signal.SIGKILL)
        main = partial(_main, control, start, CpuClocks(), HeadTimer(began))
        sys.settrace(partial(_on_call, main))


def _on_call(main: Callable[[FrameType], None], frame: FrameType, *_: object) -> None:
    if program.is_main(frame):
        sys.settrace(None)
        sys.call_tracing(main, (frame,))  # or the script couldn't be profiled


def _main(
    control: Connection,
    first: commands.FirstStep,
    clocks: CpuClocks,
    timer: HeadTimer,
    frame: FrameType,
) -> NoReturn:
    try:
        adopt_orphans()
        imports, rest = _split(frame.f_code, first.line)
        exec(imports, frame.f_globals)
        if first.compiler_variables == steps.compiler_variables() and "torch" in sys.modules:
            with forks.without_compile_workers(), timer.importing():
                import_module(steps.COMPILER)
        head = timer.stop()
        clocks.stop()
        go_on = partial(_go_on, rest, frame.f_globals, Path.cwd(), clocks)
        forks.serve(control, partial(_supervise, go_on), _obstacle(control), head)
    except BaseException:
        traceback.print_exc()
    end_descendants()
    os._exit(1)


def _split(code: CodeType, line: int) -> list[CodeType]:
    """After the last import that comes before this line, and before any definition or loop."""
    body, count = ast.parse(Path(code.co_filename).read_bytes()).body, 0
    for at, statement in enumerate(body, 1):
        if (statement.end_lineno or 0) >= line or isinstance(statement, _PAST_THE_HEAD):
            break
        if any(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(statement)):
            count = at
    flags = code.co_flags & __future__.annotations.compiler_flag
    parts = (ast.Module(part, []) for part in (body[:count], body[count:]))
    return [compile(part, code.co_filename, "exec", flags, dont_inherit=True) for part in parts]


def _obstacle(control: Connection) -> str | None:
    if "torch" not in sys.modules:
        return "it doesn't import torch at its head"
    left = forks.obstacle_to_forks() or _shared_state(control)
    return left and f"its imports leave {left} behind"


def _shared_state(control: Connection) -> str | None:
    """What one fork would leave changed for the next."""
    if descendants():
        return "processes"
    if _descriptors() - {0, 1, 2, control.fileno()} or not stat.S_ISCHR(os.fstat(0).st_mode):
        return "open files"
    return "shared memory" if b" rw-s " in Path("/proc/self/maps").read_bytes() else None


def _descriptors() -> set[int]:
    links = [*Path("/proc/self/fd").iterdir()]  # one of them was the listing's own
    return {int(link.name) for link in links if link.exists()}


def _supervise(go_on: Callable[[int, supervisor.Order], None], socket: int, seed: int) -> None:
    def launch(order: supervisor.Order) -> supervisor.Fork:
        if pid := os.fork():
            with suppress(OSError):  # it has done that itself
                os.setpgid(pid, pid)
            return supervisor.Fork(pid)
        status = 1
        try:
            os.setpgid(0, 0)
            os.close(socket)
            go_on(seed, order)
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    supervisor.serve(Connection(socket), launch)


def _go_on(
    rest: CodeType,
    names: dict[str, object],
    folder: Path,
    clocks: CpuClocks,
    seed: int,
    order: supervisor.Order,
) -> None:
    """From the script's head to its end. It spares the second that unloading torch takes."""
    kernel.drop_capabilities()
    os.chdir(folder)
    clocks.go_on()
    os.environ.update(order["variables"])
    seeds.reseed(int(os.environ[env_vars.SEED]))
    os.environ[env_vars.SEED] += f" {os.environ.get('RANK', '')}"
    program.allow_profilers_if_asked()
    steps.Recorder.current.open(Path(os.environ[commands.RUN_FOLDER]))
    ours = _descriptors()
    try:
        layout.run_scattered(seed, partial(exec, rest, names))
    except SystemExit as error:
        if error.code:
            raise
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    # The newest first, so that a `__del__` still finds its imports.
    for own in [names, *map(vars, reversed(own_modules()))]:
        while own:
            own.popitem()
    files = gc.get_objects() if _descriptors() - ours else []  # which takes a fifth of a second
    for file in [*(one for one in files if type(one) in _BUFFERED), sys.stdout, sys.stderr]:
        with suppress(AttributeError, OSError, ValueError):
            file.flush()
