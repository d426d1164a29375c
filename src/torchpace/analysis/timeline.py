"""One case over many revisions: what is known of each, and its curve with the drift taken out."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .relative import RelativePoint, Rotation, freedom_of
from .verdicts import DecisionRule


class RawValue(NamedTuple):
    value: float
    spread: float | None = None
    """Half of asv's 99% interval, in the logarithm. None where the value has no samples."""
    rotation: str | None = None


@dataclass
class CaseHistory:
    readings: dict[str, RawValue] = field(default_factory=dict)
    """By commit."""
    rotations: dict[str, dict[str, Sequence[float]]] = field(default_factory=dict)
    output_differs: set[frozenset[str]] = field(default_factory=set)
    """Two commits each, which took turns and computed different things."""

    def shared(self, before: str, after: str) -> Rotation | None:
        """A rotation in which both took turns."""
        for commit in (after, before):
            rotation = self.rotations.get(self.readings[commit].rotation or "", {})
            if before in rotation and after in rotation:
                return rotation
        return None


class CurvePoint(NamedTuple):
    """A point of a graph."""

    value: float
    half: float
    """Of its band, in the logarithm."""
    tie: str | None
    """Marks with one tie were measured against each other. Without one, the value is raw."""


def curve_of(
    timeline: CaseHistory, points: dict[str, RelativePoint], rules: DecisionRule
) -> dict[str, CurvePoint]:
    """The relative series, scaled to the machine's speed on a middling day."""
    scales = defaultdict(list)
    for commit, point in points.items():
        scales[point.reference].append(timeline.readings[commit].value / point.ratio)
    scale = {reference: statistics.median_low(found) for reference, found in scales.items()}
    freedom = min(filter(None, map(freedom_of, timeline.rotations.values())), default=1)
    reach = rules.reach(freedom)
    constant = all(reading.spread is None for reading in timeline.readings.values())
    curve = {}
    for commit, reading in timeline.readings.items():
        if (tied := points.get(commit)) is None:
            curve[commit] = CurvePoint(reading.value, reading.spread or 0.0, None)
        elif constant:
            curve[commit] = CurvePoint(reading.value, 0.0, tied.reference)
        else:
            value = scale[tied.reference] * tied.ratio
            curve[commit] = CurvePoint(value, reach * tied.error, tied.reference)
    return curve


def log_change(before: float, after: float) -> float:
    """For values that reach zero or below, the difference as a share of their size."""
    if before > 0 and after > 0:
        return math.log(after / before)
    return (after - before) / (max(abs(before), abs(after)) or 1)
