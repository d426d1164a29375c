"""Each case's verdicts on the pairs of revisions that the page can put side by side."""

import math
from collections.abc import Collection, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..history.case_history import CurvePoint, RawValue
from ..history.changes import ChangeFinder
from ..history.side_files import Step

LETTERS = {
    "slower": "+",
    "faster": "-",
    "different": "!",
    "same": "=",
    "unsure": "?",
    "not paired": ".",
    "no number": " ",
}
MOST_VERDICTS = 1_000_000
"""About so many letters are spent on judging every revision against every other."""
MOST_REVISIONS = 200
DIRECT = 12
"""Among the newest so many, every two are judged one by one."""
_NO_POINT, _NO_VALUE = CurvePoint(math.nan, 0, None), RawValue(math.nan)


class _Side(NamedTuple):
    """Arrays with an entry for each pair. Ties and scales are numbered, with 0 for None."""

    value: Any
    half: Any
    tie: Any
    exact: Any
    """The raw value if it is exact, and otherwise NaN."""
    scale: Any
    samples: Any
    """How many it has that need no pairs."""
    floor: Any
    origin: Any
    """The number of the revision that was measured."""
    is_wrong: Any


def _ratio(old: Any, new: Any) -> Any:
    """As in `judge`, values that have no ratio go by their difference as a share of their size."""
    size = np.maximum(abs(old), abs(new))
    share = np.divide(new - old, size, out=np.zeros_like(old), where=size > 0)
    return np.divide(new, old, out=np.exp(share), where=(old > 0) & (new >= 0))


class RevisionPairs:
    """Every two of `complete`, then each revision with the one before it and with the first."""

    def __init__(
        self, order: Sequence[str], lines: Collection[list[str]], named: Collection[str], cases: int
    ) -> None:
        """If not all revisions can be in `complete`, the newest `named` ones come first."""
        self.order, self.place = order, {commit: at for at, commit in enumerate(order)}
        most = min(MOST_REVISIONS, max(DIRECT, math.isqrt(2 * MOST_VERDICTS // max(1, cases))))
        ends = [end for line in lines for end in (line[0], line[-1])]
        newest = order[::-1]
        wanted = [*ends, *newest[: DIRECT // 2], *(c for c in newest if c in named), *newest]
        self.complete = sorted(self.place[c] for c in list(dict.fromkeys(wanted))[:most])
        steps = (step for line in lines for step in pairwise(line))
        from_first = ((line[0], commit) for line in lines for commit in line[1:])
        more = {(self.place[a], self.place[b]) for a, b in (*steps, *from_first)}
        complete = set(self.complete)
        self.more = sorted(pair for pair in more if not complete.issuperset(pair))
        every = [(a, b) for at, b in enumerate(self.complete) for a in self.complete[:at]]
        self._index = {pair: at for at, pair in enumerate([*every, *self.more])}
        self._before, self._after = np.array([*self._index], dtype=int).reshape(-1, 2).T

    def direct(self, measured: Collection[str]) -> list[Step]:
        """A revision that only a sweep has is not `measured`, and takes none of the places."""
        newest = [self.order[at] for at in self.complete if self.order[at] in measured][-DIRECT:]
        return list(combinations(newest, 2))

    def letters(self, finder: ChangeFinder) -> str:
        """One for each pair.

        Asking `CaseHistory.judge` a million times would take minutes. So this has its rules for
        exact values and for points of the curve once more, for arrays.
        """
        rule = finder.rules[next(iter(finder.curve))]
        old, new = self._sides(finder, rule.metric.floor)
        found = np.full(len(old.value), ord(LETTERS["not paired"]), np.uint8)

        def mark(where: Any, verdict: str) -> None:
            found[where] = ord(LETTERS[verdict])

        def judge(where: Any, before: Any, after: Any, width: Any, has_floor: Any) -> None:
            ratio = _ratio(before, after)
            mark(where, "unsure")
            directions = rule.directions(ratio, ratio / width, ratio * width)
            ways = ("faster", "slower") if rule.metric.higher_is_better else ("slower", "faster")
            for verdict, holds in zip((*ways, "same"), directions, strict=True):
                mark(where & holds, verdict)
            mark(has_floor & (abs(after - before) < np.maximum(old.floor, new.floor)), "same")

        tied = (old.tie > 0) & (old.tie == new.tie)
        width = np.exp(np.minimum(np.hypot(old.half, new.half), 100))
        judge(tied, old.value, new.value, width, has_floor=rule.is_check)
        exact = (old.scale == new.scale) & ~np.isnan(old.exact + new.exact)
        if exact.any():
            judge(exact, old.exact, new.exact, 1.0, has_floor=exact)
        mark(old.is_wrong * new.is_wrong > 0, "unsure")
        is_open = found == ord(LETTERS["not paired"])
        for pair in np.flatnonzero(
            is_open & (old.samples > 0) & (new.samples > 0) & (old.origin != new.origin)
        ):
            step = self.order[self._before[pair]], self.order[self._after[pair]]
            if judgement := finder.history.judge(step, finder.rules[step[1]], finder.curve):
                mark(pair, judgement.verdict)
        for step, judgement in finder.verdicts.items():
            if (at := self._index.get((self.place[step[0]], self.place[step[1]]))) is not None:
                mark(at, judgement.verdict)
        mark(old.origin == new.origin, "same")
        mark(np.isnan(old.value + new.value), "no number")
        return found.tobytes().decode()

    def _sides(self, finder: ChangeFinder, usual_floor: float) -> tuple[_Side, _Side]:
        numbers: dict[str | None, int] = {None: 0}
        rows = []
        for commit in self.order:
            value, half, tie = finder.curve.get(commit, _NO_POINT)
            raw = finder.history.raw_values[commit] if commit in finder.curve else _NO_VALUE
            exact = raw.value if raw.is_exact else math.nan
            tie_number = numbers.setdefault(tie, len(numbers))
            scale_number = numbers.setdefault(raw.scale, len(numbers))
            floor = raw.floor or usual_floor
            origin = numbers.setdefault(finder.history.origins.get(commit, commit), len(numbers))
            samples, is_wrong = len(raw.samples), bool(raw.caveat)
            rows.append(
                (value, half, tie_number, exact, scale_number, samples, floor, origin, is_wrong)
            )
        table = np.array(rows).T
        return _Side(*table[:, self._before]), _Side(*table[:, self._after])
