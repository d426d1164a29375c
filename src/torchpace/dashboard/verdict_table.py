"""Each case's verdicts on the pairs of revisions that the page can put side by side."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from ..history.case_history import CurvePoint
from ..history.changes import Change
from ..history.side_files import Step
from ..stats.comparison import Judgement
from ..stats.verdicts import DecisionRule

LETTERS = {
    "slower": "+",
    "faster": "-",
    "same": "=",
    "unsure": "?",
    "perhaps slower": ">",
    "perhaps faster": "<",
    "not paired": ".",
    "no number": " ",
}
"""Here `slower` is more of the value. The page has the words for each kind of case."""
MOST_VERDICTS = 1_000_000
"""About so many letters are spent on judging every revision against every other."""
MOST_REVISIONS = 200
DIRECT = 12
"""Among the newest so many, two that took turns are judged by those pairs alone."""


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

    def letters(
        self,
        curve: Mapping[str, CurvePoint],
        rule: DecisionRule,
        judged: Mapping[Step, Judgement],
        changes: Sequence[tuple[list[str], list[Change]]],
    ) -> str:
        """One for each pair. `changes` has each line with those that were found on it."""
        ties: dict[str | None, int] = {None: 0}
        points = [curve.get(commit, CurvePoint(math.nan, 0, None)) for commit in self.order]
        table = np.array([(p.value, p.half, ties.setdefault(p.tie, len(ties))) for p in points])
        (old, old_half, old_tie), (new, new_half, new_tie) = (
            table[self._before].T,
            table[self._after].T,
        )
        found = np.full(len(old), ord(LETTERS["not paired"]), np.uint8)

        def mark(where: Any, verdict: str) -> None:
            found[where] = ord(LETTERS[verdict])

        tied, positive = (old_tie > 0) & (old_tie == new_tie), (old > 0) & (new > 0)
        ratio = np.divide(new, old, out=np.ones_like(old), where=positive)
        width = np.exp(np.minimum(np.hypot(old_half, new_half), 100))
        mark(tied & positive, "unsure")
        directions = rule.directions(ratio, ratio / width, ratio * width)
        for verdict, where in zip(("slower", "faster", "same"), directions, strict=True):
            mark(tied & positive & where, verdict)
        is_check = rule.metric.least_threshold is not None
        exact = (rule.metric.kind == "count") | (is_check & ~positive)
        mark(exact & (new > old), "slower")
        mark(exact & (new < old), "faster")
        mark((exact & (new == old)) | (is_check & (abs(new - old) < rule.metric.floor)), "same")
        for step, judgement in judged.items():
            if (at := self._index.get((self.place[step[0]], self.place[step[1]]))) is not None:
                mark(at, judgement.verdict)
        is_past = ~positive | (abs(np.log(ratio)) > rule.limit)
        for line, own in changes:
            is_open = is_past & np.isin(found, [ord(LETTERS["unsure"]), ord(LETTERS["not paired"])])
            net = self._net_change(line, own)
            mark(is_open & (net > rule.limit) & (new > old), "perhaps slower")
            mark(is_open & (net < -rule.limit) & (new < old), "perhaps faster")
        mark(np.isnan(old + new), "no number")
        return found.tobytes().decode()

    def _net_change(self, line: list[str], changes: list[Change]) -> Any:
        """For each pair, what the changes between its two come to. NaN off the line."""
        sizes, level = np.zeros(len(self.order)), np.full(len(self.order), math.nan)
        for change in changes:
            sizes[self.place[change.after]] = change.size
        places = [self.place[commit] for commit in line]
        level[places] = sizes.cumsum()[places]
        return level[self._after] - level[self._before]
