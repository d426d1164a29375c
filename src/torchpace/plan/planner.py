"""Which cases a command takes, and by which policy each of them is measured."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from .._util.errors import TorchpaceError, suggestion
from .._util.text import parse_seconds, parse_share
from ..config.settings import Settings
from ..engine.interfaces import SideSpec
from ..engine.policies import SequentialPolicy, usual_budget
from ..engine.runner import Runner
from ..machine.gpus import gpu_facts
from ..protocol.cases import Benchmark, Case, cases_of
from ..protocol.checks import GROUPS, Group
from ..stats.verdicts import DecisionRule
from .check_choice import all_checks, fits_device, threshold_of, usual_checks
from .request import CommonOptions, parsed_option
from .selection import BUILT_IN, by_pattern, matching, select, warn_if_many, with_value

logger = logging.getLogger(__name__)

MAX_DETAILED = 10
FIRST_CALL_PAIRS = 7
"""Compiling may use up a budget in one process, and fewer give no interval worth reading."""
FEWEST_SWEPT = 50
"""Fewer cases than this are measured one by one, even if they may be screened."""
SWEEP_THRESHOLD = 0.1


class Planner:
    def __init__(self, settings: Settings, options: CommonOptions, typed: bool = False) -> None:
        """`typed` cases are not the config's own, so its presets don't apply to them."""
        self.settings = settings.model_copy(update={"presets": {}}) if typed else settings
        self._options, self._is_typed = options, typed
        threshold = parsed_option("--threshold", options.threshold, parse_share)
        self.threshold = threshold or settings.threshold
        self._sweep_threshold = threshold or max(settings.threshold, SWEEP_THRESHOLD)
        self.budget = parsed_option("--budget", options.budget, parse_seconds) or settings.budget
        self.precision = parsed_option("--precision", options.precision, parse_share)
        self.patterns = self._patterns(options.bench or [], options.preset)
        self._added: set[Case] = set()
        """The checks that nobody has named."""

    @cached_property
    def has_gpu(self) -> bool:
        """A cluster may have one."""
        return self._options.scheduler is not None or bool(gpu_facts()["gpus"])

    @cached_property
    def _groups(self) -> set[Group]:
        """A pattern means just the cases that it matches."""
        is_whole = set(self.patterns) <= (BUILT_IN | self.settings.presets).keys()
        asked = self._options.checks
        wanted = is_whole and not self._is_typed if asked is None else asked
        turned_on = {group for group in GROUPS if self.settings.checks.get(group, True)}
        # `--checks` overrides a setting that turns all of them off.
        return (turned_on or set(GROUPS if asked else ())) if wanted else set()

    def select(self, benchmarks: Sequence[Benchmark], whole_suite: bool = True) -> list[Case]:
        has_gpu = self.has_gpu if whole_suite and self.patterns else None
        cases = select(benchmarks, self.patterns, self.settings.presets, has_gpu)
        if device := (self._options.device or "").strip().lower().partition(":")[0]:
            anywhere = [case for case in cases if case.check and case.check.of_suite]
            if device == "cpu":  # where a plain benchmark runs
                anywhere += [c for c in cases if "device" not in c.values and c not in anywhere]
            others = [case for case in cases if case not in anywhere]
            cases = (with_value(others, "device", device) if others else []) + anywhere
            if not (cases := [case for case in cases if fits_device(case, device != "cpu")]):
                raise TorchpaceError(f"No selected check is made on {device}. Leave out --device.")
        if whole_suite and not self._is_typed:
            self._require_matches(benchmarks)
        directions = by_pattern(self.settings.higher_is_better, cases)
        return [case.with_direction(directions.get(case)) for case in cases]

    def limit_cases(
        self,
        cases: list[Case],
        runner: Runner,
        sides: Sequence[SideSpec],
        most: float = MAX_DETAILED,
        can_run: Callable[[Iterable[bool]], bool] = all,
    ) -> list[Case]:
        """For commands that take minutes a case. Of many, those in the default preset count."""
        if len(cases) > MAX_DETAILED and self.patterns:
            usual = set(select(runner.discover(sides[-1]), [], self.settings.presets))
            if narrowed := [case for case in cases if case in usual]:
                logger.info(f"{len(cases):,} cases match; taking those in the preset 'default'")
                cases = narrowed
        runner.survey(sides, cases)
        runnable = [c for c in cases if can_run(not runner.why_not(side, c) for side in sides)]
        cases = runnable or cases[:MAX_DETAILED]
        if len(cases) > most:
            raise TorchpaceError(
                f"{len(cases):,} cases are selected, and this command takes {MAX_DETAILED}. "
                f'Name one with -b, such as -b "{cases[0].name}".'
            )
        return cases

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

    def with_checks(
        self, cases: Sequence[Case], code_differs: bool = True, torch_differs: bool = False
    ) -> list[Case]:
        """All checks come after the other cases, whose processes answer some of them."""
        needless = {"import_suite": not code_differs, "import_torch": not torch_differs}
        needless["threads"] = self.settings.threads > 1
        named = set(cases)
        added = [
            case
            for case in (usual_checks(cases, self.has_gpu, fallbacks=True) if self._groups else ())
            if case.check and case.check.group in self._groups and case not in named
            if not needless.get(case.check.name)
        ]
        self._added.update(added)
        return [*sorted(cases, key=lambda case: bool(case.check)), *added]

    def not_covered(self, cases: Sequence[Case]) -> list[str]:
        """The checks that are not made, and why."""
        if not (timed := [case for case in cases if case.has_checks]):
            return []
        is_left_out = not self._groups and self._options.checks is None
        if is_left_out and any(self.settings.checks.get(group, True) for group in GROUPS):
            if self._is_typed:
                return ["growth, resident memory and start-up: for tests, they take --checks"]
            return [f"{', '.join(GROUPS.values())}: with -b, they take --checks"]
        off = [title for group, title in GROUPS.items() if group not in self._groups]
        found = [f"{', '.join(off)}: turned off"] if off else []
        if self._groups and any(not case.self_contained for case in timed):
            found.append("building, first calls and threads, which need a ModelBenchmark")
        if self._groups and any(case.self_contained and "ranks" in case.values for case in timed):
            found.append("the processes of DDP and FSDP")
        if self._groups and not self.has_gpu:
            found.append("a GPU, as this machine has none")
        return found

    def decision_rule(self, case: Case, comparisons: int) -> DecisionRule:
        matched = by_pattern(self.settings.thresholds, [case, case.parent])
        threshold = threshold_of(case, matched, self.threshold)
        return DecisionRule(threshold, max(1, comparisons), case.metric)

    def policies(
        self, cases: Sequence[Case], runner: Runner, sides: Sequence[SideSpec], steps: int = 1
    ) -> dict[Case, SequentialPolicy]:
        """The cases that can run share the report's error rate, over `steps` comparisons each."""
        runner.survey(sides, cases)
        usual = (case for case in cases if not case.superseded_by)
        runnable = {c for c in usual if not all(runner.why_not(side, c) for side in sides)}
        warn_if_many(len(runnable - self._added), self.patterns, self.settings.presets)
        return {case: self.policy(case, len(runnable) * steps) for case in cases}

    def policy(self, case: Case, comparisons: int = 1) -> SequentialPolicy:
        rule, is_added = self.decision_rule(case, comparisons), case in self._added
        precision = None if is_added else self.precision
        budget = self.budget or case.budgets * usual_budget(rule.threshold, precision)
        is_minor = is_added and case.check and not case.check.of_suite
        if is_minor or case.role not in (None, "main"):
            budget /= 2
        policy = SequentialPolicy(rule, budget, precision)
        is_first_call = case.method == "track_first_call"
        return replace(policy, least_pairs=FIRST_CALL_PAIRS) if is_first_call else policy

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
