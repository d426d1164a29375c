"""A target and a source of cases, as one side of a comparison."""

import copy
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._util.errors import BuildError
from .._util.files import TemporaryFolder
from ..protocol.cases import Benchmark, Case
from .allocator import IS_GLIBC
from .outcomes import CaseError
from .processes import IMPORT_TIMEOUT, WorkerHandle
from .readings import Key, Reading
from .servers import ForkServerPool
from .target import Source, Target


class Side:
    def __init__(self, target: Target, source: Source) -> None:
        self.target, self.source, self.label = target, source, target.label
        self.always_steadied, self.has_own_allocator = (
            target.always_steadied,
            target.has_own_allocator,
        )
        self.steady = self.always_steadied or (IS_GLIBC and not self.has_own_allocator)
        """Whether its allocator is steadied, unless a measurement asks otherwise."""
        self.pools = {steady: ForkServerPool(target, source, steady) for steady in (True, False)}
        self.pool = self.pools[self.steady]
        self.fresh_pool = ForkServerPool(target, replace(source, launch_method="spawn"), False)
        self.readings: dict[Key, list[Reading]] = defaultdict(list)
        self.case_overrides: dict[Case, Case] = {}
        """What this side runs in place of a case, when the sides differ in a parameter."""
        self.layers: Sequence[Path] = ()
        """If it runs in a sandbox, the folders that its files come from."""
        self.compile_cache: str | None = None
        """A folder that takes the place of its environment's."""
        self._reasons: dict[Case, str | None] = {}
        self._caches: dict[str, Path | CaseError] = {}
        self._folders: list[TemporaryFolder] = []

    def first_pools(self) -> list[ForkServerPool]:
        """Those that are worth starting before any case is known."""
        return [self.pool]

    def part_for(self, case: Case) -> "Side":
        """The side that runs the case."""
        return self

    def as_variant(self, label: str, overrides: dict[Case, Case]) -> "Side":
        """With the same fork servers. It needs no closing."""
        variant = copy.copy(self)
        variant.label, variant.case_overrides = label, overrides
        variant.readings, variant._reasons = defaultdict(list), {}
        return variant

    def discover(self) -> list[Benchmark]:
        try:
            benchmarks: list[Benchmark] = self.ask_once("discover", IMPORT_TIMEOUT)["benchmarks"]
        except CaseError as error:
            folder = self.source.path.name
            where = [line.strip() for line in error.output.splitlines() if f"/{folder}/" in line]
            raise BuildError(
                f"The suite in {folder}/ can't be imported with {self.label}: "
                f"{error.reason}{f' ({where[-1]})' if where else ''}"
            ) from None
        return benchmarks

    def survey(self, cases: Sequence[Case]) -> None:
        """Learn which cases can't run here, from one process in place of one a case."""
        asked = defaultdict(list)
        for case in cases:
            if case.self_contained and not case.check and case not in self._reasons:
                asked[case.benchmark["name"]].append(case)
        params = {n: [self.resolve_case(case).params for case in own] for n, own in asked.items()}
        with suppress(CaseError):  # each case meets the same error, and reports it
            found = self.ask_once("survey", IMPORT_TIMEOUT, cases=params) if asked else {}
            for name, reasons in found.get("reasons", {}).items():
                self._reasons.update(zip(asked[name], reasons, strict=True))

    def owns(self, modules: Sequence[str]) -> bool:
        """Whether one of them is the code of its revision, and no dependency."""
        with suppress(CaseError):
            return bool(self.ask_once("owns", IMPORT_TIMEOUT, modules=modules)["owns"])
        return False

    def resolve_case(self, case: Case) -> Case:
        return self.case_overrides.get(case, case)

    def why_not(self, case: Case) -> str | None:
        return self._reasons.get(case.source if case.check else case)

    def ask_once(self, do: str, timeout: float, **arguments: Any) -> dict[str, Any]:
        with closing(WorkerHandle(self.pool.get(), IMPORT_TIMEOUT)) as worker:
            if "name" in arguments and do != "load":
                worker.ask("load", name=arguments["name"])
            worker.send(do, **arguments)
            return worker.answer(timeout)

    @contextmanager
    def worker(
        self, case: Case, timeout: float, turn: int, seed: int, steady: bool, fresh: bool
    ) -> Iterator[tuple[WorkerHandle, Path]]:
        """A new worker, and its folder for the case. A `fresh` one has imported nothing."""
        shared = self._cache_folder(case, timeout)
        server = (self.fresh_pool if fresh else self.pools[steady]).get(turn)
        own = tempfile.mkdtemp(dir=server.scratch)
        try:
            with closing(WorkerHandle(server, timeout, seed)) as worker:
                yield worker, shared or Path(own)
        finally:
            shutil.rmtree(own, ignore_errors=True)

    def stop(self) -> None:
        for pool in (*self.pools.values(), self.fresh_pool):
            pool.close()
        while self._folders:
            self._folders.pop().close()

    def close(self) -> None:
        self.stop()
        self.target.close()

    def _cache_folder(self, case: Case, timeout: float) -> Path | None:
        """Fill the case's cache, once for this side, and return where that is."""
        if (key := case.cache_key) is None:
            return None
        if key not in self._caches:
            self._folders.append(folder := TemporaryFolder())
            limit = case.cache_timeout or timeout
            try:
                self.ask_once("fill_cache", limit, name=case.function, folder=str(folder.path))
                self._caches[key] = folder.path
            except CaseError as error:
                self._caches[key] = type(error)(f"setup_cache: {error.reason}", error.output)
        cached = self._caches[key]
        if isinstance(cached, CaseError):
            raise cached
        return cached


class RecentSides:
    """Keeps the most recently used sides open, as the next step will want some of them again."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._open: dict[int, Side] = {}

    def get(self, numbers: Sequence[int], make: Callable[[int], Side]) -> list[Side]:
        for number in numbers:
            side = self._open.pop(number) if number in self._open else make(number)
            self._open[number] = side  # now the last
        for number in list(self._open)[: -self.limit]:
            self._open.pop(number).close()
        return [self._open[number] for number in numbers]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
