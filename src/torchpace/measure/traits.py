"""What its workers have shown of a case, and so in which ways it may be measured."""

from collections.abc import Collection
from typing import Any

from ..protocol.cases import Case

MAX_CLOCK_READS = 4
"""A call that reads the time more often may be waiting for it to pass."""
MAX_SLEPT = 0.02
"""Of a pair's time. A case that sleeps for longer may be waiting for another of its processes."""

Replies = Collection[dict[str, Any]]


class Unsuitable(Exception):
    """The case has turned out not to suit the way in which a pair measured it."""


class Traits:
    def __init__(self, case: Case) -> None:
        self._self_contained = case.self_contained
        self.single_threaded = False
        self.has_children = False
        self.waits = False
        """What it waits for may come nearer while it is stopped, and spare a turn's first call."""
        self.allows_slices = True
        self._has_used_threads = self._has_slept = self._writes = False

    @property
    def is_independent(self) -> bool:
        """Whether its cost stays the same while another of its processes runs."""
        # Processes that write may write the same file, and those that wait may want the same lock.
        shares = self._writes and not self._self_contained
        return self.single_threaded and not (shares or self.waits or self._has_slept)

    def after_setup(self, replies: Replies) -> None:
        self._writes |= any(reply["writes"] for reply in replies)

    def after_warm_up(self, replies: Replies, has_children: bool) -> None:
        self.after_setup(replies)
        self.has_children = has_children
        self.allows_slices &= all(reply["adjusts"] for reply in replies)
        # The harness's ranks and loaders start each call afresh.
        afresh = self._self_contained and has_children
        self.waits = any(reply["waits"] for reply in replies) and not afresh
        alone = all(reply["single_threaded"] for reply in replies)
        self.single_threaded = alone and not (has_children or self._has_used_threads)

    def after_round(self, replies: Replies) -> None:
        if self.single_threaded and not all(reply["single_threaded"] for reply in replies):
            self.single_threaded, self._has_used_threads = False, True
            raise Unsuitable

    def after_running_beside_others(self, replies: Replies) -> None:
        if sum(reply["slept"] - MAX_SLEPT * reply["wall"] for reply in replies) > 0:
            self._has_slept = True
            raise Unsuitable

    def after_slices(self, replies: Replies) -> None:
        if any(reply["clock_reads"] > MAX_CLOCK_READS for reply in replies):
            self.allows_slices = False
            raise Unsuitable
