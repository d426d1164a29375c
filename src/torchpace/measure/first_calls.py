"""Making the first calls of a pair's models at once on one core, and whether they suit that."""

from typing import Any

from .processes import WorkerHandle
from .traits import MAX_CLOCK_READS, MAX_SLEPT
from .turns import suits_slices
from .workers import Pair, Replies


def on_one_core(pair: Pair, watched: bool = False) -> Replies:
    """`watched` counts their reads of the clock, and spoils their times."""
    pair.share_a_core()
    requests = {side: {"sliced": True, "watched": watched} for side in pair.workers}
    return pair.ask_each("value", True, requests, pair.timeout * len(requests))


def ran_alone(worker: WorkerHandle, reply: dict[str, Any]) -> bool:
    """False too for a value that is no first call."""
    return bool(reply.get("alone")) and not worker.has_children()


def poll_the_clock(replies: Replies) -> bool:
    return any(reply["clock_reads"] > MAX_CLOCK_READS for reply in replies.values())


def suit_slices(pair: Pair, replies: Replies, is_first: bool) -> bool:
    """Only the first pair is judged by its times: dropping later ones for them would be a bias."""
    if not all(ran_alone(pair.workers[side], reply) for side, reply in replies.items()):
        return False
    seconds = [reply["value"] for reply in replies.values()]
    slept = sum(reply["slept"] for reply in replies.values())
    return not is_first or (suits_slices(seconds) and slept <= MAX_SLEPT * sum(seconds))
