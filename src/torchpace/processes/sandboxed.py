"""The user's own command or pytest suite on one side, in its sandbox."""

import json
import os
import re
import shutil
import socket
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..machine import gpus
from ..protocol import env_vars
from ..protocol.cases import Case
from ..protocol.commands import NOT_APPLICABLE, RUN_FOLDER, Command, FirstStep, GpuUse
from ..protocol.outputs import SEED, Output
from ..sandbox.sandbox import Sandbox
from .failures import CaseError, CaseFailed
from .fork_server import Reply, WorkerHandle
from .sandbox_place import Place
from .script_servers import ScriptServers
from .server_pool import ForkServerPool
from .side import Processes, Side, Workers
from .target import AdapterSpec
from .traces import Trace

SITE = Path(__file__).parents[1] / "worker" / "site"
PIPEFAIL = ["bash", "-o", "pipefail"]
OTHER_GPUS = ("nvidia*", "kfd", "dxg", "dri/renderD*")
"""The devices of those that NVML may not list."""


@dataclass
class WarmUpRun:
    """What a side's first run has shown."""

    kind: str | None = None
    steps: int = 0
    step_seconds: float = 0.0
    evaluates: bool = False
    finished: bool = False
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    exit_seconds: float = 0.0
    """What Python took to end."""
    peak: int = 0
    ports: set[int] = field(default_factory=set)
    waits: bool = False
    idle_share: float = 0.0
    longest_wait: float = 0.0
    on_gpu: bool = False
    gpu: GpuUse | None = None
    gpu_seconds: float | None = None
    ranks: int = 1
    """The processes that make its steps on GPUs."""
    compiles: bool = False
    first_step: FirstStep | None = None
    """Set if it is a script that may be forked."""
    trace: Trace | None = None
    output: Output | None = None
    numbers: list[str] = field(default_factory=list)
    """The names under which it has printed one."""
    is_partial: bool = False
    """Whether it may have left work undone: it was ended, or it skipped its training."""

    @property
    def suits_a_trace(self) -> bool:
        """Whether one run can be both. A traced one is slower, and fills no compiler's cache."""
        return self.finished and not self.compiles


class Program(Processes):
    """A command. It has fork servers only if it is a script that can be forked."""

    sandbox: Sandbox

    def __init__(self, place: Place, command: Command, owns_python: bool) -> None:
        """With `owns_python`, the program must run in the target's Python and in no other."""
        self._has_own = owns_python or place.target.is_layered
        super().__init__(place.target if self._has_own else replace(place.target, programs=()))
        self.sandbox, self.layers, self._place = place.sandbox, place.sandbox.files.layers, place
        self.command, self.owns_python = command, owns_python
        self.sandbox.reveal(command.text)
        self.warm_up: WarmUpRun | CaseError | None = None
        self.history: dict[str, list[float]] = defaultdict(list)
        """The metrics of its runs so far."""
        self.log_files: set[str] = set()
        """The files that it keeps open for writing, without the digits in their paths."""
        self.shell = PIPEFAIL
        """Until a closed pipe has cut its line short."""

    @property
    def known(self) -> WarmUpRun:
        """Empty unless it has had a warm-up run that worked."""
        return self.warm_up if isinstance(self.warm_up, WarmUpRun) else WarmUpRun()

    def survey(self, cases: Sequence[Case]) -> dict[Case, str | None]:
        has_gpu = gpus.cards() or any(any(Path("/dev").glob(name)) for name in OTHER_GPUS)
        return {c: NOT_APPLICABLE for c in cases if c.method == "gpu_memory" and not has_gpu}

    def words(self) -> list[str]:
        """A console script names its own Python, which need not be the side's."""
        words = list(map(self.sandbox.from_project, self.command.words))
        if self.command.shell:
            return [*self.shell, "-c", *words]
        if self._has_own and "/" not in words[0] and (program := self.which(words[0])):
            with Path(program).open("rb") as file:
                if re.match(rb"#!(.*|/bin/sh\n'''exec' .*)/python[\d.]*\b", file.read(1000)):
                    return [str(self.target.python), program, *words[1:]]
        return words

    def variables(self, run_folder: Path | str) -> dict[str, str]:
        """The target's, with those that have its steps recorded."""
        path = f"{SITE}{os.pathsep}{self.target.variables['PYTHONPATH']}"
        own = {"PYTHONPATH": path, RUN_FOLDER: str(run_folder)}
        if run_folder and "PET_MASTER_PORT" not in self.target.variables:
            with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as free:
                own["PET_MASTER_PORT"] = str(free.getsockname()[1])  # or torchrun's would be shared
        # NCCL would end a rank that is stopped while the other side starts.
        if self.known.ranks > 1:
            own["TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC"] = "86400"
        return {**self.target.variables, **own}

    def allow_forks(self, first: FirstStep) -> None:
        variables = self.variables("") | {
            env_vars.FIRST_STEP: json.dumps(first),
            env_vars.SEED: str(SEED),
        }
        target = replace(self.target, variables=variables)
        for tuned in (True, False):
            self.pools[tuned] = ScriptServers(target, self.words(), tuned, self.sandbox)

    def stop_forking(self) -> None:
        while self.pools:
            self.pools.popitem()[1].close()

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=self.target.environ()["PATH"])

    def keep(self, metrics: Mapping[str, float | str]) -> None:
        for name, value in metrics.items():
            if not isinstance(value, str):
                self.history[name].append(value)

    def close(self) -> None:
        self.stop_forking()
        self._place.close()


ProgramSide = Side[Program]


class PytestWorkers(Workers):
    """Their fork servers start in the sandbox."""

    restarts_often = False  # each new server collects the tests again
    sandbox: Sandbox

    def __init__(self, place: Place, words: Sequence[str], as_module: bool) -> None:
        self.sandbox, self._place = (sandbox := place.sandbox), place
        tests = (name for name in sandbox.files.hidden if re.search(r"\btest_|_test\.py", name))
        sandbox.reveal(" ".join([*words, *(f"{Path(name).stem} conftest" for name in tests)]))
        sandbox.renew()
        variables = {
            **place.target.variables,
            env_vars.PYTEST: json.dumps([*map(sandbox.from_project, words)]),
            env_vars.PYTEST_AS_MODULE: "1" if as_module else "",
        }
        folder = sandbox.root / sandbox.files.folder
        adapter = AdapterSpec("pytest_suite", folder, launcher=sandbox.launcher)
        super().__init__(replace(place.target, variables=variables), adapter)
        self.layers = sandbox.files.layers
        watched = replace(adapter, launcher=partial(sandbox.launcher, watch="writes"))
        self._warm_up_pool = ForkServerPool(self.target, watched, self.target.tunes_malloc)
        self._warmed_up: set[str] = set()

    def first_pools(self) -> list[ForkServerPool]:
        return [self._warm_up_pool]

    @contextmanager
    def worker(
        self, case: Case, timeout: float, turn: int, seed: int, tuned: bool, fresh: bool
    ) -> Iterator[tuple[WorkerHandle, Path]]:
        if case.function not in self._warmed_up:
            self._warmed_up.add(case.function)
            with suppress(CaseError):  # the pair meets the same error, and reports it
                self.ask_watched("run_once", timeout, name=case.function)
        with super().worker(case, timeout, turn, seed, tuned, fresh) as (worker, folder):
            worker.messages.notes += self.sandbox.notes()
            yield worker, folder

    def ask_watched(self, do: str, timeout: float, **arguments: Any) -> Reply:
        """While the sandbox watches. After a failure, again if the sandbox has learned from it."""
        while True:
            try:
                with closing(WorkerHandle(self._warm_up_pool.get(), timeout)) as worker:
                    reply = worker.ask(do, **arguments)
            except CaseFailed as failure:
                if not self._learn(failure.reason):
                    raise
                self._warm_up_pool.close()
            else:
                self._learn(None)
                return reply

    def close(self) -> None:
        self._warm_up_pool.close()
        super().close()
        self._place.close()

    def _learn(self, failure: str | None) -> bool:
        if has_learned := self.sandbox.learn(failure) | self.sandbox.reveal(failure or ""):
            self.stop_servers()
        return has_learned
