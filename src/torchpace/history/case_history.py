"""One case over many revisions: what is stored of each, its curve, and the verdict on any two."""

import math
import statistics
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import sub
from typing import NamedTuple

from ..protocol.cases import Case
from ..protocol.channel import GRADIENTS_COUNTED
from ..protocol.harness import case_version
from ..stats.comparison import CHANGED, Judgement, judge
from ..stats.samples import Measurement, Method, SideSamples
from ..stats.verdicts import CHECKPOINTS, DecisionRule, Interval
from .asv_files import Cell, ResultFile
from .relative_series import RelativePoint, Rotation, freedom_of, relative_series
from .repeats import SIZE_ERROR, Repeat, StepVerdict, interval_of, pooled, weighed, widen
from .side_files import CaseNote, FollowUps, Notes, Paired, Step

MOST_FOR_SEVEN_PAIRS = 100
"""Comparisons that can share an error rate, with the fewest pairs that `run` stores."""
CORRECTION = 0.02
"""A repeat that moves a step by less leaves the ratios of other revisions as they are."""
TOO_LOW = "too low: the freeing of the last step's gradients was counted against this one"
INEXACT = "inexact: it varied by process, as operators within others were counted before torch 2.4"


class Stored(NamedTuple):
    """What a revision's files hold about a case. `upgraded` makes one."""

    cell: Cell | None
    note: CaseNote | None
    scale: str | None
    """Raw values can be compared only where this is the same."""
    caveat: str | None
    """What is known to be wrong with its value."""
    has_trimmed_turns: bool
    """Whether its pairs left out the slow calls, so that today's may disagree with them."""

    @property
    def measured(self) -> bool:
        return self.cell is not None and self.cell.counts

    @property
    def done(self) -> bool:
        return self.measured or (self.note is not None and self.note.status == "skipped")

    @property
    def failed(self) -> bool:
        return self.cell is not None and self.cell.value is None

    @property
    def method(self) -> Method | None:
        return self.note.method if self.note else None

    @property
    def carried_from(self) -> str | None:
        return self.note.carried_from if self.note else None

    @property
    def paired(self) -> Paired | None:
        return self.note.paired if self.note and self.measured else None


def upgraded(case: Case, cell: Cell | None, note: CaseNote | None) -> Stored:
    """The one place that knows how earlier releases measured. Their files stay as they are."""
    scale, caveat, has_trimmed_turns = None, None, False
    if (
        note
        and note.method
        and (case.metric.drifts or (case.check and case.check.is_resident_size))
    ):
        scale = sys.intern(note.method.raw_scale)
    if note and note.paired and not note.method:
        has_trimmed_turns = case.timed or case.one_shot
    counts_gradients = case.self_contained and ".track_memory_train_step(" in case.name
    if note and counts_gradients and GRADIENTS_COUNTED not in note.flags:
        scale, caveat = "less the gradients", TOO_LOW
    counts_operators = case.self_contained and ".track_operators(" in case.name
    if note and counts_operators and not note.measured_at and cell and cell.stats:
        caveat = INEXACT
    return Stored(cell, note, scale, caveat, has_trimmed_turns)


def current_note(notes: Notes, case: Case) -> CaseNote | None:
    note, version = notes.cases.get(case.name), case.benchmark.get("version")
    return note if note and note.version == case_version(version, case.params) else None


def count_measured(results: ResultFile, notes: Notes) -> int:
    """The cases of a revision that share its error rate."""
    numbers = sum(cell.counts for row in results.rows.values() for cell in row.cells.values())
    return numbers - sum(bool(n.carried_from) and n.status == "ok" for n in notes.cases.values())


class RawValue(NamedTuple):
    value: float
    spread: float | None = None
    """Half of asv's 99% interval, in the logarithm. None where the value has no samples."""
    rotation: str | None = None
    scale: str | None = None
    """Raw values of different scales were measured in different ways, and only pairs join them."""
    samples: Sequence[float] = ()
    """Each process's value, if that may be compared without pairs. One stands for all alike."""
    floor: float | None = None
    caveat: str | None = None
    measured_at: int = 0

    @property
    def is_exact(self) -> bool:
        return len(self.samples) == 1 and not self.caveat


def _raw_value(case: Case, stored: Stored, paired: Paired | None) -> RawValue:
    cell, metric = stored.cell, case.metric
    assert cell and cell.value is not None
    samples: Sequence[float] = ()
    if cell.stats is None:
        # asv takes a value once, which doesn't show that it would be the same again.
        if stored.method or paired or metric.kind == "count" or case.check:
            samples = [cell.value]
    elif not metric.drifts or metric.least_threshold is not None:
        samples = cell.samples if cell.samples and len(cell.samples) >= CHECKPOINTS[0] else ()
    rotation = paired.rotation if paired else None
    floor, when = (stored.note.floor, stored.note.measured_at) if stored.note else (None, 0)
    return RawValue(
        cell.value, _spread(cell), rotation, stored.scale, samples, floor, stored.caveat, when
    )


def _spread(cell: Cell) -> float | None:
    if cell.stats is None:
        return None
    for names in (("ci_99_a", "ci_99_b"), ("q_25", "q_75")):  # few samples give no 99% interval
        low, high = cell.stats.get(names[0], 0), cell.stats.get(names[1], 0)
        if 0 < low <= high < math.inf:
            return math.log(high / low) / 2
    return 0.0


class CurvePoint(NamedTuple):
    """A point of a graph."""

    value: float
    half: float
    """Of its band, in the logarithm."""
    tie: str | None
    """Marks with one tie were measured against each other. Without one, the value is raw."""


@dataclass
class CaseHistory:
    raw_values: dict[str, RawValue] = field(default_factory=dict)
    """By commit."""
    rotations: dict[str, dict[str, Sequence[float]]] = field(default_factory=dict)
    output_differs: dict[frozenset[str], str | None] = field(default_factory=dict)
    """By two commits that took turns and computed different things, what differs if known."""
    replaced: dict[str, dict[str, Sequence[float]]] = field(default_factory=dict)
    """By rotation, the levels of revisions that have been measured again since."""
    measured_at: dict[str, int] = field(default_factory=dict)
    """By rotation."""
    servers: dict[tuple[str, str], Sequence[int]] = field(default_factory=dict)
    """By rotation and commit, the fork server of each level. Earlier releases kept none."""
    origins: dict[str, str] = field(default_factory=dict)
    """By a commit whose value was carried over, the one that was measured."""
    repeats: dict[Step, list[Repeat]] = field(default_factory=dict)
    """By two commits that were measured, in both orders."""
    drifts: bool = True
    """Whether its values feel the machine's load, as times do and memory doesn't."""

    @classmethod
    def of(cls, case: Case, stored: Mapping[str, Stored]) -> "CaseHistory":
        """`stored` is by commit."""
        history = cls()
        for commit, one in stored.items():
            if one.measured:
                history.add(commit, case, one)
        history.restore_links()
        return history

    def add(self, commit: str, case: Case, stored: Stored) -> None:
        """A revision that has a number. Call `restore_links` after the last."""
        paired = stored.paired
        self.raw_values[commit] = _raw_value(case, stored, paired)
        if stored.carried_from:
            self.origins[commit] = sys.intern(stored.carried_from)
        if stored.note and stored.measured:
            self.add_levels(stored.note)
        if paired:
            for other in paired.output_differs:
                self.output_differs[frozenset((commit, other))] = paired.differences.get(other)

    def difference(self, step: Step) -> str | None:
        return self.output_differs.get(frozenset(self.as_measured(step)))

    def add_follow_ups(self, case: Case, found: FollowUps | None) -> None:
        """Before any verdict. A repeat of other code, or older than their results, is left out."""
        if found is None:
            return
        self.drifts = case.metric.drifts
        version = case_version(case.benchmark.get("version"), case.params)
        for step, repeats in found.repeats.items():
            before, after = self.as_measured(step)
            if before == after or not self.raw_values.keys() >= {before, after}:
                continue
            stored_at = max(self.raw_values[commit].measured_at for commit in (before, after))
            since = max(stored_at, self.measured_at.get(self.shared(before, after) or "", 0))
            for one in repeats:
                is_current = one.measured_at >= since and one.version == version
                # An earlier release gave no time to its explanations, nor to its results.
                if is_current if one.measured_at else not stored_at:
                    self.repeats.setdefault((before, after), []).append(one)
                    self.repeats.setdefault((after, before), []).append(one.reversed())
        for repeats in self.repeats.values():
            repeats.sort(key=lambda one: one.measured_at)
        for step, explained in found.explanations.items():
            if explained.difference:
                self.output_differs[frozenset(self.as_measured(step))] = explained.difference

    def add_levels(self, note: CaseNote) -> None:
        """Each revision keeps its own levels and the anchors'. This joins them."""
        for paired in filter(None, [note.paired, *note.replaced]):
            rotations = self.rotations if paired is note.paired else self.replaced
            rotation = rotations.setdefault(paired.rotation, {})
            for commit, levels in paired.levels.items():
                rotation[sys.intern(commit)] = array("d", levels)
            for commit, servers in paired.servers.items():
                self.servers[paired.rotation, sys.intern(commit)] = array("H", servers)
            if paired.measured_at:
                self.measured_at[paired.rotation] = paired.measured_at

    def as_measured(self, step: Step) -> Step:
        """The revisions whose values these two have, as far as those are here."""
        if not self.origins:
            return step
        before, after = (o if (o := self.origins.get(c)) in self.raw_values else c for c in step)
        return str(before), str(after)

    def is_unchanged(self, step: Step) -> bool:
        """Whether one measurement stands for both."""
        return bool(self.origins) and len({self.origins.get(c, c) for c in step}) == 1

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

    def shared(self, before: str, after: str) -> str | None:
        """The newest rotation in which both took turns."""
        before, after = self.as_measured((before, after))
        names = [self.raw_values[commit].rotation or "" for commit in (after, before)]
        for name in self.newest_first(names):
            if self.rotations.get(name, {}).keys() >= {before, after}:
                return name
        return None

    def relative(self, order: Iterable[str], repeats: bool = False) -> dict[str, RelativePoint]:
        """The drift-free series. `order` lists the revisions, oldest first.

        With `repeats`, each step that has any takes its size from all its measurements.
        """
        known = [c for c in order if c in self.raw_values and self.raw_values[c].value > 0]
        points = (self._series if repeats else relative_series)(self.rotations.values(), known)
        for commit in (commit for commit in known if commit in self.origins):
            origin = self.as_measured((commit, commit))[0]
            points[commit] = points.setdefault(origin, RelativePoint(1.0, 0.0, origin))
        return points

    def judge(
        self, step: Step, rule: DecisionRule, curve: Mapping[str, CurvePoint] | None = None
    ) -> StepVerdict | None:
        """The verdict on two revisions that have a number. None if drift may be all there is.

        Every page, table and export has it from here.
        """
        measured = self.as_measured(step)
        old, new = (self.raw_values[commit] for commit in measured)
        if old.caveat and new.caveat and not self.is_unchanged(step):
            return StepVerdict(verdict="unsure", reason="both values are known to be wrong")
        first = self._by_results(step, rule, curve)
        if repeats := self.repeats.get(measured):
            whole = pooled(self._by_pairs(measured) or interval_of(first), repeats)
            has_ratio = first is None or first.ratio
            rule = rule.with_floors(old.floor, new.floor)
            found = weighed(first, repeats, whole if has_ratio else None, rule, old.value)
        elif first:
            is_exact = old.spread is None and new.spread is None and not rule.metric.is_process_size
            found = StepVerdict(**vars(first), confirmed=is_exact and first.verdict in CHANGED)
            if not self.is_unchanged(step):
                widen(found, rule)
        else:
            return None
        if found.verdict == "faster" and not rule.metric.is_score and self.difference(step):
            found.verdict = "different"
        return found

    def _by_pairs(self, step: Step) -> Interval | None:
        """Whatever the threshold and the number of cases, so that a step has one size."""
        name, varies = self.shared(*step), any(self.raw_values[c].spread for c in step)
        if name is None or not varies:
            return None
        changes = list(map(sub, *(self.rotations[name][commit] for commit in step[::-1])))
        return DecisionRule(0).interval(changes, last=True) if len(changes) > 1 else None

    @cached_property
    def _sizes(self) -> dict[Step, tuple[float, float]]:
        """Of the repeated steps that have pairs, the logarithm: by those, and by all."""
        sizes = {}
        for step, repeats in self.repeats.items():
            if (first := self._by_pairs(step)) and (whole := pooled(first, repeats)):
                sizes[step] = math.log(first.ratio), math.log(whole.ratio)
        return sizes

    def _series(
        self, rotations: Iterable[Rotation], order: Sequence[str]
    ) -> dict[str, RelativePoint]:
        sizes = {step: one[1] for step, one in self._sizes.items()}
        return relative_series(rotations, order, sizes, SIZE_ERROR if self.drifts else 0.0)

    def needs_links(self, step: Step) -> bool:
        """Whether other revisions have a say. Repeats may have corrected a step between the two."""
        step = self.as_measured(step)
        is_corrected = any(abs(first - whole) > CORRECTION for first, whole in self._sizes.values())
        return not self.shared(*step) or (is_corrected and step not in self.repeats)

    def _by_results(
        self, step: Step, rule: DecisionRule, curve: Mapping[str, CurvePoint] | None
    ) -> Judgement | None:
        """The best evidence counts: pairs of the two or exact values, then pairs that link them
        through other revisions, then unpaired samples that don't drift. For the links, a caller
        with many steps can pass its `curve`, which is quicker and gives a wider interval.
        """
        if self.is_unchanged(step):
            return Judgement(verdict="same", ratio=1.0, low=1.0, high=1.0)
        shown, step = step, self.as_measured(step)
        rule = rule.with_floors(*(self.raw_values[commit].floor for commit in step))
        measured = self.samples(step, rule)
        direct = _judge_samples(measured, rule) if measured else None
        if measured and not (measured.timed and self.needs_links(step)):
            return direct
        ends = [curve[commit] for commit in shown] if curve else self._fitted(step, rule)
        linked, own = _judge_points(ends[0], ends[1], rule), interval_of(direct)
        holds = linked and own and self.shared(*step) and own.low <= (linked.ratio or 1) <= own.high
        return direct if holds else linked or direct

    def samples(self, step: Step, rule: DecisionRule) -> Measurement | None:
        """What is left of the two revisions' processes, if that can be compared directly."""
        step = self.as_measured(step)
        one, other = (self.raw_values[commit] for commit in step)
        varies = one.spread is not None or other.spread is not None
        if (name := self.shared(*step)) is None:
            return _unpaired_samples(one, other, rule, varies)
        sides = []
        for commit in step:
            levels, value = self.rotations[name][commit], self.raw_values[commit].value
            if varies:
                side = SideSamples(values=[value] * len(levels), log_times=list(levels))
                side.servers = list(self.servers.get((name, commit), ()))
            else:
                if one.scale != other.scale:  # the anchor was counted again, in the new way
                    value = float(f"{math.exp(levels[0]):.5g}")
                side = SideSamples(values=[value] * rule.min_pairs)
            sides.append(side)
        return Measurement(sides=sides, timed=varies)

    def _fitted(self, step: Step, rule: DecisionRule) -> list[CurvePoint]:
        """The two on a curve that starts at the first, so that only the second has a band."""
        before, after = step
        old, new = (self.raw_values[commit].value for commit in step)
        rotations = [one for one in self.rotations.values() if freedom_of(one)]
        uses = Counter(commit for rotation in rotations for commit in rotation if commit != before)
        # The most used next keeps the equations sparse.
        order = [before, *(commit for commit, _ in uses.most_common())]
        point = self._series(rotations, order).get(after)
        if point is None or point.reference != before or min(old, new) <= 0:
            return [CurvePoint(old, 0.0, None), CurvePoint(new, 0.0, None)]
        half = rule.reach(min(map(freedom_of, rotations))) * point.error
        return [CurvePoint(old, 0.0, before), CurvePoint(old * point.ratio, half, before)]


def _judge_samples(measured: Measurement, rule: DecisionRule) -> Judgement:
    before, after = measured.sides
    # A suite that was measured piece by piece has no more pairs than each piece needed.
    if len(before.values) < rule.min_pairs:
        rule = replace(rule, comparisons=min(rule.comparisons, MOST_FOR_SEVEN_PAIRS))
    return judge(before, after, rule, timed=measured.timed, last=True)


def _unpaired_samples(
    one: RawValue, other: RawValue, rule: DecisionRule, varies: bool
) -> Measurement | None:
    # A zero has no pairs, and no drift takes a check from there to past its floor.
    has_zero = rule.is_check and 0 in (one.value, other.value)
    may_drift = varies and rule.metric.drifts and not has_zero
    if may_drift or one.scale != other.scale or not (one.samples and other.samples):
        return None
    raws = one, other
    count = min((len(raw.samples) for raw in raws if not raw.is_exact), default=rule.min_pairs)
    values = [[raw.value] * count if raw.is_exact else raw.samples[:count] for raw in raws]
    sides = [SideSamples(values=list(own)) for own in values]
    if min(map(min, values)) > 0:
        for side in sides:
            side.log_times = list(map(math.log, side.values))
    return Measurement(sides=sides, timed=varies)


def _judge_points(one: CurvePoint, other: CurvePoint, rule: DecisionRule) -> Judgement | None:
    """dashboard/verdict_table.py does the same for many at once."""
    is_small = rule.is_check and abs(other.value - one.value) < rule.metric.floor
    if one.tie is None or one.tie != other.tie:
        return Judgement(verdict="same") if is_small else None
    ratio, width = other.value / one.value, math.exp(math.hypot(one.half, other.half))
    interval = Interval(ratio, ratio / width, ratio * width)
    verdict = "same" if is_small else rule.verdict(interval)
    return Judgement(verdict=verdict, confidence=rule.confidence, **vars(interval))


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
