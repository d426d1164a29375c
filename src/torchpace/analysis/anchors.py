"""Which revisions are measured together, and which earlier ones tie them to the stored history."""

import math
from collections.abc import Collection, Sequence

MAX_IN_ROTATION = 4
"""With two anchors, six environments are on disk and six processes in memory at once."""


def in_groups(commits: Sequence[str]) -> list[Sequence[str]]:
    """Neighbours, in groups of about equal size."""
    count = math.ceil(len(commits) / MAX_IN_ROTATION)
    return [
        commits[len(commits) * i // count : len(commits) * (i + 1) // count] for i in range(count)
    ]


def anchors_for(
    new: Sequence[str],
    measured: Collection[str],
    order: Sequence[str],
    paired_otherwise: Collection[str] = (),
) -> tuple[str, ...]:
    """The oldest measured revision, and the one that comes last before the new ones.

    A chain of neighbours alone would add an error at every link. With the oldest in each rotation
    no revision is more than one link from it, and the neighbour keeps each step sharp.

    Revisions that an earlier method or another CPU paired are joined at one place only. With two,
    whatever then and now disagree on in between would show as a step.
    """
    known = [commit for commit in order if commit in measured]
    first = min(map(order.index, new))
    earlier = [commit for commit in order[:first] if commit in measured]
    oldest = [commit for commit in known if commit not in paired_otherwise][:1]
    return tuple(dict.fromkeys(oldest + earlier[-1:] or known[:1]))
