"""A side that is ready to be measured, and the processes that run its cases."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from .._util.files import TemporaryFolder
from ..protocol.cases import Case
from ..sandbox.sandbox import Sandbox
from .failures import CANNOT_SHARE, CaseError
from .fork_server import IMPORT_TIMEOUT, Reply, WorkerHandle
from .server_pool import ForkServerPool
from .target import AdapterSpec, Target


class Processes:
    """What a source keeps on one target from pair to pair. A simple source needs no more."""

    layers: Sequence[Path] = ()
    """If it runs in a sandbox, the folders that its files come from."""
    sandbox: Sandbox | None = None
    restarts_often = True
    """False where a new server costs more than its memory layout is worth."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.pools: dict[bool, ForkServerPool] = {}
        """By whether their allocator is tuned."""

    @property
    def has_servers(self) -> bool:
        return any(pool.servers for pool in self.pools.values())

    def first_pools(self) -> list[ForkServerPool]:
        """Those that are worth starting before any case is known."""
        return []

    def survey(self, cases: Sequence[Case]) -> dict[Case, str | None]:
        """Why cases can't run here, as far as that is known without setting them up."""
        return {}

    def owns(self, modules: Sequence[str]) -> bool:
        """Whether one of them is the code of its revision, and no dependency."""
        return False

    def close(self) -> None:
        """The target is not its to close."""


P = TypeVar("P", bound=Processes, covariant=True)


@dataclass(frozen=True, eq=False)
class Side(Generic[P]):
    label: str
    processes: P
    params: tuple[tuple[str, str], ...] = ()
    """The parameters, such as the mode, that it runs every case with."""
    source: Any = None
    """Its own, which may hold its revision."""

    @property
    def target(self) -> Target:
        return self.processes.target

    def resolve(self, case: Case) -> Case:
        """What it runs in the case's place."""
        return case.with_values(self.params)


class SideFailed(Exception):
    def __init__(self, side: Side[Any], problem: CaseError) -> None:
        self.side = side
        self.problem = problem
        self.may_be_crowded = bool(CANNOT_SHARE.search(problem.reason))
        """Whether it might work without the other side's process."""


@contextmanager
def blaming(side: Side[Any]) -> Iterator[None]:
    try:
        yield
    except CaseError as problem:
        raise SideFailed(side, problem) from None


class Workers(Processes):
    """Fork servers that import the cases through an adapter, and start a worker for each pair."""

    def __init__(self, target: Target, adapter: AdapterSpec) -> None:
        super().__init__(target)
        self.adapter = adapter
        self.pools = {tuned: ForkServerPool(target, adapter, tuned) for tuned in (True, False)}
        self._fresh_pool = ForkServerPool(target, replace(adapter, launch_method="spawn"), False)
        self._caches: dict[str, Path | CaseError] = {}
        self.held = ExitStack()
        """What is closed with them."""
        self.traced: Workers | None = None
        """Others like them, once a case has been traced."""

    def first_pools(self) -> list[ForkServerPool]:
        return [self.pools[self.target.tunes_malloc]]

    def survey(self, cases: Sequence[Case]) -> dict[Case, str | None]:
        asked, reasons = defaultdict(list), dict[Case, str | None]()
        for case in cases:
            if case.self_contained:
                asked[case.function].append(case)
        params = {name: [case.params for case in own] for name, own in asked.items()}
        with suppress(CaseError):  # each case meets the same error, and reports it
            found = self.ask_once("survey", cases=params)["reasons"] if asked else {}
            for name, own in found.items():
                reasons.update(zip(asked[name], own, strict=True))
        return reasons

    def owns(self, modules: Sequence[str]) -> bool:
        with suppress(CaseError):
            return bool(self.ask_once("owns", modules=modules)["owns"])
        return False

    def ask_once(self, do: str, timeout: float = IMPORT_TIMEOUT, **arguments: Any) -> Reply:
        server = self.pools[self.target.tunes_malloc].get()
        with closing(WorkerHandle(server, IMPORT_TIMEOUT)) as worker:
            if "name" in arguments and do != "load":
                worker.ask("load", name=arguments["name"])
            worker.send(do, **arguments)
            return worker.answer(timeout)

    @contextmanager
    def worker(
        self, case: Case, timeout: float, turn: int, seed: int, tuned: bool, fresh: bool
    ) -> Iterator[tuple[WorkerHandle, Path]]:
        """A new worker, and its folder for the case. A `fresh` one has imported nothing."""
        shared = self._cache_folder(case, timeout)
        server = (self._fresh_pool if fresh else self.pools[tuned]).get(turn)
        own = tempfile.mkdtemp(dir=server.scratch)
        try:
            with closing(WorkerHandle(server, timeout, seed)) as worker:
                yield worker, shared or Path(own)
        finally:
            shutil.rmtree(own, ignore_errors=True)

    def stop_servers(self) -> None:
        for pool in (*self.pools.values(), self._fresh_pool):
            pool.close()

    def close(self) -> None:
        self.stop_servers()
        self.held.close()

    def _cache_folder(self, case: Case, timeout: float) -> Path | None:
        """Fill the case's cache, once for this side, and return where that is."""
        if (key := case.cache_key) is None:
            return None
        if key not in self._caches:
            folder = self.held.enter_context(TemporaryFolder())
            limit = case.cache_timeout or timeout
            try:
                self.ask_once("fill_cache", limit, name=case.function, folder=str(folder))
                self._caches[key] = folder
            except CaseError as error:
                self._caches[key] = type(error)(f"setup_cache: {error.reason}", error.output)
        cached = self._caches[key]
        if isinstance(cached, CaseError):
            raise cached
        return cached


WorkerSide = Side[Workers]
