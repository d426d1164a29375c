"""One run of a command, from the host's end. Its clock goes only while it has the turn."""

import json
import mmap
import os
import re
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._util.files import TemporaryFolder
from ..protocol import channel, commands, env_vars
from ..protocol.commands import ANY_CORE, HOLD_FORMAT, NEVER, GpuUse, Head
from ..protocol.outputs import SEED, Output
from ..sandbox.enter import helper
from ..sandbox.sandbox import Watch
from ..stats.step_metrics import StepLog, most_of
from .failures import CaseFailed, decoded_output, failure_reason
from .fork_server import KEPT_OUTPUT
from .printed_text import PrintedText
from .process_tree import ProcessTree
from .sandboxed import PIPEFAIL, Program
from .traces import Trace, roots_of, trace_of, tracing_variables

POLL_SECONDS = 0.002
MEMORY_SECONDS = 0.1
QUIET_SECONDS, MAX_WRITING_SECONDS = 10, 300
"""A file that stays open and unchanged for the first of these is no checkpoint."""
NEVER_ENDS = (
    "stopped after {:g} s without an end or a step. If it is slow, not stuck, raise --budget"
)
OTHER_PYTHON = "it runs {}, and not its side's Python. Start it with plain `python`"


class TurnClock:
    """Goes only while its run has the turn."""

    def __init__(self) -> None:
        self._edges: list[float] = []
        """When each turn began and ended."""
        self._spent = 0.0

    @property
    def seconds(self) -> float:
        has_turn = len(self._edges) % 2
        return self._spent + (time.monotonic() - self._edges[-1] if has_turn else 0.0)

    def start(self, when: float) -> None:
        self._edges.append(when)

    def stop(self, when: float) -> None:
        self._edges.append(max(when, self._edges[-1]))
        self._spent += self._edges[-1] - self._edges[-2]

    def own(self, times: Any) -> np.ndarray:
        """From times by `time.monotonic` to what this clock read at them."""
        edges = [*self._edges, time.monotonic()] if len(self._edges) % 2 else self._edges
        spent = np.cumsum(np.diff(edges, prepend=edges[0]) * (np.arange(len(edges)) % 2))
        return np.asarray(np.interp(times, edges, spent))


class Fork(NamedTuple):
    """How to make a run from a fork server."""

    turn: int
    """Chooses the server."""
    seed: int
    """Runs with the same get the same memory layout."""
    is_even: bool = False
    """Whether the servers of all sides have the same modules at the same addresses."""


class CommandRun:
    def __init__(
        self,
        program: Program,
        timeout: float,
        tuned: bool = False,
        sampled: bool = False,
        traced: bool = False,
        fork: Fork | None = None,
        seed: int = SEED,
        look: str = "",
    ) -> None:
        """`seed` is for the generators that it leaves unseeded. A `look` records its outputs."""
        self.program, self.timeout, self.clock = program, timeout, TurnClock()
        self.fork, self.is_traced = fork, traced
        self._server = program.pools[tuned].get(fork.turn) if fork else None
        self.logs: dict[int, StepLog] = defaultdict(StepLog)
        """By process."""
        self.profiles: dict[int, list[dict[str, Any]]] = defaultdict(list)
        self.kind: str | None = None
        self.was_ended = False
        """By us, and not by itself."""
        self.failure: CaseFailed | None = None
        self.outcome: dict[str, Any] | None = None
        """The supervisor's last word."""
        self.peak = self.pid = 0
        self.tree: ProcessTree | None = None
        self._held: dict[int, float] = {}
        """When each process began to wait."""
        self._cores: dict[int, int] = {}
        self._progressed = self._weighed = 0.0
        self._hold_count, self._tail, self._unread = NEVER, b"", b""
        self._words, self._stdout = program.words(), PrintedText()
        self._variables = {env_vars.SEED: str(seed)} | ({env_vars.LOOK: look} if look else {})
        with ExitStack() as stack:
            self._start(stack, tuned, sampled)
            self._stack = stack.pop_all()

    @property
    def origin(self) -> int:
        """The process whose luck it has, and the other side's run has not."""
        return (
            self._server.pid if self._server and self.fork and not self.fork.is_even else self.pid
        )

    @property
    def is_held(self) -> bool:
        """A rank that is stopped elsewhere may leave a kernel spinning on its GPU."""
        return len(self._held) >= self.program.known.ranks

    @property
    def core(self) -> int:
        """On which it last waited, if only one of its processes ever has."""
        return next(iter(self._cores.values())) if len(self._cores) == 1 else ANY_CORE

    @property
    def head(self) -> Head | None:
        return self._server.head if self._server else None

    @property
    def gpu(self) -> GpuUse | None:
        return most_of(log.gpu for log in self.logs.values())

    @property
    def output(self) -> Output:
        """Of its first rank."""
        logs = (log for log in self.logs.values() if log.rank == "0")
        main = max(logs, key=lambda log: log.count(log.main_kind()), default=StepLog())
        draws = {one for log in self.logs.values() for one in log.output.last_draws}
        found = replace(main.output, last_draws=sorted(draws))
        if self.was_ended and not found.not_finite:
            found.finite_calls = main.count(main.model_kind())
        return found

    @property
    def printed(self) -> str:
        """On its standard output, from its first step on."""
        return self._stdout.result()

    @property
    def all_printed(self) -> str:
        """With the end of its errors."""
        return f"{self._stdout.whole()}\n{self._output()}"

    @property
    def has_torch(self) -> bool:
        return any(log.has_torch for log in self.logs.values())

    @property
    def has_compiled(self) -> bool:
        folders = self.folder, self.program.sandbox.scratch
        has_built = any(any(folder.glob("*extensions")) for folder in folders)
        return has_built or any(log.compiles for log in self.logs.values())

    @property
    def was_cut_short(self) -> bool:
        """By a closed pipe, as in `ls | head -1 && work`, which is no failure of the line."""
        code = self.outcome and self.outcome["code"]
        return self._words[:3] == PIPEFAIL and code == 128 + signal.SIGPIPE

    @property
    def is_going(self) -> bool:
        return self.outcome is None and self.failure is None

    @property
    def main_process(self) -> int:
        """The one that has made the most steps. Optimizer steps count first."""

        def rank(pid: int) -> tuple[int, int]:
            log = self.logs[pid]
            return log.count(self.kind or commands.OPTIMIZER), log.count(log.main_kind())

        return max(self.logs, key=rank, default=0)

    @property
    def log(self) -> StepLog:
        return self.logs[self.main_process]

    @property
    def steps(self) -> int:
        return self.log.count(self.kind)

    @property
    def seconds(self) -> float:
        return self.clock.seconds

    @property
    def exit_seconds(self) -> float:
        """What its Python has taken to end."""
        return self.seconds - float(self.clock.own(self.log.exited)) if self.log.exited else 0.0

    def hold_at(
        self, count: int, kind: str | None, task: int = commands.RUN, core: int = ANY_CORE
    ) -> None:
        """Have it wait when it has made this many steps. Call it while the run is stopped."""
        if count > self.steps:
            self._held.clear()
        self._hold_count, self.kind = count, kind
        HOLD_FORMAT.pack_into(self._hold, 0, count, commands.number_of(kind or ""), task, core)

    def resume(self) -> None:
        if self.tree:
            self.clock.start(time.monotonic())
            self.tree.resume()
            return
        channel.send(self._control, {})
        started = self._receive()
        self.clock.start(started["start"])
        self.pid = started["pid"] or 0
        self.tree = ProcessTree(self._supervisor, started["pid"])

    def wait(self, seconds: float) -> None:
        """Or less, if it ends or is held."""
        end = time.monotonic() + seconds
        while self.is_going and not self.is_held and (left := end - time.monotonic()) > 0:
            self._listen(left)
        self._read_events()
        if self.is_going and self.seconds - self._progressed > self.timeout:
            self.failure = CaseFailed(NEVER_ENDS.format(self.timeout), self._output())

    def turn(self, seconds: float, patience: float, until_held: bool = False) -> bool:
        """One that sleeps keeps its turn, as its timers would run on in the other's.

        False after `patience` seconds of that: it may be waiting for a lock that the other holds.
        """
        self.resume()
        self.wait(seconds)
        worked = time.monotonic()
        while self.is_going and not self.is_held and self.tree:
            if self.tree.is_working():
                if not until_held:
                    break
                worked = time.monotonic()
            elif time.monotonic() > worked + patience:
                self.pause()
                return False
            self.wait(MEMORY_SECONDS / 5 if until_held else POLL_SECONDS)
        self.pause()
        return True

    def pause(self) -> None:
        assert self.tree is not None
        if self.is_going:
            self.tree.stop()
        end = time.monotonic()
        self._listen(0)
        self._read_events()
        end = max(self._held.values()) if self.is_held else end
        self.clock.stop(self.outcome["end"] if self.outcome else end)
        if self.is_going:
            self.tree.finish_stopping()
            self.weigh()
        elif self.failure:
            self.close()

    def weigh(self) -> None:
        if self.tree and self.seconds - self._weighed >= MEMORY_SECONDS:
            self._weighed, self.peak = self.seconds, max(self.peak, self.tree.memory_bytes())

    def end(self) -> None:
        """Once it is held between two steps. Another thread may still be writing a checkpoint."""
        if not (self.is_going and self.tree):
            return
        self.was_ended, start = True, time.time()
        self.tree.resume()
        while self.is_going and time.time() - start < MAX_WRITING_SECONDS:
            files = {re.sub(r"\d+", "", path): at for path, at in self.tree.open_for_writing()}
            quiet = (
                name for name in files if time.time() - max(start, files[name]) > QUIET_SECONDS
            )
            self.program.log_files.update(quiet)
            if files.keys() <= self.program.log_files:
                break
            self._listen(0.05)
        if self.is_going:
            channel.send(self._control, {})
        while self.is_going:
            self._listen(1)

    def trace(self) -> Trace:
        """Once it has ended, and before it is closed."""
        reads, lines = self.program.sandbox.take_reads(), (self.folder / "lines").read_bytes()
        return trace_of(reads, lines, self.program.target)

    def close(self) -> None:
        self._stack.close()

    def _start(self, stack: ExitStack, tuned: bool, sampled: bool) -> None:
        sandbox, server = self.program.sandbox, self._server
        folder = stack.enter_context(TemporaryFolder(sandbox.scratch if server else None))
        self.folder: Path = folder
        (folder / commands.HOLD).write_bytes(HOLD_FORMAT.pack(NEVER, 0, commands.RUN, ANY_CORE))
        with (folder / commands.HOLD).open("r+b") as file:
            self._hold = stack.enter_context(mmap.mmap(file.fileno(), 0))
        self._events = stack.enter_context((folder / commands.EVENTS).open("x+b", buffering=0))
        os.mkfifo(folder / commands.BELL)
        self._bell = os.open(folder / commands.BELL, os.O_RDWR)
        stack.callback(os.close, self._bell)
        os.mkfifo(folder / commands.STDOUT)
        self._results = os.open(folder / commands.STDOUT, os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, self._results)
        self._control, theirs = Pipe()
        self._pipe, output = os.pipe()
        stack.callback(os.close, self._pipe)
        os.set_blocking(self._pipe, False)
        with theirs, open(output, "wb"):  # noqa: PTH123
            self._supervisor, self._reap = self._start_supervisor(theirs.fileno(), output)
        stack.callback(self._dismiss)
        variables = self._variables | ({env_vars.SAMPLED: "1"} if sampled else {})
        watch: Watch = None
        if self.program.warm_up is None:
            variables[env_vars.WARM_UP], variables[env_vars.LOOK], watch = "1", "first", "writes"
        if self.is_traced:
            variables |= tracing_variables(folder, roots_of(self.program.target))
            sandbox.take_reads()
            watch = "reads"
        if server:
            variables[commands.RUN_FOLDER] = str(folder)
            layout = sandbox.layout_of_fork(server.scratch, folder)
        else:
            target = replace(self.program.target, variables=self.program.variables(folder))
            usual = {"PYTHONHASHSEED": variables[env_vars.SEED]} | target.environ(tuned=tuned)
            variables = usual | {"TMPDIR": str(folder / "tmp")} | variables
            sandbox.renew()
            layout = sandbox.layout(folder, watch)
        order = {"words": self._words, "variables": variables, "layout": layout}
        channel.send(self._control, order | {"stdout": str(folder / commands.STDOUT)})
        self._receive()

    def _start_supervisor(self, socket: int, output: int) -> tuple[int, Callable[[], int]]:
        """Returns its pid, and a function that gives its exit code."""
        if (server := self._server) and self.fork:
            pid = server.ask("fork", [socket, output], seed=self.fork.seed)["pid"]
            return pid, cache(partial(server.reap, pid))
        process = subprocess.Popen(
            [*helper("supervisor"), str(socket)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[socket],
            start_new_session=True,  # it has to outlive whatever ends this process's group
        )
        return process.pid, process.wait

    def _dismiss(self) -> None:
        if self.tree and self.outcome is None:
            self.tree.kill()  # in case the supervisor was killed
        self._control.close()
        self._reap()

    def _receive(self) -> dict[str, Any]:
        try:
            return channel.receive(self._control)
        except (EOFError, ConnectionError):
            self._drain()
            reason = failure_reason(self._output(), self._reap())
            raise OSError(f"The process that runs the command has failed: {reason}") from None

    def _listen(self, seconds: float) -> None:
        if not self.is_going:
            return
        ready = wait([self._control.fileno(), self._pipe, self._results, self._bell], seconds)
        if self._pipe in ready or self._results in ready:
            self._drain()
        if self._bell in ready:
            os.read(self._bell, 4096)
            self._read_events()
        if self._control.fileno() in ready:
            self.outcome = outcome = self._receive()
            self.peak = max(self.peak, outcome["peak"])
            while self._drain():
                pass
            if self.was_cut_short:
                self.program.shell = ["bash"]
            elif outcome["code"] and not self.was_ended:
                self.failure = CaseFailed(failure_reason("", outcome["code"]), self._output())

    def _drain(self) -> bool:
        results, errors = map(_read, (self._results, self._pipe))
        self._stdout.add(results)
        new = results.replace(commands.FIRST_STEP_MARK, b"") + errors
        self._tail = (self._tail + new)[-KEPT_OUTPUT:]
        return bool(results or errors)

    def _output(self) -> str:
        return decoded_output(self._tail, KEPT_OUTPUT)

    def _read_events(self) -> None:
        *lines, self._unread = (self._unread + self._events.read()).split(b"\n")
        for pid, when, word, *details in map(json.loads, lines):
            self.logs[pid].add(when, word, *details)
            if word == "step":
                if details[0] == commands.OPTIMIZER or not self.logs[pid].count(commands.OPTIMIZER):
                    self._progressed = self.seconds
                if details[2] and self.logs[pid].count(self.kind) >= self._hold_count:
                    self._held[pid] = when
            elif word == "core":
                self._cores[pid] = details[0]
            elif word == "profiles":
                self.profiles[pid] += details
            elif word == "python" and self._is_foreign(Path(details[0])):
                self.failure = CaseFailed(OTHER_PYTHON.format(details[0]))

    def _is_foreign(self, python: Path) -> bool:
        own = self.program.target.python.parent.resolve()
        return self.program.owns_python and python.parent.resolve() != own


def _read(pipe: int) -> bytes:
    with suppress(BlockingIOError):
        return os.read(pipe, 2**20)
    return b""
