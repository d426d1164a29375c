"""The fork servers of a side, and when all sides get new ones."""

import functools
import logging
import random
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from ..machine.hardware import system_memory
from .failures import CaseError
from .fork_server import ForkServer
from .target import AdapterSpec, Target

logger = logging.getLogger(__name__)

MAX_SERVERS = 6
"""Forks share their server's memory layout, and its luck. Pairs rotate over up to this many."""
SPARE_MEMORY = 0.5
"""With less than this share of the memory available, a side keeps one server."""
RESTART_SHARE = 0.02
"""The share of the time that may go into starting new servers."""
CHEAP_START = 0.3
"""Servers that start within this many seconds are replaced for every pair."""
FIRST_SEED = 1
"""Fixed, as names of cases may hold the repr of a set."""


class ForkServerPool:
    def __init__(self, target: Target, adapter: AdapterSpec, tuned: bool) -> None:
        self.target, self.adapter, self.tuned = target, adapter, tuned
        self.servers: dict[int, ForkServer] = {}
        """By their PYTHONHASHSEED, oldest first."""

    @property
    def spawns(self) -> bool:
        return self.adapter.launch_method == "spawn"

    def add(self, hash_seed: int) -> None:
        if hash_seed in self.servers:
            return
        memory = system_memory()
        limit = MAX_SERVERS if memory.available > SPARE_MEMORY * memory.total else 1
        self.keep_only(list(self.servers)[max(0, len(self.servers) + 1 - limit) :])
        self._start(hash_seed)

    def keep_only(self, hash_seeds: Collection[int]) -> None:
        for seed in self.servers.keys() - hash_seeds:
            self.servers.pop(seed).close()

    def retire(self, pids: Collection[int]) -> None:
        self.keep_only([seed for seed, server in self.servers.items() if server.pid not in pids])

    def can_offer(self, count: int, used: Collection[int]) -> bool:
        """Whether its servers and those already `used` come to `count`."""
        return self.spawns or len({*used, *(one.pid for one in self.servers.values())}) >= count

    def get(self, turn: int = 0) -> ForkServer:
        """One that is ready. Raises CaseError if none can be started."""
        seeds = sorted(self.servers) or [FIRST_SEED]
        seed = seeds[turn % len(seeds)]
        if seed not in self.servers or not self.servers[seed].usable:
            self._start(seed)
        server = self.servers[seed]
        server.wait_until_ready()
        if server.obstacle is None:
            return server
        self._get_around(server.obstacle)
        return self.get(turn)

    def spawn_from_now_on(self) -> None:
        if not self.spawns:
            self.adapter = replace(self.adapter, launch_method="spawn")
            for seed in self.servers:
                self._start(seed)

    def close(self) -> None:
        self.keep_only([])

    def _get_around(self, obstacle: str) -> None:
        _announce_spawning(obstacle)
        self.spawn_from_now_on()

    def _start(self, hash_seed: int) -> None:
        if old := self.servers.get(hash_seed):
            old.close()
        variables = {"PYTHONHASHSEED": str(hash_seed)}
        self.servers[hash_seed] = ForkServer(self.target, self.adapter, variables, self.tuned)


@functools.cache
def _announce_spawning(obstacle: str) -> None:
    logger.info(
        f"Importing the cases starts {obstacle}, which a fork would lack. Each worker is "
        "spawned as a fresh interpreter, which takes longer."
    )


class RestartPolicy:
    """Gives the sides new fork servers: all at once, and never while a turn is timed."""

    def __init__(self) -> None:
        self.seconds = 0.0
        """Spent on starting servers so far."""
        self._cost = 0.0
        self._last = time.monotonic()

    def restart(self, pools: Sequence[ForkServerPool], seed: int | None = None) -> None:
        start = time.monotonic()
        seed = seed or random.SystemRandom().randrange(2, 2**32)
        for pool in pools:
            pool.add(seed)
        for pool in pools:
            with suppress(CaseError):  # the case that needs it next starts another, and reports
                pool.get(sorted(pool.servers).index(seed))
        self._last = time.monotonic()
        self._cost = self._last - start
        self.seconds += self._cost

    def start_early(self, pools: Sequence[ForkServerPool]) -> None:
        """`wait_for` has to follow."""
        for pool in (pool for pool in pools if not pool.servers):
            pool.add(FIRST_SEED)

    def wait_for(self, pools: Sequence[ForkServerPool]) -> None:
        for pool in (pool for pool in pools if pool.servers):
            with suppress(CaseError):
                pool.get()

    @property
    def is_cheap(self) -> bool:
        return self._cost < CHEAP_START

    def is_due(self, pairs_made: int) -> bool:
        late = time.monotonic() - self._last > self._cost / RESTART_SHARE
        return late or (self.is_cheap and pairs_made > 0)

    def before_pair(self, pools: Sequence[ForkServerPool], new_servers: bool) -> None:
        """The workers of a pair need the same hash seed, which orders their sets."""
        if new_servers and any(pool.servers for pool in pools):
            self.restart(pools)
        elif not _shared_seeds(pools):
            seeds = Counter(seed for pool in pools for seed in pool.servers)
            seed = max(seeds, key=seeds.__getitem__, default=FIRST_SEED)
            self.restart([pool for pool in pools if seed not in pool.servers], seed)
        shared = _shared_seeds(pools)
        for pool in pools:
            pool.keep_only(shared)
        # A fork and a fresh interpreter differ in page faults and memory, so all sides go alike.
        if any(pool.spawns for pool in pools):
            for pool in pools:
                pool.spawn_from_now_on()


def _shared_seeds(pools: Sequence[ForkServerPool]) -> set[int]:
    return set.intersection(*(set(pool.servers) for pool in pools))
