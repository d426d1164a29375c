"""A sweep: screening many cases, and then fresh pairs for the suspects."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from .._util.text import plural
from ..measure.executor import Task
from ..measure.outcomes import UNMEASURED
from ..measure.screening import Samples, Screen
from ..measure.servers import RestartPolicy
from ..measure.sides import Side
from ..measure.stopping import StoppingRule
from ..project.project import Project
from ..protocol.cases import Case
from ..stats.comparison import CHANGED, Comparison, compare, judge, log_ratios
from ..stats.samples import Measurement, Method, SideSamples
from ..stats.sweep_screen import (
    CLEAR_WITHIN,
    PROFILER_SECONDS,
    Screening,
    cause_of,
    is_cleared,
    is_overhead,
    shared_change,
)
from ..stats.verdicts import CHECKPOINTS, DecisionRule

logger = logging.getLogger(__name__)

MOST_PAIRS = 14
"""For a suspect, unless its share of the error rate takes more."""
OPEN = "select it by itself with -b to settle it"


def sweep(
    project: Project,
    sides: Sequence[Side],
    thresholds: Mapping[Case, float],
    deadline: float = math.inf,
) -> list[Comparison]:
    """All on one machine."""
    first = next(iter(thresholds))
    (stopping,) = project.planner.stopping_rules([first], sides)
    task = Task(first, sides, replace(stopping, deadline=deadline))
    ((_, done),) = project.executor.perform(partial(_sweep, thresholds), [task], lambda _: None)
    for compared in done.value:
        compared.machine = done.machine
    return done.value


def _sweep(
    thresholds: Mapping[Case, float],
    first: Case,
    sides: Sequence[Side],
    stopping: StoppingRule,
    restarts: RestartPolicy,
) -> list[Comparison]:
    screen = Screen(sides, stopping.timeout, restarts, stopping.deadline)
    return Sweep(screen, thresholds).whole()


class Sweep:
    def __init__(self, screen: Screen, thresholds: Mapping[Case, float]) -> None:
        self.screen, self.thresholds = screen, thresholds
        self.samples: Samples = {}

    def whole(self) -> list[Comparison]:
        suspects = self._screen()
        # What made them suspects is thrown away, so only they share the error rate.
        rules = {
            case: DecisionRule(threshold, max(1, len(suspects)), case.metric)
            for case, threshold in self.thresholds.items()
        }
        self._confirm({case: rules[case] for case in suspects})
        found = {c: self._compared(c, rules[c], c in suspects) for c in self.thresholds}
        _blame_overhead(found)
        if all("torch" in side.target.packages for side in self.screen.sides):
            self._profile(found)
        return list(found.values())

    def _profile(self, found: Mapping[Case, Comparison]) -> None:
        unexplained = {
            case: one.screening
            for case, one in found.items()
            if one.verdict in CHANGED and one.screening and not one.screening.operator
            if abs(_change(one)) >= PROFILER_SECONDS
        }
        if unexplained:
            logger.info(f"Profiling {plural(len(unexplained), 'changed case')}")
            for case, profiles in self.screen.profile(list(unexplained)).items():
                unexplained[case].operator = cause_of(profiles, _change(found[case]))

    def _screen(self) -> set[Case]:
        cases = list(self.thresholds)
        self._start_anew(cases)
        for _ in CLEAR_WITHIN:
            if cases:
                logger.info(f"Screening {plural(len(cases), 'case')}")
                self.screen.time(cases, self.samples)
                cases = [case for case in cases if self._has_pairs(case) and self._stands_out(case)]
        return set(cases)

    def _stands_out(self, case: Case) -> bool:
        rule = DecisionRule(self.thresholds[case])
        return not is_cleared(log_ratios(*self._sides(case), rule), rule.limit)

    def _confirm(self, rules: dict[Case, DecisionRule]) -> None:
        self._start_anew(cases := list(rules))
        most = max([MOST_PAIRS, *(rule.min_pairs for rule in rules.values())])
        for count in range(1, most + 1):
            if not cases or time.time() >= self.screen.deadline:
                return
            logger.info(
                f"Confirming {plural(len(cases), 'suspect')}: pair {count} of at most {most}"
            )
            self.screen.time(cases, self.samples)
            cases = [case for case in cases if self._has_pairs(case)]
            if count in CHECKPOINTS:
                cases = [case for case in cases if self._is_open(case, rules[case])]

    def _is_open(self, case: Case, rule: DecisionRule) -> bool:
        sides = self._sides(case)
        return (
            len(sides[0].values) < CHECKPOINTS[0]
            or judge(*sides, rule, timed=True).verdict == "unsure"
        )

    def _compared(self, case: Case, rule: DecisionRule, suspected: bool) -> Comparison:
        before, after = sides = self._sides(case)
        ran = before.status == after.status == "ok"
        is_late = time.time() >= self.screen.deadline and len(before.values) < rule.min_pairs
        if ran and not (suspected or not before.values):
            compared = Comparison(name=case.name, verdict="same", threshold=rule.threshold)
            compared.ratio = math.exp(sum(log_ratios(*sides, rule)) / len(before.values))
            compared.before, compared.pairs = min(before.values), len(before.values)
            compared.after = compared.before * compared.ratio
        else:
            is_settled = ran and not self._is_open(case, rule)
            if ran and is_late and not is_settled:  # `unsure` would pass a gate
                before = after = SideSamples(status="failed", reason=UNMEASURED)
            first, second = self.screen.sides
            allocator = "steadied" if first.steady and second.steady else "own"
            method = Method(statistic="median", turns="short", allocator=allocator)
            measured = Measurement(sides=[before, after], method=method)
            compared = compare(case.name, measured, (first.label, second.label), rule)
            compared.reason = OPEN if compared.verdict == "unsure" else compared.reason
        compared.screening = Screening(params=case.values, suspected=suspected)
        return compared

    def _start_anew(self, cases: Sequence[Case]) -> None:
        self.samples |= {case: [SideSamples(), SideSamples()] for case in cases}

    def _sides(self, case: Case) -> tuple[SideSamples, SideSamples]:
        before, after = self.samples[case]
        return before, after

    def _has_pairs(self, case: Case) -> bool:
        return all(side.status == "ok" and side.values for side in self.samples[case])


def _blame_overhead(found: Mapping[Case, Comparison]) -> None:
    """A backward pass has an overhead of its own, so each method goes by itself."""
    by_method: dict[str, list[tuple[Comparison, Screening]]] = defaultdict(list)
    for case, one in found.items():
        if one.ratio and one.screening:
            by_method[case.function.rpartition(".")[2]].append((one, one.screening))
    for method, own in by_method.items():
        shared = shared_change(
            (screening.own_operator(one.name), one.before or 0, _change(one))
            for one, screening in own
        )
        for one, screening in own:
            if one.verdict in CHANGED and is_overhead(_change(one), shared):
                screening.operator = f"the overhead of a call in {method}"


def _change(compared: Comparison) -> float:
    """In seconds."""
    return (compared.before or 0) * ((compared.ratio or 1) - 1)
