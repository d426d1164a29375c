"""Telling a change from the luck of a fork server.

All forks of a server have its libraries at the same addresses. That alone can slow a tight loop
down by a quarter, in every pair alike, and no interval over pairs would show it.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from scipy.special import stdtrit

ODD_CHANCE = 0.001
"""An odd server lies over a threshold from the others, and further than this chance explains."""


def holds_without_any_one(changes: Sequence[float], servers: Sequence[int], limit: float) -> bool:
    """Whether the other servers' pairs always show at least half of the threshold."""
    direction = math.copysign(1, statistics.fmean(changes))
    for server in set(servers):
        rest = [change for change, own in zip(changes, servers, strict=True) if own != server]
        if not rest or direction * statistics.fmean(rest) < limit / 2:
            return False
    return True


def odd_servers(changes: Sequence[float], servers: Sequence[int], limit: float) -> list[int]:
    """Those whose pairs disagree with the others'. Of two that disagree, both are odd."""
    groups = defaultdict(list)
    for change, server in zip(changes, servers, strict=True):
        groups[server].append(change)
    freedom = len(changes) - len(groups)
    if freedom < max(2, len(groups)):
        return []
    means = {server: statistics.fmean(group) for server, group in groups.items()}
    squares = sum((c - means[server]) ** 2 for c, server in zip(changes, servers, strict=True))
    odd, reach = [], float(stdtrit(freedom, 1 - ODD_CHANCE / 2))
    for server, group in groups.items():
        peers = (
            list(means.values()) if len(groups) > 2 else [means[s] for s in means if s != server]
        )
        error = math.sqrt(squares / freedom * (1 / len(group) + 1 / min(map(len, groups.values()))))
        if peers and abs(means[server] - statistics.median(peers)) > max(limit, reach * error):
            odd.append(server)
    return odd
