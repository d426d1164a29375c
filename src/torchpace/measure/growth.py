"""Asking the workers of a timed case what their calls have done to their memory."""

from collections.abc import Collection

from ..protocol.cases import Case
from ..protocol.checks import CHECKS
from .memory import system_memory
from .outcomes import CaseError, CaseSkipped
from .readings import Reading, Reply, leaks
from .sides import Side
from .stopping import OVERRUN
from .workers import Pair, Replies, SideFailed

MAX_ROOM = 10**9
"""In bytes. A process that has grown by this much is called no further."""


def follow_up_seconds(checks: Collection[str], budget: float) -> float | None:
    """None if no further call is wanted."""
    return budget if any(CHECKS[name].group == "growth" for name in checks) else None


def read_memory(
    pair: Pair, case: Case, seconds: float | None, steady: bool, at_once: bool
) -> Replies:
    """Only a side's first process has `seconds` to tell a leak from a cache that fills."""
    room = min(MAX_ROOM, system_memory().available // (4 * len(pair.workers)))
    firsts = {side: _first_reply(side, case) for side in pair.workers}
    requests = {}
    for side, first in firsts.items():
        # The timed calls show no leak in what a `setup` builds anew, nor in another allocator.
        force = (
            first["windows"] > 1 or leaks(first) if first else not (case.self_contained and steady)
        )
        known = first is not None and leaks(first) and seconds is not None
        requests[side] = {"force": force, "seconds": 0 if known else seconds, "room": room}
    replies = pair.ask_each(
        "memory", at_once, requests, 2 * OVERRUN * (seconds or 0) + pair.timeout
    )
    for side, first in firsts.items():
        for check, value in first["values"].items() if first and leaks(first) else ():
            replies[side]["values"][check] *= value > 0
    return replies


def unread(failure: SideFailed) -> CaseSkipped:
    """A benchmark need not stand more calls than asv makes, nor calls without its `setup`."""
    reason = failure.problem.reason
    return CaseSkipped(f"further calls, to see whether memory grows, failed ({reason})")


def keep(probe: str, case: Case, reading: Reading) -> None:
    for side in reading.replies:
        side.readings[probe, case.source].append(reading)


def _first_reply(side: Side, case: Case) -> Reply | None:
    replies = (reading.replies[side] for reading in side.readings["memory", case.source])
    return next((reply for reply in replies if not isinstance(reply, CaseError)), None)
