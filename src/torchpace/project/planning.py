"""Which cases a command takes, and when each of them has been measured enough."""

import logging
from collections.abc import Sequence

from .._util.errors import TorchpaceError, suggestion
from .._util.quantities import parse_seconds, parse_share
from .._util.text import shown
from ..analysis.verdicts import DecisionRule
from ..config import Config
from ..measure.sides import Side
from ..measure.stopping import SpareTime, StoppingRule, usual_budget
from ..protocol.cases import Benchmark, Case, cases_of
from .options import CommonOptions, parsed
from .selection import BUILT_IN, by_pattern, matching, select, warn_if_many, with_value

logger = logging.getLogger(__name__)

MAX_DETAILED = 10


class Planner:
    def __init__(self, config: Config, options: CommonOptions) -> None:
        self.config, self.settings = config, config.settings
        threshold = parsed("--threshold", options.threshold, parse_share)
        self.threshold = threshold or self.settings.threshold
        self.budget = parsed("--budget", options.budget, parse_seconds) or self.settings.budget
        self.precision = parsed("--precision", options.precision, parse_share)
        self.device = (options.device or "").strip().lower().partition(":")[0]
        self.patterns = self._patterns(options.bench or [], options.preset)

    def select(self, benchmarks: Sequence[Benchmark], whole_suite: bool = True) -> list[Case]:
        if not benchmarks:
            folder = shown(self.config.benchmark_dir)
            raise TorchpaceError(f"{folder}/ holds no benchmark. Add a function named time_*.")
        cases = select(benchmarks, self.patterns, self.settings.presets)
        if self.device:
            cases = with_value(cases, "device", self.device)
        if whole_suite and (self.settings.thresholds or self.settings.higher_is_better):
            self._require_matches([case for b in benchmarks for case in cases_of(b)])
        directions = by_pattern(self.settings.higher_is_better, cases)
        return [case.with_direction(directions.get(case)) for case in cases]

    def limit_cases(self, cases: list[Case], sides: Sequence[Side]) -> list[Case]:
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
        if len(cases) > MAX_DETAILED:
            raise TorchpaceError(
                f"{len(cases):,} cases are selected, and this command takes {MAX_DETAILED}. "
                f'Name one with -b, such as -b "{cases[0].name}".'
            )
        return cases

    def decision_rule(self, case: Case, comparisons: int) -> DecisionRule:
        threshold = by_pattern(self.settings.thresholds, [case]).get(case, self.threshold)
        return DecisionRule(threshold, max(1, comparisons), case.metric)

    def stopping_rules(
        self, cases: Sequence[Case], sides: Sequence[Side], steps: int = 1
    ) -> list[StoppingRule]:
        """The cases that can run share the report's error rate, over `steps` comparisons each."""
        for side in sides:
            side.survey(cases)
        runnable = sum(not all(side.why_not(case) for side in sides) for case in cases)
        warn_if_many(runnable, self.patterns, self.settings.presets)
        timeout = self.config.default_benchmark_timeout or Config.default_benchmark_timeout
        spare = SpareTime()
        rules = (self.decision_rule(case, runnable * steps) for case in cases)
        return [
            StoppingRule(
                rule,
                self.budget or usual_budget(rule.threshold, self.precision),
                timeout,
                precision=self.precision,
                spare=spare,
            )
            for rule in rules
        ]

    def _require_matches(self, everything: list[Case]) -> None:
        for key in ("thresholds", "higher_is_better"):
            for pattern in getattr(self.settings, key):
                if not matching(pattern, everything):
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
