"""Finding the revisions at which a case changed, given a way to compare revisions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .comparison import Judgement

Probe = Callable[[Sequence[int], bool], list[Judgement] | None]
"""Compares each of some positions with the next; None if one of them gives no number.

The flag asks for a confirmation, which must not reuse the measurement that raised the suspicion.
"""


@dataclass(frozen=True)
class Step:
    good: int
    bad: int
    """The change lies after `good`, at `bad` or before."""
    judgement: Judgement


class Bisection:
    def __init__(self, probe: Probe, direction: str, threshold: float) -> None:
        """`direction` is the verdict on the two ends, `slower` or `faster`."""
        self.probe, self.direction, self.threshold = probe, direction, threshold
        self.broken: set[int] = set()

    def steps(self, good: int, bad: int, judgement: Judgement) -> list[Step]:
        """In history's order. A change that no part of the range confirms is the whole range's."""
        between = [position for position in range(good + 1, bad) if position not in self.broken]
        if not between:
            return self._confirmed(good, bad)
        middle = self._middle(between)
        halves = self.probe([good, middle, bad], False)
        if halves is None:
            self.broken.add(middle)
            return self.steps(good, bad, judgement)

        parts = list(zip([(good, middle), (middle, bad)], halves, strict=True))
        # Steps that are each under the threshold can add up to one that is over it.
        suspects = [part for part in parts if self._may_be_past_threshold(part[1])] or [
            part for part in parts if self._has_moved(part[1])
        ]
        found = [step for ends, half in suspects for step in self.steps(*ends, half)]
        if not found and judgement.verdict == self.direction:
            return [Step(good, bad, judgement)]
        return found

    def _middle(self, between: list[int]) -> int:
        """Broken commits come in runs, so the more are known near the middle, the further off."""
        centre = len(between) // 2
        misses = sum(between[0] < position < between[-1] for position in self.broken)
        offset = (2**misses - 1) * (-1) ** misses
        return between[centre + offset] if 0 <= centre + offset < len(between) else between[centre]

    def _confirmed(self, good: int, bad: int) -> list[Step]:
        again = self.probe([good, bad], True)
        return [Step(good, bad, again[0])] if again and self._has_moved(again[0]) else []

    def _has_moved(self, half: Judgement) -> bool:
        if half.low is None or half.high is None:
            return half.verdict == self.direction
        return half.low > 1 if self.direction == "slower" else half.high < 1

    def _may_be_past_threshold(self, half: Judgement) -> bool:
        if half.verdict != "unsure" or not half.ratio:
            return half.verdict == self.direction
        size = half.ratio if self.direction == "slower" else 1 / half.ratio
        return size > 1 + self.threshold / 2
