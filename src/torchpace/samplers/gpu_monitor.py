"""Watching the GPU that a case really uses, between its turns, for what would disturb it."""

import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import psutil

from ..machine import gpus
from ..machine.gpus import Card, GpuState
from ..stats.samples import GpuRecord
from ..worker import accelerators

INTERVAL = 0.05
"""In seconds. NVML's own figures change no faster."""
MAX_REDONE = 3
"""Pairs a case. A disturbance that outlasts them is part of the machine, and is marked."""


class GpuMonitor:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.record: GpuRecord | None = None
        self._clock = clock
        self._card: Card | None = None
        self._earlier: set[int] = set()
        self._states: list[GpuState] = []
        self._strangers = 0
        self._last = 0.0

    def begin_pair(self) -> None:
        """Before its workers start."""
        watched = [self._card] if self._card else gpus.cards()
        self._earlier = {pid for card in watched for pid in card.pids()}
        self._states, self._strangers = [], 0

    def look(self, told: dict[str, Any], ours: Collection[int], last: bool = False) -> None:
        """`told` is a worker's word on its card. `ours` are the pair's first processes."""
        if not (last or self._clock() - self._last >= INTERVAL):
            return
        if self.record is None:
            card = self._card = gpus.card_named(told.get("uuid") or told.get("visible_as"))
            self.record = GpuRecord(name=told["name"], uuid=told.get("uuid"))
            if card:
                self.record = GpuRecord(name=card.name, uuid=card.uuid, driver=gpus.driver())
        if self._card:
            self._states.append(state := self._card.state())
            self._strangers = max(self._strangers, self._count_strangers(state.pids, ours))
        self._last = self._clock()

    def accept_pair(self) -> bool:
        """False if the pair was disturbed, and is to be measured again."""
        if (record := self.record) is None:
            return True
        throttling = {reason for state in self._states for reason in state.throttling}
        if throttling or self._strangers:
            passing = self._strangers or throttling != {gpus.POWER_CAP}
            if passing and record.redone_pairs < MAX_REDONE:
                record.redone_pairs += 1
                return False
            record.disturbed_pairs += 1
            record.throttling = sorted({*record.throttling, *throttling})
            record.other_processes = max(record.other_processes, self._strangers)
        for name in ("sm_clock_mhz", "memory_clock_mhz", "temperature_c", "power_w"):
            seen = [getattr(state, name) for state in self._states]
            if known := [one for one in (*seen, *(getattr(record, name) or ())) if one is not None]:
                setattr(record, name, (min(known), max(known)))
        return True

    def _count_strangers(self, pids: list[int], firsts: Collection[int]) -> int:
        ours = set(firsts)
        for pid in firsts if set(pids) - ours else ():
            with suppress(psutil.Error):
                ours.update(child.pid for child in psutil.Process(pid).children(True))
        if ours & set(pids):
            return len(set(pids) - ours - {os.getpid()})  # the caller of `compare` only waits
        # In a container NVML gives the host's numbers. Whatever came before the workers is foreign.
        return max(0, len(set(pids) & self._earlier) - bool(accelerators.started()))
