"""The verdict that stored pairs give on two revisions, directly or through others."""

import math
from collections import Counter

from .comparison import Judgement, judge
from .history import CaseHistory
from .measurements import SideSamples
from .relative import freedom_of, relative_series
from .verdicts import DecisionRule, Interval


def judge_shared(
    history: CaseHistory, commits: tuple[str, str], rule: DecisionRule
) -> Judgement | None:
    """None unless they took turns with each other."""
    if not (rotation := history.shared(*commits)):
        return None
    raw_values = [history.raw_values[commit] for commit in commits]
    varies = any(raw.spread is not None for raw in raw_values)
    count = len(rotation[commits[0]]) if varies else rule.min_pairs
    values = [raw.value for raw in raw_values]
    if not varies and raw_values[0].scale != raw_values[1].scale:
        values = [math.exp(rotation[commit][0]) for commit in commits]
    before, after = (
        SideSamples.stored(value, rotation[commit], count)
        for commit, value in zip(commits, values, strict=True)
    )
    return judge(before, after, rule, timed=varies, last=True)


def judge_linked(
    history: CaseHistory, commits: tuple[str, str], rule: DecisionRule
) -> Judgement | None:
    """None unless a chain of rotations leads from one to the other."""
    before, after = commits
    rotations = [one for one in history.rotations.values() if freedom_of(one)]
    uses = Counter(commit for rotation in rotations for commit in rotation if commit != before)
    # Ratios and their errors are against the first. The most used next keeps the equations sparse.
    points = relative_series(rotations, [before, *(commit for commit, _ in uses.most_common())])
    if (point := points.get(after)) is None or point.reference != before:
        return None
    width = math.exp(rule.reach(min(map(freedom_of, rotations))) * point.error)
    interval = Interval(point.ratio, point.ratio / width, point.ratio * width)
    return Judgement(verdict=rule.verdict(interval), confidence=rule.confidence, **vars(interval))
