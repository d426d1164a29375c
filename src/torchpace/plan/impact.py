"""Which cases a change can affect.

A trace holds for every revision in which its case has the checksum that it had when it was traced.
Between two such revisions there is nothing to measure.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from .._util.errors import BuildError
from ..config import Config
from ..engine.interfaces import Context, Job, SideSpec, source_of
from ..engine.runner import Runner
from ..processes.side import Side
from ..processes.target import Target
from ..processes.traces import Trace
from ..protocol.cases import ROLE, Case
from ..vcs.git import NamedCommit
from .checksums import Checksums
from .coverage import coverage_of
from .trace_cache import TraceCache, Traced, name_of

logger = logging.getLogger(__name__)


class Impact:
    """Where a method takes sides, the last is traced. A command runs as far as on all of them."""

    def __init__(
        self,
        config: Config,
        runner: Runner,
        job_of: Callable[[Case, Sequence[SideSpec]], Job],
        revisions: Mapping[str, NamedCommit],
        identity: object,
    ) -> None:
        """`revisions` are by the key of a side. `identity` is that of a TraceCache."""
        self._runner, self._job_of, self._target = runner, job_of, cache(self._install)
        self._sums, self.cache = (
            Checksums(config, revisions, self._target),
            TraceCache(config, identity),
        )
        self.tree = self._sums.tree
        self._side_traced, self._taken = "", dict[str, Trace | None]()
        """The key of the last side that was traced, and its traces."""

    def checksum(self, case: Case, side: SideSpec) -> str | None:
        """None if the case has no trace there."""
        traced = self.traced(case, [side])
        return self._sums.whole(side, traced.coverage, _is_of_start_up(case)) if traced else None

    def is_unchanged(self, case: Case, old: SideSpec, new: SideSpec) -> bool:
        """Not if it skips itself, which its own process has to say."""
        if self._sums.of_all_cases(old) != self._sums.of_all_cases(new):
            return False
        if (traced := self.traced(case, [old, new])) is None or traced.trace.was_skipped:
            return False
        sums = (self._sums.whole(one, traced.coverage, _is_of_start_up(case)) for one in (old, new))
        return len(set(sums)) == 1

    def skips_itself(self, case: Case, side: SideSpec) -> bool:
        traced = self.traced(case, [side])
        return bool(traced and traced.trace.was_skipped)

    def candidates(self, case: Case, line: Sequence[SideSpec]) -> list[int]:
        """The places at which it may change. Only the last side is traced, so that is a guess."""
        if (traced := self.traced(case, [line[0], line[-1]])) is None:
            return list(range(1, len(line)))

        @cache
        def state(at: int) -> tuple[str, str]:
            checksum = self._sums.of_files(line[at], traced.coverage, _is_of_start_up(case))
            return checksum, self._sums.declared(line[at])

        def between(low: int, high: int) -> list[int]:
            if state(low) == state(high):
                return []
            middle = (low + high) // 2
            return [high] if middle == low else [*between(low, middle), *between(middle, high)]

        return between(0, len(line) - 1)

    def traced(self, case: Case, sides: Sequence[SideSpec]) -> Traced | None:
        """One that holds on the last side, from the cache if that has one."""

        def known() -> Traced | None:
            sums = ((one, self._sums.whole(sides[-1], one.coverage)) for one in self.cache.of(case))
            return next((one for one, checksum in sums if checksum == one.checksum), None)

        return known() or (known() if self.trace(case, sides) else None)

    def trace(self, case: Case, sides: Sequence[SideSpec]) -> Trace | None:
        """Of that very side, with its lines."""
        if not all(map(self._target, sides)):
            return None
        if self._side_traced != sides[-1].key:
            self._side_traced, self._taken = sides[-1].key, {}
            logger.info(f"Tracing {sides[-1].label}")
        if (name := name_of(case)) not in self._taken:
            self._taken[name] = self._take(case, sides)
        return self._taken[name]

    def _install(self, side: SideSpec) -> Target | None:
        """Whoever measures it next says what is wrong."""
        with suppress(BuildError):
            return self._runner.install(side)
        return None

    def _take(self, case: Case, sides: Sequence[SideSpec]) -> Trace | None:
        trace, side = self._runner.ask(_trace, self._job_of(_as_traced(case), sides)), sides[-1]
        # If it used no file of the revision, a copy from elsewhere may have run.
        if trace and trace.files:
            is_installed = bool(self._runner.install(side).built)
            coverage = coverage_of(trace, partial(self._sums.program, side), is_installed)
            of_test = case.function.partition("[")[2].removesuffix("]")
            coverage.params = {*case.values.values(), of_test, *of_test.split("-")} - {""}
            self.cache.add(case, coverage, self._sums.whole(side, coverage), trace)
        return trace


def _as_traced(case: Case) -> Case:
    """A check has the trace of its timed case, and a command runs with its whole budget."""
    if case.check and not case.check.of_suite:
        return replace(case.parent, benchmark={**case.parent.benchmark, "type": "time"})
    return replace(case, benchmark={**case.benchmark, ROLE: "main"}) if case.role else case


def _is_of_start_up(case: Case) -> bool:
    """Whether its value holds the time or the memory of the imports."""
    if case.check:
        return case.check.group in ("startup", "memory")
    is_of_the_process = case.metric.unit == "bytes" and not case.self_contained
    return bool(case.command) or is_of_the_process


def _trace(job: Job, sides: Sequence[Side[Any]], context: Context) -> Trace | None:
    """A side that needs a trace is likely to be measured, so another core starts its server."""
    context.restarts.start_early(pools := sides[-1].processes.first_pools())
    trace = source_of(job).trace(job, sides)
    context.restarts.wait_for(pools)
    return trace
