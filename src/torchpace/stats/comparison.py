"""One case on two revisions, and a report of many."""

import math
import statistics
from collections import Counter
from dataclasses import replace
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, computed_field

from ..causes.explanation import Explanation
from ..protocol.checks import CHECKS, Check
from ..protocol.metrics import Metric, metric_of
from .outputs import Difference, difference
from .samples import GpuRecord, Measurement, Method, SideSamples
from .sweep_screen import Screening
from .verdicts import (
    FAR,
    SAME_ERROR_RATE,
    SAME_PAIRS,
    SHORT_CALL,
    SHORT_CALL_BIAS,
    DecisionRule,
    Interval,
    Verdict,
    holds_without_any_one,
)

CHANGED: tuple[Verdict, ...] = ("slower", "faster", "different")
BUDGET_MARGIN = 1.25
TAIL_SHARE = 0.5
"""A change is in the tail if the typical call has less than this share of it."""
ONE_SERVER = "only the processes of one fork server show a change, which may be that server's luck"
APART = "the two sides {}, so they ran one after the other and took no turns"

T = TypeVar("T")


class Judgement(BaseModel):
    verdict: Verdict
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    confidence: float | None = None
    """How often such an interval covers the true ratio, at least. None if it is exact."""
    in_doubt: bool = False
    """Whether it is `unsure`, and may be worse by more than twice its threshold."""

    def fields(self) -> dict[str, Any]:
        """Without those of a subclass."""
        return self.model_dump(include=set(Judgement.model_fields))

    def is_within(self, precision: float | None) -> bool:
        """Whether the interval reaches no further than this share. True if there is none."""
        if precision is None or not (self.ratio and self.high):
            return True
        return self.high / self.ratio <= 1 + precision


class Comparison(Explanation, Judgement):
    name: str
    check: str | None = None
    gates: bool = True
    """Whether its verdict sets the exit code. A failure always does."""
    unit: str = "seconds"
    higher_is_better: bool | None = None
    machine: str | None = None
    threshold: float
    before: float | None = None
    after: float | None = None
    mean_before: float | None = None
    mean_after: float | None = None
    typical_ratio: float | None = None
    """Without the slow calls."""
    in_tail: bool = False
    """Whether the change lies in a few slow calls, and not in the typical one."""
    calls: int | None = None
    """How many were timed, on the side with fewer."""
    calls_per_process: int | None = None
    """The most that one process timed."""
    method: Method | None = None
    batch: int | None = None
    """Samples a call, on all ranks together."""
    commands: tuple[str, str] | None = None
    """For a case of a command, what each side ran."""
    step: str | None = None
    steps: tuple[int, int] | None = None
    data_share: tuple[float, float] | None = None
    """Of a step, spent waiting for a DataLoader."""
    pairs: int = 0
    unchanged: bool = False
    """Whether it was not measured, as nothing that it runs or reads has changed."""
    output_differs: bool | None = None
    """None unless outputs were compared, or the amounts of work differ."""
    difference: str | None = None
    """What differs, in a line."""
    output_distance: float | None = None
    per_sample: bool = False
    """Whether the ratio is that of one sample's time."""
    tokens_per_second: tuple[float, float] | None = None
    newly_skipped: bool = False
    """Whether B alone skips it."""
    notes: list[str] = []
    printed: str = ""
    """For `failed`: the end of the process's output."""
    budget_needed: float | None = None
    """For `unsure`: the seconds that would settle it, if ratio and noise stay as they are."""
    page_faults: tuple[float, float] | None = None
    gpu: GpuRecord | None = None
    gpu_seconds: tuple[float, float] | None = None
    screening: Screening | None = None
    samples: tuple[list[float], list[float]] | None = None
    """Each side's value in each pair."""
    seconds: float = 0.0
    timed_seconds: float = 0.0

    @staticmethod
    def without_samples(name: str, rule: DecisionRule, check: Check | None) -> "Comparison":
        case = Comparison(
            name=name, unit=rule.metric.unit, threshold=rule.threshold, verdict="unsure"
        )
        case.check = check.name if check else None
        case.higher_is_better = rule.metric.higher_is_better
        return case

    @staticmethod
    def of_unchanged(name: str, rule: DecisionRule, check: Check | None) -> "Comparison":
        case = Comparison.without_samples(name, rule, check)
        case.verdict, case.unchanged = "same", True
        return case

    def set_difference(self, found: Difference) -> None:
        """Quicker with another result is not faster."""
        self.output_differs, self.output_distance = found.differs, found.distance
        self.difference = found.text if found.differs else None
        self.notes += [found.text] if found.text and not found.differs else []
        if found.differs and self.verdict == "faster" and not self.metric.is_score:
            self.verdict = "different"

    @property
    def is_profiled(self) -> bool:
        return bool(self.operators or self.delta_seconds)

    @property
    def is_lost(self) -> bool:
        """Whether it ran on A and skips itself on B. A check may, if B is too quick for it."""
        return self.newly_skipped and self.metric.least_threshold is None

    @property
    def blocks_the_gate(self) -> bool:
        """Whether it may hide a regression, although it is neither `slower` nor `failed`."""
        return self.is_lost or (self.gates and self.in_doubt)

    @property
    def metric(self) -> Metric:
        if self.check in CHECKS:
            return CHECKS[self.check].metric
        return metric_of(self.name, self.unit, self.higher_is_better)


class Revision(BaseModel):
    label: str
    commit: str | None = None
    """None for a side that is no revision: an environment as it is, or a function."""
    packages: dict[str, str] = {}
    """Those in which it differs from the other revision."""
    versions: dict[str, str] = Field(default={}, exclude=True)
    """Of Python and torch, for a page."""


class ChangedFunction(BaseModel):
    name: str
    file: str
    line: int


class Report(BaseModel):
    format: Literal[1] = 1
    before: Revision
    after: Revision
    cases: list[Comparison]
    notes: list[str] = []
    """What qualifies the whole report, and is said first."""
    not_covered: list[str] = []
    """The checks that were not made, and why."""
    unmeasured: list[str] = []
    """The parts of the change that were not measured, each with its remedy."""
    not_run: list[ChangedFunction] = []
    """Those that no case ran."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def geometric_mean(self) -> float | None:
        ratios = self.ratios_in_mean()
        return statistics.geometric_mean(ratios) if ratios else None

    def ratios_in_mean(self) -> list[float]:
        counted = (one for one in self.cases if one.metric.in_mean and one.verdict != "different")
        return [case.ratio for case in counted if case.ratio]

    def counts(self) -> Counter[Verdict]:
        return Counter(case.verdict for case in self.cases)

    @property
    def is_unchanged(self) -> bool:
        """Whether no case was measured, and nothing else is to be said."""
        others = (case for case in self.cases if case.verdict != "skipped" or case.newly_skipped)
        return (
            bool(self.counts()["same"]) and all(c.unchanged for c in others) and not self.unmeasured
        )

    @property
    def has_failed(self) -> bool:
        counts = self.counts()
        return bool(counts["failed"]) or counts["skipped"] == len(self.cases)

    def exit_code(self, strict: bool = False) -> int:
        if self.has_failed:
            return 3
        verdicts = {case.verdict for case in self.cases if case.gates}
        if "slower" in verdicts:
            return 1
        cannot_tell = self.unmeasured or any(case.blocks_the_gate for case in self.cases)
        return 3 if cannot_tell or (strict and verdicts & {"unsure", "different"}) else 0


def fitted(rule: DecisionRule, before: SideSamples, after: SideSamples) -> DecisionRule:
    """With the floor and the bias that depend on what was measured."""
    rule = rule.with_floors(before.floor, after.floor)
    if after.servers and rule.metric.kind == "time" and is_short(before, after):
        rule = replace(rule, bias=max(rule.bias, SHORT_CALL_BIAS / len(set(after.servers)) ** 0.5))
    return rule


def is_short(before: SideSamples, after: SideSamples) -> bool:
    return max(statistics.median(side.values) for side in (before, after)) < SHORT_CALL


def judge(
    before: SideSamples, after: SideSamples, rule: DecisionRule, *, timed: bool, last: bool = False
) -> Judgement:
    """`last` says that no more pairs will come."""
    rule = fitted(rule, before, after)
    old, new = (statistics.median(side.values) for side in (before, after))
    if offset := rule.offset(min(old, new)):
        found = _by_ratio(*_shifted(before, after, offset), rule, timed, last)
        return _unshifted(found, old, offset)
    found = _by_ratio(before, after, rule, timed, last)
    change = old * (found.ratio - 1) if found.ratio else new - old
    if found.verdict in CHANGED and abs(change) < rule.metric.floor * (1 - 1e-9):
        found.verdict = "same"
    return found


def _shifted(
    before: SideSamples, after: SideSamples, offset: float
) -> tuple[SideSamples, SideSamples]:
    def shift(side: SideSamples) -> SideSamples:
        # Stored results have each process only as a logarithm.
        values = (
            map(math.exp, side.log_times)
            if side.log_times and min(side.values) > 0
            else side.values
        )
        shifted = [value + offset for value in values]
        return side.model_copy(update={"values": shifted, "log_times": [*map(math.log, shifted)]})

    return shift(before), shift(after)


def _unshifted(found: Judgement, before: float, offset: float) -> Judgement:
    """There is no ratio if a value or an end of the interval may be zero."""
    ends = {
        key: getattr(found, key) * (before + offset) - offset for key in ("ratio", "low", "high")
    }
    if before <= 0 or ends["low"] <= 1e-9 * offset:
        return _without_ratio(found)
    return found.model_copy(update={key: value / before for key, value in ends.items()})


def _without_ratio(found: Judgement) -> Judgement:
    return Judgement(verdict=found.verdict, reason=found.reason, in_doubt=found.in_doubt)


def _by_ratio(
    before: SideSamples, after: SideSamples, rule: DecisionRule, timed: bool, last: bool
) -> Judgement:
    pairs, changes = len(before.values), log_ratios(before, after, rule)
    old, new = before.values[0], after.values[0]
    if not timed and len(set(before.values)) == len(set(after.values)) == 1:
        ratio = 1.0 if old == new else new / old if old > 0 and new >= 0 else None
        size = math.exp(changes[0]) if ratio is None else ratio
        verdict = rule.verdict(Interval(size, size, size))
        found = Judgement(verdict=verdict, ratio=ratio, low=ratio, high=ratio)
        if pairs < (SAME_PAIRS if verdict == "same" else rule.min_pairs):
            found.verdict, found.in_doubt = "unsure", verdict == "slower"
        return found
    found = _by_interval(changes, rule, last)
    sure = (
        holds_without_any_one(changes, s.servers, rule.limit) for s in (before, after) if s.servers
    )
    if found.verdict in CHANGED and not all(sure):
        found.verdict, found.reason = "unsure", ONE_SERVER
    if found.verdict == "unsure":
        _weigh_doubt(found, changes, rule)
    return found if _have_ratio(before, after) else _without_ratio(found)


def _weigh_doubt(found: Judgement, changes: list[float], rule: DecisionRule) -> None:
    """An end that reaches far gives way to that of the case's own interval, if that doesn't."""
    assert found.ratio and found.low and found.high
    own, far = rule.interval_by_itself(changes), 1 + FAR * rule.threshold
    low = own.low if found.low < 1 / far <= own.low else found.low
    high = own.high if own.high <= far < found.high else found.high
    if (low, high) != (found.low, found.high):
        found.low, found.high, found.confidence = low, high, 1 - SAME_ERROR_RATE
    found.in_doubt = rule.reaches_far(Interval(found.ratio, low, high))


def _by_interval(changes: list[float], rule: DecisionRule, last: bool) -> Judgement:
    """With the interval that decided."""
    if same := rule.interval_for_same(changes):
        return Judgement(verdict="same", confidence=1 - SAME_ERROR_RATE, **vars(same))
    interval = rule.interval(changes, last=False)
    if last and rule.verdict(interval) not in CHANGED:
        interval = rule.interval(changes, last=True)
    verdict = rule.verdict(interval)
    if verdict not in CHANGED or len(changes) < rule.min_pairs:
        verdict = "unsure"
    return Judgement(verdict=verdict, confidence=rule.confidence, **vars(interval))


def compare(
    name: str,
    measured: Measurement,
    labels: tuple[str, str],
    rule: DecisionRule,
    check: Check | None = None,
) -> Comparison:
    before, after = measured.sides
    case = Comparison.without_samples(name, rule, check)
    case.newly_skipped = (before.status, after.status) == ("ok", "skipped")
    case.seconds, case.timed_seconds = measured.seconds, measured.timed_seconds
    case.commands, case.steps = (
        _both(before.command, after.command),
        _both(before.steps, after.steps),
    )
    case.step, case.data_share = after.step, _both(before.data_share, after.data_share)
    for status in ("failed", "skipped"):
        reasons = [side.reason if side.status == status else None for side in measured.sides]
        if any(reasons):
            failed = (side.printed for side in (after, before) if side.status == "failed")
            case.printed = next(filter(None, failed), "")
            case.notes = [*after.notes] if after.status == "failed" else []
            if difference_of(before, after).differs:
                case.output_differs = True
            return case.model_copy(update={"verdict": status, "reason": _either(reasons, labels)})

    case = case.model_copy(update=dict(judge(before, after, rule, timed=measured.timed, last=True)))
    case.before, case.after = (statistics.median(side.values) for side in measured.sides)
    case.pairs, case.method = len(before.values), measured.method
    case.samples = before.means or before.values, after.means or after.values
    if before.means and after.means:
        case.mean_before, case.mean_after = (statistics.fmean(s.means) for s in measured.sides)
    if before.log_typical:
        _describe_calls(case, before, after)
    is_call = name.partition("(")[0].rpartition(".")[2].startswith("time_")
    case.batch = after.batch if before.batch == after.batch and is_call else None
    case.set_difference(difference_of(before, after))
    case.per_sample = after.is_per_sample
    if before.generates and after.generates:
        case.tokens_per_second = _tokens_per_second(case, before.batch or 1, after.batch or 1)
    for note in dict.fromkeys([*before.notes, *after.notes]):
        case.notes.append(
            _either([note if note in s.notes else None for s in (before, after)], labels)
        )
    if measured.one_at_a_time:
        why = "can't share the GPU" if measured.gpu else "don't fit in memory together"
        case.notes.append(APART.format(why))
    case.gpu = measured.gpu
    if before.gpu_seconds and after.gpu_seconds:
        case.gpu_seconds = (
            statistics.median(before.gpu_seconds),
            statistics.median(after.gpu_seconds),
        )
    if before.faults and after.faults:
        case.page_faults = statistics.median(before.faults), statistics.median(after.faults)
    if case.verdict == "unsure" and not case.reason:
        needed = fitted(rule, before, after).pairs_to_settle(log_ratios(before, after, rule))
        if needed is None and case.pairs < 2 * rule.min_pairs:
            case.reason = f"{case.pairs} pairs are too few to tell what budget would settle it"
        elif needed is None:
            case.reason = "no budget would settle it: at this noise it is too near the threshold"
        elif case.seconds:
            case.budget_needed = math.ceil(BUDGET_MARGIN * needed * case.seconds / case.pairs)
        else:  # from stored results, which don't say how long they took
            more = math.ceil(BUDGET_MARGIN * needed / case.pairs)
            case.reason = f"measuring it again with {more} times the budget should settle it"
    return case


def difference_of(before: SideSamples, after: SideSamples) -> Difference:
    found = difference(before.outputs, after.outputs, after.is_variant)
    is_checked = after.is_variant and "second" not in after.outputs  # by the harness
    return found._replace(text=None) if is_checked and not found.differs else found


def _tokens_per_second(case: Comparison, before: int, after: int) -> tuple[float, float] | None:
    """The arguments are the texts that a step continues."""
    if not (case.before and case.ratio):
        return None
    return before / case.before, (before if case.per_sample else after) / case.before / case.ratio


def _describe_calls(case: Comparison, before: SideSamples, after: SideSamples) -> None:
    case.calls = min(sum(before.timed_calls), sum(after.timed_calls))
    case.calls_per_process = min(max(before.timed_calls), max(after.timed_calls))
    changes = [b - a for a, b in zip(before.log_typical, after.log_typical, strict=True)]
    case.typical_ratio = math.exp(typical := statistics.median(changes))
    if case.verdict in CHANGED and case.ratio:
        case.in_tail = typical / math.log(case.ratio) < TAIL_SHARE


def _both(before: T | None, after: T | None) -> tuple[T, T] | None:
    return None if before is None or after is None else (before, after)


def _have_ratio(before: SideSamples, after: SideSamples) -> bool:
    return min(*before.values, *after.values) > 0


def log_ratios(before: SideSamples, after: SideSamples, rule: DecisionRule) -> list[float]:
    """For values that reach zero or below, their differences as shares of their size."""
    level = min(statistics.median(side.values) for side in (before, after))
    if offset := fitted(rule, before, after).offset(level):
        before, after = _shifted(before, after, offset)
    if before.log_times and _have_ratio(before, after):
        return [b - a for a, b in zip(before.log_times, after.log_times, strict=True)]
    size = max(statistics.fmean(map(abs, side.values)) for side in (before, after)) or 1
    return [(b - a) / size for a, b in zip(before.values, after.values, strict=True)]


def _either(texts: list[str | None], labels: tuple[str, str]) -> str:
    """What both sides say, or else each one's text after its label."""
    if texts[0] == texts[1]:
        return str(texts[0])
    return "; ".join(f"{label}: {text}" for label, text in zip(labels, texts, strict=True) if text)
