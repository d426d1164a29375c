"""One case over many revisions: what is known of each, and its curve with the drift taken out."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..stats.comparison import Judgement, judge
from ..stats.samples import SideSamples
from ..stats.verdicts import DecisionRule, Interval
from .relative_series import RelativePoint, Rotation, freedom_of, relative_series


class RawValue(NamedTuple):
    value: float
    spread: float | None = None
    """Half of asv's 99% interval, in the logarithm. None where the value has no samples."""
    rotation: str | None = None
    scale: str | None = None
    """Raw values of different scales were measured in different ways, and only pairs join them."""


@dataclass
class CaseHistory:
    raw_values: dict[str, RawValue] = field(default_factory=dict)
    """By commit."""
    rotations: dict[str, dict[str, Sequence[float]]] = field(default_factory=dict)
    output_differs: set[frozenset[str]] = field(default_factory=set)
    """Two commits each, which took turns and computed different things."""
    replaced: dict[str, dict[str, Sequence[float]]] = field(default_factory=dict)
    """By rotation, the levels of revisions that have been measured again since."""
    measured_at: dict[str, int] = field(default_factory=dict)
    """By rotation."""

    def shared(self, before: str, after: str) -> Rotation | None:
        """The newest rotation in which both took turns."""
        names = [self.raw_values[commit].rotation or "" for commit in (after, before)]
        rotations = (self.rotations.get(name, {}) for name in self.newest_first(names))
        return next((one for one in rotations if before in one and after in one), None)

    def newest_first(self, rotations: Iterable[str]) -> list[str]:
        return sorted(rotations, key=lambda name: -self.measured_at.get(name, 0))

    def restore_links(self) -> None:
        """Take back the replaced levels that join revisions which nothing else joins."""
        groups: list[set[str]] = []

        def join(commits: Iterable[str]) -> bool:
            own = set(commits)
            touched = [group for group in groups if group & own]
            groups[:] = [*(group for group in groups if not group & own), own.union(*touched)]
            return not any(own <= group for group in touched)

        for rotation in self.rotations.values() if self.replaced else ():
            join(rotation)
        for name in self.newest_first(self.replaced):
            if join(whole := self.replaced[name] | self.rotations.get(name, {})):
                self.rotations[name] = whole
        self.replaced.clear()


class CurvePoint(NamedTuple):
    """A point of a graph."""

    value: float
    half: float
    """Of its band, in the logarithm."""
    tie: str | None
    """Marks with one tie were measured against each other. Without one, the value is raw."""


def curve_of(
    history: CaseHistory, points: dict[str, RelativePoint], rule: DecisionRule
) -> dict[str, CurvePoint]:
    """The relative series, scaled to the machine's speed on a middling day."""
    # As measured by one method: that of the points that no pair ties, or else the earliest.
    method = next(
        (raw.scale for commit, raw in history.raw_values.items() if commit not in points),
        next((history.raw_values[commit].scale for commit in points), None),
    )
    scales: dict[str, list[float]] = defaultdict(list)
    by_method: dict[str, list[float]] = defaultdict(list)
    for commit, point in points.items():
        raw = history.raw_values[commit]
        (by_method if raw.scale == method else scales)[point.reference].append(
            raw.value / point.ratio
        )
    scale = {name: statistics.median_low(found) for name, found in (scales | by_method).items()}
    freedom = min(filter(None, map(freedom_of, history.rotations.values())), default=1)
    reach = rule.reach(freedom)
    constant = all(raw.spread is None for raw in history.raw_values.values())
    curve = {}
    for commit, raw in history.raw_values.items():
        if (tied := points.get(commit)) is None:
            curve[commit] = CurvePoint(raw.value, raw.spread or 0.0, None)
        elif constant:
            curve[commit] = CurvePoint(raw.value, 0.0, f"{tied.reference} {raw.scale}")
        else:
            value = scale[tied.reference] * tied.ratio
            curve[commit] = CurvePoint(value, reach * tied.error, tied.reference)
    return curve


def log_change(before: float, after: float) -> float:
    """For values that reach zero or below, the difference as a share of their size."""
    if before > 0 and after > 0:
        return math.log(after / before)
    return (after - before) / (max(abs(before), abs(after)) or 1)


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
