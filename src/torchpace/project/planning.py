"""Which cases a command takes, and when each of them has been measured enough."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from .._util.errors import TorchpaceError, suggestion
from .._util.text import parse_seconds, parse_share, shown
from ..config import Config
from ..measure.gpus import gpu_facts
from ..measure.sides import Side
from ..measure.stopping import SpareTime, StoppingRule, usual_budget
from ..protocol.cases import Benchmark, Case, cases_of
from ..protocol.checks import GROUPS, Group
from ..stats.verdicts import DecisionRule
from .checks import all_checks, groups_turned_on, not_covered, threshold_of, usual_checks
from .options import CommonOptions, parsed
from .selection import BUILT_IN, by_pattern, matching, select, warn_if_many, with_value

logger = logging.getLogger(__name__)

MAX_DETAILED = 10
FIRST_CALL_PAIRS = 7
"""Compiling may use up a budget in one process, and fewer give no interval worth reading."""
COMMAND_BUDGETS = 6
"""A command's budget, in those of a case. Each of its runs imports and builds everything anew."""

FEWEST_SWEPT = 50
"""Fewer cases than this are measured one by one, even if they may be screened."""
SWEEP_THRESHOLD = 0.1


class Planner:
    def __init__(self, config: Config, options: CommonOptions, typed: bool = False) -> None:
        self.config, self.settings, self._is_typed = config, config.settings, typed
        if typed:  # presets are for the config's own cases
            self.settings = config.settings.model_copy(update={"presets": {}})
        threshold = parsed("--threshold", options.threshold, parse_share)
        self.threshold = threshold or self.settings.threshold
        self._sweep_threshold = threshold or max(self.settings.threshold, SWEEP_THRESHOLD)
        self.budget = parsed("--budget", options.budget, parse_seconds) or self.settings.budget
        self.precision = parsed("--precision", options.precision, parse_share)
        self.device = (options.device or "").strip().lower().partition(":")[0]
        self.patterns = self._patterns(options.bench or [], options.preset)
        self._asked_for_checks = options.checks
        self._on_cluster = options.scheduler is not None
        self._added: set[Case] = set()

    @cached_property
    def has_gpu(self) -> bool:
        """A cluster may have one."""
        return self._on_cluster or bool(gpu_facts()["gpus"])

    @cached_property
    def _groups(self) -> set[Group]:
        """A pattern means just the cases that it matches."""
        whole = set(self.patterns) <= (BUILT_IN | self.settings.presets).keys()
        whole &= not self._is_typed
        wanted = whole if self._asked_for_checks is None else self._asked_for_checks
        return groups_turned_on(self.settings, self._asked_for_checks) if wanted else set()

    def with_checks(
        self, cases: Sequence[Case], code_differs: bool = True, torch_differs: bool = False
    ) -> list[Case]:
        """They come after the cases, whose processes answer some of them."""
        needless = {"import_suite": not code_differs, "import_torch": not torch_differs}
        needless["threads"] = self.settings.threads > 1
        named = set(cases)
        added = [
            case
            for case in (usual_checks(cases, self.has_gpu, reserves=True) if self._groups else ())
            if case.check and case.check.group in self._groups and case not in named
            if not needless.get(case.check.name)
        ]
        self._added.update(added)
        return [*cases, *added]

    def not_covered(self, cases: Sequence[Case]) -> list[str]:
        if not any(case.timed and not (case.check or case.screened) for case in cases):
            return []
        if (
            not self._groups
            and self._asked_for_checks is None
            and groups_turned_on(self.settings, None)
        ):
            if self._is_typed:
                return ["growth, resident memory and start-up: for tests, they take --checks"]
            return [f"{', '.join(GROUPS.values())}: with -b, they take --checks"]
        return list(not_covered(cases, self._groups, bool(self._groups) and self.has_gpu))

    def select(self, benchmarks: Sequence[Benchmark], whole_suite: bool = True) -> list[Case]:
        if not benchmarks:
            folder = shown(self.config.benchmark_dir)
            raise TorchpaceError(f"{folder}/ holds no benchmark. Add a function named time_*.")
        has_gpu = self.has_gpu if whole_suite and self.patterns else None
        cases = select(benchmarks, self.patterns, self.settings.presets, has_gpu)
        if self.device:
            of_suite = [case for case in cases if case.check and case.check.of_suite]
            if self.device == "cpu":  # where a plain benchmark runs
                of_suite += [c for c in cases if "device" not in c.values and c not in of_suite]
            others = [case for case in cases if case not in of_suite]
            cases = (with_value(others, "device", self.device) if others else []) + of_suite
        if whole_suite and not self._is_typed:
            self._require_matches(benchmarks)
        directions = by_pattern(self.settings.higher_is_better, cases)
        return [case.with_direction(directions.get(case)) for case in cases]

    def limit_cases(
        self, cases: list[Case], sides: Sequence[Side], most: float = MAX_DETAILED
    ) -> list[Case]:
        """For commands that take minutes a case. Of many, those in the default preset count."""
        if len(cases) > MAX_DETAILED and self.patterns:
            usual = set(select(sides[-1].discover(), [], self.settings.presets))
            if narrowed := [case for case in cases if case in usual]:
                logger.info(f"{len(cases):,} cases match; taking those in the preset 'default'")
                cases = narrowed
        for side in sides:
            side.survey(cases)
        runnable = [case for case in cases if not any(side.why_not(case) for side in sides)]
        cases = runnable or cases[:MAX_DETAILED]
        if len(cases) > most:
            raise TorchpaceError(
                f"{len(cases):,} cases are selected, and this command takes {MAX_DETAILED}. "
                f'Name one with -b, such as -b "{cases[0].name}".'
            )
        return cases

    def decision_rule(self, case: Case, comparisons: int) -> DecisionRule:
        matched = by_pattern(self.settings.thresholds, [case, case.source])
        threshold = threshold_of(case, matched, self.threshold)
        return DecisionRule(threshold, max(1, comparisons), case.metric)

    def split_off_sweep(self, cases: Sequence[Case]) -> tuple[list[Case], dict[Case, float]]:
        """Those that are measured one by one, and those that are screened, with thresholds."""
        swept = [case for case in cases if case.screened]
        if len(swept) < FEWEST_SWEPT:
            return list(cases), {}
        if self.budget or self.precision:
            logger.warning("A budget and a precision don't apply to the cases of the sweep.")
        matched = by_pattern(self.settings.thresholds, swept)
        thresholds = {case: matched.get(case, self._sweep_threshold) for case in swept}
        return [case for case in cases if not case.screened], thresholds

    def stopping_rules(
        self, cases: Sequence[Case], sides: Sequence[Side], steps: int = 1
    ) -> list[StoppingRule]:
        """The cases that can run share the report's error rate, over `steps` comparisons each."""
        for side in sides:
            side.survey(cases)
        usual = [case for case in cases if not case.preferred]
        runnable = [case for case in usual if not all(side.why_not(case) for side in sides)]
        warn_if_many(len(set(runnable) - self._added), self.patterns, self.settings.presets)
        timeout = self.config.default_benchmark_timeout or Config.default_benchmark_timeout
        spare = SpareTime()
        watched = {case.source for case in usual if case.check and case.check.probe == "memory"}
        checks: dict[Case, list[str]] = defaultdict(list)
        for case in cases:
            checks[case.source] += [case.check.name] if case.check else []
        rules = []
        for case in cases:
            rule = self.decision_rule(case, len(runnable) * steps)
            precision = None if case in self._added else self.precision
            budget = self.budget or usual_budget(rule.threshold, precision)
            if case.command:  # one budget for all its figures, as they share their runs
                budget = self.budget or COMMAND_BUDGETS * usual_budget(self.threshold, precision)
            if case in self._added and case.check and not case.check.of_suite:
                budget /= 2
            stopping = StoppingRule(rule, budget, timeout, precision=precision, spare=spare)
            stopping = replace(stopping, checks=tuple(checks[case.source]))
            if case.function.endswith(".track_first_call"):
                stopping = replace(stopping, least_pairs=FIRST_CALL_PAIRS)
            rules.append(replace(stopping, watches_memory=case in watched))
        return rules

    def _require_matches(self, benchmarks: Sequence[Benchmark]) -> None:
        if not (self.settings.thresholds or self.settings.higher_is_better):
            return
        everything = [case for benchmark in benchmarks for case in cases_of(benchmark)]
        for key in ("thresholds", "higher_is_better"):
            for pattern in getattr(self.settings, key):
                if matching(pattern, everything):
                    continue
                if key != "thresholds" or not matching(pattern, all_checks(benchmarks, pattern)):
                    raise TorchpaceError(
                        f'asv.conf.json: under "{key}", {pattern!r} matches no case. '
                        "`torchpace list -b .` shows every case."
                    )

    def _patterns(self, bench: Sequence[str], preset: str | None) -> list[str]:
        """`--preset` narrows what `-b` finds."""
        if preset is None:
            return list(bench)
        presets = BUILT_IN | self.settings.presets
        if preset not in presets:
            remedy = suggestion(preset, presets)
            raise TorchpaceError(f"asv.conf.json has no preset {preset!r}. {remedy}")
        return [f"{preset}:{pattern}" for pattern in bench] or [preset]
