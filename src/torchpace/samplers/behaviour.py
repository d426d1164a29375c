"""What its workers have shown of a timed case, and so in which ways it may be measured."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from ..processes.fork_server import Reply

MAX_CLOCK_READS = 4
"""A call that reads the time more often may be waiting for it to pass."""
MAX_SLEPT = 0.02
"""Of a pair's time. A case that sleeps for longer may be waiting for another of its processes."""


@dataclass(frozen=True)
class CaseBehaviour:
    is_model: bool
    """Then it is known to share nothing with other processes."""
    single_threaded: bool = False
    has_used_threads: bool = False
    """After a warm-up that used none."""
    has_children: bool = False
    writes: bool = False
    sleeps: bool = False
    waits: bool = False
    """What it waits for may come nearer while it is stopped, and spare a turn's first call."""
    allows_slices: bool = True
    clock_was_watched: bool = False

    @property
    def is_independent(self) -> bool:
        """Whether its cost stays the same while another of its processes runs."""
        # Processes that write may write the same file, and those that wait may want the same lock.
        shares = self.writes and not self.is_model
        return self.single_threaded and not (shares or self.waits or self.sleeps)

    def after_setup(self, replies: Collection[Reply]) -> Self:
        return replace(self, writes=self.writes or any(reply["writes"] for reply in replies))

    def after_warm_up(self, replies: Collection[Reply], has_children: bool) -> Self:
        afresh = self.is_model and has_children  # its ranks and loaders start each call afresh
        alone = all(reply["single_threaded"] for reply in replies)
        return replace(
            self.after_setup(replies),
            has_children=has_children,
            allows_slices=self.allows_slices and all(reply["adjusts"] for reply in replies),
            waits=any(reply["waits"] for reply in replies) and not afresh,
            single_threaded=alone and not (has_children or self.has_used_threads),
        )

    def after_round(self, replies: Collection[Reply]) -> Self:
        if self.single_threaded and not all(reply["single_threaded"] for reply in replies):
            return replace(self, single_threaded=False, has_used_threads=True)
        return self

    def after_running_beside_others(self, replies: Collection[Reply]) -> Self:
        has_slept = sum(reply["slept"] - MAX_SLEPT * reply["wall"] for reply in replies) > 0
        return replace(self, sleeps=True) if has_slept else self

    def after_counting_clock_reads(self, replies: Collection[Reply]) -> Self:
        polls = any(reply["clock_reads"] > MAX_CLOCK_READS for reply in replies)
        return replace(self, allows_slices=False) if polls else self
