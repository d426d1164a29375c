"""The fork servers of a side, and when all sides get new ones."""

import functools
import logging
import random
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import psutil

from .outcomes import CaseError
from .processes import ForkServer
from .target import Source, Target

logger = logging.getLogger(__name__)

MAX_SERVERS = 3
"""Forks share their server's memory layout, and its luck. Pairs rotate over this many a side."""
SPARE_MEMORY = 0.5
"""With less than this share of the memory available, a side keeps one server."""
RESTART_SHARE = 0.02
"""The share of the time that may go into starting new servers."""
CHEAP_START = 0.3
"""Servers that start within this many seconds are replaced for every pair."""


class ForkServerPool:
    def __init__(self, target: Target, source: Source, steady: bool) -> None:
        self.target, self.source, self.steady = target, source, steady
        self.servers: list[ForkServer] = []
        self._hash_seed = 1

    @property
    def spawns(self) -> bool:
        return self.source.launch_method == "spawn"

    def add(self, hash_seed: int) -> None:
        memory = psutil.virtual_memory()
        limit = MAX_SERVERS if memory.available > SPARE_MEMORY * memory.total else 1
        while len(self.servers) >= limit:
            self.servers.pop(0).close()
        self._hash_seed = hash_seed
        variables = {"PYTHONHASHSEED": str(hash_seed)}
        self.servers.append(ForkServer(self.target, self.source, variables, self.steady))

    def retire(self, pids: Collection[int]) -> None:
        for server in [server for server in self.servers if server.pid in pids]:
            self.servers.remove(server)
            server.close()

    def can_offer(self, count: int, used: Collection[int]) -> bool:
        """Whether its servers and those already `used` come to `count`."""
        return self.spawns or len({*used, *(server.pid for server in self.servers)}) >= count

    def get(self, turn: int = -1) -> ForkServer:
        """One that is ready. Raises CaseError if none can be started."""
        for dead in [server for server in self.servers if not server.usable]:
            dead.close()
            self.servers.remove(dead)
        if not self.servers:
            self.add(self._hash_seed)
        server = self.servers[turn % len(self.servers)]
        server.wait_until_ready()
        if server.obstacle is None:
            return server
        _announce_spawning(server.obstacle)
        self.spawn_from_now_on()
        return self.get()

    def spawn_from_now_on(self) -> None:
        if not self.spawns:
            self.close()
            self.source = replace(self.source, launch_method="spawn")

    def close(self) -> None:
        while self.servers:
            self.servers.pop().close()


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

    def restart(self, pools: Sequence[ForkServerPool]) -> None:
        start = time.monotonic()
        # The same on all sides. The first is fixed, as names of cases may hold the repr of a set.
        seed = random.SystemRandom().randrange(1, 2**32) if self.seconds else 1
        for pool in pools:
            pool.add(seed)
        for pool in pools:
            with suppress(CaseError):  # the case that needs it next starts another, and reports
                pool.get()
        self._last = time.monotonic()
        self._cost = self._last - start
        self.seconds += self._cost

    @property
    def is_cheap(self) -> bool:
        return self._cost < CHEAP_START

    def is_due(self, pairs_made: int) -> bool:
        late = time.monotonic() - self._last > self._cost / RESTART_SHARE
        return late or (self.is_cheap and pairs_made > 0)

    def before_pair(self, pools: Sequence[ForkServerPool], new_servers: bool) -> None:
        if new_servers:
            self.restart(pools)
        elif without := [pool for pool in pools if not pool.servers]:
            self.restart(without)
        # A fork and a fresh interpreter differ in page faults and memory, so all sides go alike.
        if any(pool.spawns for pool in pools):
            for pool in pools:
                pool.spawn_from_now_on()
