"""Calling a pass until its time has stopped falling."""

from collections.abc import Callable

from ...protocol.channel import Failed

STILL_FALLING = 0.9
"""A call under this share of the best before it shows that something was still warming."""

SLOW_SECONDS = 0.5
"""Caches and allocators settle within one call this long, so one steady call is proof enough."""

MAX_CALLS = 60
"""Dynamo gives up after 8 recompilations, and a loss scale has at most 40 halvings to make."""


def warm_up(
    timed_call: Callable[[], float], changes: Callable[[], object], settling_calls: int
) -> list[float]:
    """Return the seconds of each call made.

    `changes` returns something new after each call that compiled or skipped work. Such a call
    doesn't count as steady however long it took, and neither do the first `settling_calls`.
    """
    seconds: list[float] = []
    steady = 0
    while len(seconds) < MAX_CALLS:
        before = changes()
        latest = timed_call()
        changed = changes() != before or len(seconds) < settling_calls
        falling = bool(seconds) and latest < min(STILL_FALLING * min(seconds), SLOW_SECONDS)
        seconds.append(latest)
        steady = 0 if changed or falling else steady + 1
        if steady >= (1 if latest >= SLOW_SECONDS else 2):
            return seconds
    raise Failed(f"still compiling, or still speeding up, after {MAX_CALLS} calls")
