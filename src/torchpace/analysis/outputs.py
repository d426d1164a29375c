"""Whether two revisions compute the same, from the signatures of bench/signature.py."""

import math
from collections.abc import Sequence
from typing import Any

Signature = list[dict[str, Any]]


def outputs_differ(before: Sequence[Signature], after: Sequence[Signature]) -> bool:
    """Each side has a signature from two processes. An output that is random tells nothing."""
    if not all(len(side) == 2 and _agree(*side) for side in (before, after)):
        return False
    return not _agree(before[0], after[0])


def output_distance(before: Sequence[Signature], after: Sequence[Signature]) -> float | None:
    """The largest of any array, as a share of its norm, whatever the two types of number are.

    None if there is no array or number, if an output is random, or if the shapes differ.
    """
    if not all(len(side) == 2 and _agree(*side) for side in (before, after)):
        return None
    shapes = [[leaf["kind"].partition("[")[2] for leaf in side[0]] for side in (before, after)]
    if shapes[0] != shapes[1]:
        return None
    distances = []
    for old, new in zip(before[0], after[0], strict=True):
        pairs = zip(old.get("numbers", []), new.get("numbers", []), strict=False)
        finite = [pair for pair in pairs if all(map(_is_finite, pair))]
        if norm := math.hypot(*(a for a, _ in finite)):
            distances.append(math.hypot(*(a - b for a, b in finite)) / norm)
    return max(distances, default=None)


def _is_finite(number: object) -> bool:
    return isinstance(number, int | float) and math.isfinite(number)


def _agree(one: Signature, other: Signature) -> bool:
    return len(one) == len(other) and all(map(_leaves_agree, one, other))


def _leaves_agree(one: dict[str, Any], other: dict[str, Any]) -> bool:
    if one["kind"] != other["kind"]:
        return False
    finite = []
    for pair in zip(one.get("numbers", []), other.get("numbers", []), strict=True):
        if all(map(_is_finite, pair)):
            finite.append(pair)
        elif str(pair[0]) != str(pair[1]):
            return False
    distance = math.hypot(*(a - b for a, b in finite))
    norm = math.hypot(*(max(abs(a), abs(b)) for a, b in finite))
    return bool(distance <= one.get("tolerance", 0) * norm)
