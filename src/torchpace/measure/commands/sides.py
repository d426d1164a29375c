"""Sides whose cases come from the user's own commands and tests."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..._util.errors import BuildError, TorchpaceError
from ...protocol.cases import Benchmark, Case
from ...protocol.commands import Command, benchmarks_of
from ...sandbox import daemons
from ...sandbox.project_files import ProjectFiles
from ..outcomes import CaseError, CaseFailed
from ..processes import IMPORT_TIMEOUT, WorkerHandle
from ..servers import ForkServerPool
from ..sides import Side
from ..target import Source, Target
from .variables import in_sandbox, sandbox_for


@dataclass
class Trial:
    """What a side's first run has shown. It runs alone, fills the caches, and is no evidence."""

    kind: str | None = None
    steps: int = 0
    step_seconds: float = 0.0
    evaluates: bool = False
    finished: bool = False
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak: int = 0
    ports: set[int] = field(default_factory=set)
    waits: bool = False
    longest_wait: float = 0.0
    on_gpu: bool = False


class CommandSide(Side):
    def __init__(
        self, target: Target, files: ProjectFiles, name: str, command: Command, owns_python: bool
    ) -> None:
        """With `owns_python`, the program must run in the target's Python and in no other."""
        self.sandbox, self.name, self.command = sandbox_for(target, files), name, command
        self.owns_python = owns_python
        target = in_sandbox(target, self.sandbox)
        target = target if owns_python else replace(target, programs=())
        super().__init__(target, Source("command", self.sandbox.root))
        self.layers = files.layers
        self.trial: Trial | CaseError | None = None
        self.logs: set[str] = set()
        """The files that it keeps open for writing, without the digits in their paths."""
        self.why_apart: str | None = None
        """Set once it has turned out that it can't take turns."""
        self.was_blocked = False
        self.has_pipefail = command.shell
        """Until a closed pipe has cut its line short, as in `ls | head -1 && work`."""
        self.is_settled_in = False
        """Whether its first turns have been looked at."""

    def first_pools(self) -> list[ForkServerPool]:
        return []

    def discover(self) -> list[Benchmark]:
        program = self.command.words[0]
        if not self.command.shell and (daemon := daemons.by_program(self.command.words)):
            raise daemons.HandedOver(daemon)
        if not (self.command.shell or self._which(program) or self.sandbox.has(program)):
            raise TorchpaceError(
                f"There is no program {program!r} for {self.label}. Correct the command, or "
                "install the program in that environment."
            )
        return list(benchmarks_of(self.name, self.command))

    def words(self) -> list[str]:
        """A console script names its own Python, which need not be the side's."""
        words = list(map(self.sandbox.from_project, self.command.words))
        if self.command.shell:
            return ["bash", *["-o", "pipefail"] * self.has_pipefail, "-c", *words]
        if self.owns_python and "/" not in words[0] and (program := self._which(words[0])):
            with Path(program).open("rb") as file:
                if re.match(rb"#!(.*|/bin/sh\n'''exec' .*)/python[\d.]*\b", file.read(1000)):
                    return [str(self.target.python), program, *words[1:]]
        return words

    def stop(self) -> None:
        super().stop()
        self.sandbox.close()

    def _which(self, program: str) -> str | None:
        return shutil.which(program, path=self.target.environ()["PATH"])


class TestSide(Side):
    """A pytest suite. Its fork servers start in the sandbox."""

    def __init__(
        self, target: Target, files: ProjectFiles, words: Sequence[str], as_module: bool
    ) -> None:
        self.sandbox = sandbox = sandbox_for(target, files)
        sandbox.renew()
        target = in_sandbox(target, sandbox)
        own = {
            "TORCHPACE_PYTEST": json.dumps([*map(sandbox.from_project, words)]),
            "TORCHPACE_PYTEST_AS_MODULE": "1" * as_module,
        }
        source = Source("pytest_suite", sandbox.root / files.folder, launcher=sandbox.launcher)
        super().__init__(replace(target, variables={**target.variables, **own}), source)
        self.layers = files.layers
        watched = replace(source, launcher=partial(sandbox.launcher, is_warm_up=True))
        self._warm_up_pool = ForkServerPool(self.target, watched, self.steady)
        self._warmed_up: set[str] = set()

    def first_pools(self) -> list[ForkServerPool]:
        return [self._warm_up_pool]

    def discover(self) -> list[Benchmark]:
        try:
            reply = self._warm_up(lambda worker: worker.ask("discover"), IMPORT_TIMEOUT)
            benchmarks: list[Benchmark] = reply["benchmarks"]
        except CaseError as error:
            raise BuildError(f"No tests were collected with {self.label}: {error.reason}") from None
        if not benchmarks:
            raise TorchpaceError(
                "None of the selected tests uses the `benchmark` fixture or marker. To time the "
                "whole of pytest, run it through a shell: -- sh -c 'pytest ...'."
            )
        return benchmarks

    @contextmanager
    def worker(
        self, case: Case, timeout: float, turn: int, seed: int, steady: bool, fresh: bool
    ) -> Iterator[tuple[WorkerHandle, Path]]:
        if case.function not in self._warmed_up:
            self._warmed_up.add(case.function)
            with suppress(CaseError):  # the pair meets the same error, and reports it
                self._warm_up(lambda worker: worker.ask("run_once", name=case.function), timeout)
        with super().worker(case, timeout, turn, seed, steady, fresh) as (worker, folder):
            worker.messages.notes += self.sandbox.notes()
            yield worker, folder

    def stop(self) -> None:
        self._warm_up_pool.close()
        super().stop()
        self.sandbox.close()

    def _warm_up(
        self, ask: Callable[[WorkerHandle], dict[str, Any]], timeout: float
    ) -> dict[str, Any]:
        """While the sandbox watches. After a failure, again if the sandbox has learned from it."""
        while True:
            try:
                with closing(WorkerHandle(self._warm_up_pool.get(), timeout)) as worker:
                    reply = ask(worker)
            except CaseFailed as failure:
                if not self._learn(failure.reason):
                    raise
                self._warm_up_pool.close()
            else:
                self._learn(None)
                return reply

    def _learn(self, failure: str | None) -> bool:
        if has_learned := self.sandbox.learn(failure):
            for pool in (*self.pools.values(), self.fresh_pool):
                pool.close()
        return has_learned


class CombinedSide(Side):
    """One target with several sources of cases, each of which has a side of its own."""

    def __init__(self, target: Target, source: Source) -> None:
        super().__init__(target, source)
        self.suite: Side | None = None
        self.tests: TestSide | None = None
        self.commands: dict[str, CommandSide] = {}

    def first_pools(self) -> list[ForkServerPool]:
        return self._parts()[0].first_pools()

    def discover(self) -> list[Benchmark]:
        return [benchmark for part in self._parts() for benchmark in part.discover()]

    def survey(self, cases: Sequence[Case]) -> None:
        if self.suite:
            self.suite.survey(cases)

    def why_not(self, case: Case) -> str | None:
        return self.part_for(case).why_not(case)

    def owns(self, modules: Sequence[str]) -> bool:
        return self._parts()[0].owns(modules)

    def part_for(self, case: Case) -> Side:
        own = self.commands[case.command] if case.command else case.is_test and self.tests
        part = own or self._parts()[0]
        part.case_overrides = self.case_overrides
        return part

    def stop(self) -> None:
        for part in self._parts():
            part.stop()

    def _parts(self) -> list[Side]:
        return [*filter(None, [self.suite, self.tests]), *self.commands.values()]
