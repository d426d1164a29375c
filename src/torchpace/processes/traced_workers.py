"""Workers whose reads and lines are recorded. None of them is ever timed."""

from contextlib import closing
from dataclasses import replace
from functools import partial

from ..protocol.cases import Case
from ..sandbox.reads import ReadWatch
from .side import Workers
from .traces import Trace, joined, roots_of, trace_of, tracing_variables


class TracedWorkers(Workers):
    def __init__(self, usual: Workers) -> None:
        watch = usual.sandbox or usual.held.enter_context(closing(ReadWatch()))
        self._log, self._take_reads = watch.scratch / "lines", watch.take_reads
        suite = [] if usual.sandbox else [usual.adapter.path.resolve()]
        variables = tracing_variables(watch.scratch, [*roots_of(usual.target), *suite])
        target = replace(usual.target, variables={**usual.target.variables, **variables})
        adapter = replace(usual.adapter, launcher=partial(watch.launcher, watch="reads"))
        super().__init__(target, adapter)
        self._of_server, self._of_caches = Trace(), dict[str, Trace]()

    def begin(self) -> None:
        """What its server has done so far is part of every case. Raises CaseError."""
        self._take()  # a sandbox also watches other processes
        pool = self.pools[self.target.tunes_malloc]
        if not any(server.usable for server in pool.servers.values()):
            pool.get()
            self._of_server = self._take()

    def end(self, case: Case) -> Trace:
        """The first case with a cache is the one that fills it."""
        parts = [self._of_server, own := self._take()]
        parts += [self._of_caches.setdefault(case.cache_key, own)] if case.cache_key else []
        return joined(parts)

    def _take(self) -> Trace:
        log = self._log.read_bytes()
        self._log.write_bytes(b"")
        return trace_of(self._take_reads(), log, self.target)
