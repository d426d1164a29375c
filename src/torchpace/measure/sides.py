"""A revision being measured, and the parent processes from which its workers are forked."""

import random
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import psutil

from .._util.errors import BuildError
from ..envs.revisions import Installation
from ..protocol.cases import Benchmark, Case
from .processes import IMPORT_TIMEOUT, ForkServer, NoNumber, WorkerHandle

MAX_PARENTS = 3
"""Forks share their parent's memory layout, and its luck. Pairs rotate over this many a side."""
SPARE_MEMORY = 0.5
"""With less than this share of the memory available, a side keeps one parent."""
RENEWAL_SHARE = 0.05
"""The share of the time that may go into starting new parents."""
CHEAP_START = 0.3
"""Parents that start within this many seconds are renewed for every pair."""


class Side:
    def __init__(self, label: str, installation: Installation, suite: Path) -> None:
        self.label = label
        self.installation = installation
        self.suite = suite
        self.parents: list[ForkServer] = []
        self.case_overrides: dict[Case, Case] = {}
        """What this side runs in place of a case, when the sides differ in a parameter."""
        self._reasons: dict[Case, str | None] = {}
        self._caches: dict[str, Path | NoNumber] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def add_parent(self, hash_seed: int) -> ForkServer:
        memory = psutil.virtual_memory()
        most = MAX_PARENTS if memory.available > SPARE_MEMORY * memory.total else 1
        while len(self.parents) >= most:
            self.parents.pop(0).close()
        seed = {"PYTHONHASHSEED": str(hash_seed)}
        self.parents.append(ForkServer(self.installation, self.suite, seed))
        return self.parents[-1]

    def parent(self, turn: int = -1) -> ForkServer:
        for dead in [parent for parent in self.parents if not parent.usable]:
            dead.close()
            self.parents.remove(dead)
        return self.parents[turn % len(self.parents)] if self.parents else self.add_parent(1)

    def discover(self) -> list[Benchmark]:
        try:
            benchmarks: list[Benchmark] = self.ask_once("discover", IMPORT_TIMEOUT)["benchmarks"]
        except NoNumber as error:
            where = [
                line.strip() for line in error.output.splitlines() if f"/{self.suite.name}/" in line
            ]
            raise BuildError(
                f"The suite in {self.suite.name}/ can't be imported with {self.label}: "
                f"{error.reason}{f' ({where[-1]})' if where else ''}"
            ) from None
        return benchmarks

    def survey(self, cases: Sequence[Case]) -> None:
        """Learn which cases can't run here, at one process a benchmark in place of one a case."""
        for name, group in groupby(cases, lambda case: case.benchmark["name"]):
            asked = list(group)
            if "torchpace" in asked[0].benchmark:  # no other benchmark can tell in advance
                with suppress(NoNumber):  # each case meets the same error, and reports it
                    params = [self.own(case).params for case in asked]
                    reply = self.ask_once("survey", IMPORT_TIMEOUT, name=name, cases=params)
                    self._reasons.update(zip(asked, reply["reasons"], strict=True))

    def own(self, case: Case) -> Case:
        return self.case_overrides.get(case, case)

    def why_not(self, case: Case) -> str | None:
        return self._reasons.get(case)

    def ask_once(self, do: str, timeout: float, **arguments: Any) -> dict[str, Any]:
        with closing(WorkerHandle(self.parent(), timeout)) as worker:
            return worker.ask(do, **arguments)

    def cache_folder(self, case: Case, timeout: float) -> Path | None:
        """Run the case's `setup_cache`, once for this revision, and return where it ran."""
        key = case.benchmark.get("setup_cache_key")
        if key is None:
            return None
        if key not in self._caches:
            self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="torchpace-")
            folder = tempfile.mkdtemp(dir=self._scratch.name)
            limit = case.benchmark.get("setup_cache_timeout") or timeout
            try:
                self.ask_once("fill_cache", limit, name=case.benchmark["name"], folder=folder)
                self._caches[key] = Path(folder)
            except NoNumber as error:
                self._caches[key] = NoNumber(
                    error.status, f"setup_cache: {error.reason}", error.output
                )
        cached = self._caches[key]
        if isinstance(cached, NoNumber):
            raise cached
        return cached

    def stop(self) -> None:
        while self.parents:
            self.parents.pop().close()
        if self._scratch:
            self._scratch.cleanup()

    def close(self) -> None:
        self.stop()
        self.installation.close()


class RecentSides:
    """Keeps the most recently used sides open, as the next step will want some of them again."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._open: dict[int, Side] = {}

    def get(self, numbers: Sequence[int], make: Callable[[int], Side]) -> list[Side]:
        for number in numbers:
            side = self._open.pop(number) if number in self._open else make(number)
            self._open[number] = side  # now the last
        for number in list(self._open)[: -self.most]:
            self._open.pop(number).close()
        return [self._open[number] for number in numbers]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class RestartPolicy:
    """Decides when the sides get new parents: all at once, and never while a turn is timed."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.seconds = 0.0
        """Spent on starting parents so far."""
        self._cost = 0.0
        self._last = time.monotonic()

    def renew(self, sides: Sequence[Side]) -> None:
        start = time.monotonic()
        # The same on all sides. The first is fixed, as names of cases may hold the repr of a set.
        seed = self.rng.randrange(1, 2**32) if self.seconds else 1
        for parent in [side.add_parent(seed) for side in sides]:
            with suppress(NoNumber):  # the case that needs it next starts another, and reports
                parent.wait_until_ready()
        self._last = time.monotonic()
        self._cost = self._last - start
        self.seconds += self._cost

    def renew_if_due(self, sides: Sequence[Side], rotations_made: int) -> None:
        due = time.monotonic() - self._last > self._cost / RENEWAL_SHARE
        if due or (self._cost < CHEAP_START and rotations_made):
            self.renew(sides)
        elif without := [side for side in sides if not side.parents]:
            self.renew(without)
