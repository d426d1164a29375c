"""Where a case changed along a line of revisions, how sure that is, and whether it lasted."""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from ..stats.comparison import CHANGED
from ..stats.verdicts import DecisionRule
from .case_history import CaseHistory, CurvePoint, log_change
from .repeats import StepVerdict
from .side_files import Step

Fate = Literal["lasts", "partly undone", "undone"]

SHORT_HISTORY = 60
"""With up to so many rotations, two revisions that took no turns get a fit of their own."""
NEAR = 10
"""How many revisions on each side of a raw step give its size."""
SCATTER = 2
"""A raw step must exceed this many mean deviations of the revisions around it."""
SPIKE = 2
"""So few raw values, between two longer stretches and past both, are put down to the machine."""


@dataclass
class Change:
    before: str
    after: str
    size: float
    """The logarithm of after over before; see `log_change`."""
    judged: StepVerdict | None
    """Without it, the change is only suspected."""
    fate: Fate = "lasts"
    undone_at: str | None = None
    """None also where it faded in small steps."""
    now: float = 0.0
    """As `size`, from `before` to the newest revision."""


class ChangeFinder:
    """Of one case. Lines that share a step share its verdict."""

    def __init__(
        self,
        history: CaseHistory,
        curve: Mapping[str, CurvePoint],
        rules: Mapping[str, DecisionRule],
        hardware: Mapping[str, object] | None = None,
    ) -> None:
        """`rules` and `hardware` are by commit."""
        self.hardware = hardware or {}
        self.history, self.curve, self.rules = history, curve, rules
        self.is_short = len(history.rotations) <= SHORT_HISTORY
        self.verdicts: dict[Step, StepVerdict] = {}

    def judge_along(self, line: Sequence[str], most: int) -> None:
        """The newest `most` steps that were measured, and any older one that may be a change."""
        steps = pairwise(commit for commit in line if commit in self.curve)
        measured = [step for step in steps if not self.history.is_unchanged(step)]
        for age, step in enumerate(reversed(measured)):
            size = log_change(self.curve[step[0]].value, self.curve[step[1]].value)
            may_be_change = abs(size) > self.rules[step[1]].threshold * 0.7
            if (
                age < most
                or may_be_change
                or self.history.as_measured(step) in self.history.repeats
            ):
                self.judge(step)

    def along(self, line: Sequence[str], breaks: Collection[str]) -> list[Change]:
        """After `judge_along`. At `breaks`, asv's step detection starts a new level."""
        line = [commit for commit in line if commit in self.curve]
        starts = [at for at, commit in enumerate(line) if at and commit in breaks]
        stretches = [line[start:stop] for start, stop in pairwise([0, *starts, len(line)])]
        suspects = {
            newer[0]: self._suspect(older[-NEAR:], newer[:NEAR])
            for older, newer in pairwise(self._without_spikes(stretches))
        }
        changes, level = [], dict.fromkeys(line[:1], 0.0)
        for before, after in pairwise(line):
            one, other = self.curve[before], self.curve[after]
            size = log_change(one.value, other.value)
            change = suspects.get(after)
            if change or (before, after) in self.verdicts:
                change = self._weighed((before, after), change)
            changes += [change] if change else []
            tied = one.tie is not None and one.tie == other.tie
            level[after] = level[before] + (size if tied else change.size if change else 0.0)
        for index, change in enumerate(changes):
            self._follow(change, changes[index + 1 :], level, line[-1])
        return changes

    def _without_spikes(self, stretches: list[list[str]]) -> list[list[str]]:
        """The way back from one run on a faster machine would be a regression that lasts."""

        def is_spike(at: int) -> bool:
            around = stretches[max(0, at - 1) : at + 2]
            if len(around) < 3 or len(around[1]) > SPIKE:
                return False
            ties = [{self.curve[commit].tie for commit in stretch} for stretch in around]
            if (ties[1] - {None}) & (ties[0] | ties[2]):
                return False  # pairs put it there, not the machine
            before, own, after = (statistics.median(self.curve[c].value for c in s) for s in around)
            is_shorter = len(around[1]) < min(len(around[0]), len(around[2]))
            return is_shorter and not min(before, after) <= own <= max(before, after)

        return [stretch for at, stretch in enumerate(stretches) if not is_spike(at)]

    def judge(self, step: Step) -> StepVerdict | None:
        """It is kept in `verdicts`."""
        curve = None if self.is_short else self.curve
        found = self.verdicts.get(step) or self.history.judge(step, self.rules[step[1]], curve)
        if found:
            self.verdicts[step] = found
        return found

    def _weighed(self, step: Step, suspect: Change | None) -> Change | None:
        """Pairs overrule raw history, both ways."""
        found = self.judge(step)
        if found and found.verdict in CHANGED:
            before, after = (self.curve[commit].value for commit in step)
            return Change(
                *step, math.log(found.ratio) if found.ratio else log_change(before, after), found
            )
        is_open = found is None or (
            found.verdict == "unsure" and not (found.repeats or found.reason)
        )
        return suspect if is_open else None

    def _suspect(self, older: Sequence[str], newer: Sequence[str]) -> Change | None:
        ends = older[-1], newer[0]
        raw_scales = {(self.history.raw_values[c].scale, self.hardware.get(c)) for c in ends}
        ties = {self.curve[commit].tie for commit in ends}
        if len(raw_scales) > 1 and (len(ties) > 1 or None in ties):
            return None  # the method or the hardware changed, and nothing joins the two
        sides = [[self.curve[commit].value for commit in side] for side in (older, newer)]
        before, after = map(statistics.median, sides)
        size = log_change(before, after)
        scatter = max(
            statistics.fmean(abs(log_change(centre, value)) for value in side)
            for centre, side in zip((before, after), sides, strict=True)
        )
        spreads = sum(self.history.raw_values[c].spread or 0.0 for c in ends)
        # Each revision beyond the first two narrows what their own samples leave open.
        noise = max(SCATTER * scatter, spreads / math.sqrt(min(map(len, sides))))
        if abs(size) <= max(math.log1p(self.rules[newer[0]].threshold), noise):
            return None
        own = log_change(*(self.curve[commit].value for commit in ends))
        return Change(*ends, size, None) if own * size > 0 else None

    def _follow(
        self, change: Change, later: Sequence[Change], level: Mapping[str, float], newest: str
    ) -> None:
        def left_at(commit: str) -> float:
            return (level[commit] - level[change.before]) / change.size

        change.now = level[newest] - level[change.before]
        noticeable = math.log1p(self.rules[change.after].threshold) / abs(change.size)
        gone = min(0.5, noticeable)
        opposite = [other.after for other in later if other.size * change.size < 0]
        change.undone_at = next((commit for commit in opposite if left_at(commit) <= gone), None)
        if change.undone_at or (newest != change.after and left_at(newest) <= gone):
            change.fate = "undone"
        elif left_at(newest) < 0.8 and (opposite or 1 - left_at(newest) > noticeable):
            change.fate = "partly undone"
