"""Forks share their server's luck. A sampler of forks sees to it that no verdict rests on that."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from ..engine.interfaces import S, Sampler
from ..processes.server_pool import MAX_SERVERS, ForkServerPool
from ..processes.side import Side
from ..protocol.cases import Case
from ..stats.comparison import is_short, log_ratios
from ..stats.samples import Measurement
from ..stats.verdicts import SHORT_CALL_BIAS, odd_servers

SUSPECT_AFTER = 3
"""Pairs. If they then lie past the threshold, the next ones come from other servers too."""


class Redo(Exception):
    """The pair's method didn't suit the case. It is made again, with what was learned."""


class ForkSampler(Sampler[S]):
    tuned: bool
    """Whether its processes have the tuned allocator."""
    _lacks_servers = False

    def pool(self, side: Side[Any]) -> ForkServerPool:
        pool: ForkServerPool = side.processes.pools[self.tuned]
        return pool

    def start_servers(self, sides: Sequence[Side[S]]) -> None:
        """Before a pair, those that it needs."""
        restarts = self.context.restarts
        is_due = restarts.is_due(self.count) and sides[0].processes.restarts_often
        if new_servers := is_due or self._lacks_servers:
            self.finish()
        self._lacks_servers = False
        restarts.before_pair(list(map(self.pool, sides)), new_servers)

    def review(self, case: Case, measured: Measurement, playing: Sequence[int]) -> bool:
        if case.timed or any(len(set(measured.sides[at].values)) > 1 for at in playing):
            self.ask_for_servers(self._vote(case, measured, playing), measured, playing)
        return False

    def ask_for_servers(self, count: int, measured: Measurement, playing: Sequence[int]) -> None:
        """Each side's pairs should come from so many."""
        pools = ((self.pool(self.sides[at]), measured.sides[at].servers) for at in playing)
        self._lacks_servers |= count > 1 and not all(p.can_offer(count, used) for p, used in pools)

    def _vote(self, case: Case, measured: Measurement, playing: Sequence[int]) -> int:
        """Drops the pairs of a server that two others outvote. Returns how many a side needs."""
        needed, rule = 1, self.job.policies[case].rule
        for two in pairwise(playing):
            before, after = (measured.sides[at] for at in two)
            changes = log_ratios(before, after, rule) if before.values else []
            if len(changes) < SUSPECT_AFTER:
                break
            if abs(statistics.fmean(changes)) > rule.limit or len(changes) > 2 * rule.min_pairs:
                needed = max(needed, 2)
            if case.timed and is_short(before, after):
                to_halve_the_limit = math.ceil((2 * SHORT_CALL_BIAS / rule.limit) ** 2)
                needed = max(needed, min(to_halve_the_limit, MAX_SERVERS))
            # By the typical call, or a server could be dropped for having met the slow ones.
            typical = [b - a for a, b in zip(before.log_typical, after.log_typical, strict=True)]
            odd = odd_servers(typical or changes, after.servers, rule.limit)
            if len(odd) == 1:
                dropped = [pair for pair, server in enumerate(after.servers) if server in odd]
                self.finish()
                for at in two:
                    servers = {measured.sides[at].servers[pair] for pair in dropped}
                    self.pool(self.sides[at]).retire(servers)
                for side in measured.sides:
                    side.drop(dropped)
            elif odd:
                needed = max(needed, 3)
        return needed
