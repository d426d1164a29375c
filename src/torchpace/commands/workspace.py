"""What the commands that run a suite have in common: the config, its history and its cases."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._util.errors import TorchpaceError, suggestion
from .._util.quantities import parse_seconds, parse_share
from ..analysis.verdicts import DecisionRule
from ..cluster.executor import DaskExecutor
from ..config.load import load_config
from ..config.settings import settings_of
from ..envs.revisions import MatrixEntry
from ..measure.executor import LocalExecutor, Source
from ..measure.sampling import StoppingRule, usual_budget
from ..measure.sides import Side
from ..plugin.environment import matrix_entries
from ..plugin.repo import open_repository
from ..project.selection import (
    BUILT_IN,
    MANY_CASES_ADVICE,
    by_pattern,
    matching,
    select,
    with_value,
)
from ..protocol.cases import Benchmark, Case, cases_of
from ..vcs.git import GitRepo

logger = logging.getLogger(__name__)

ASV_TIMEOUT = 60.0
MANY_RUNNABLE = 200
MAX_DETAILED = 10


@dataclass(frozen=True)
class Choices:
    """The options that several commands share, as they were typed."""

    config: Path
    bench: Sequence[str] | None = None
    preset: str | None = None
    environment: str | None = None
    threshold: str | None = None
    budget: str | None = None
    device: str | None = None
    scheduler: str | None = None


class Workspace:
    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        threshold = _parsed("--threshold", choices.threshold, parse_share)
        budget = _parsed("--budget", choices.budget, parse_seconds)
        self.conf = load_config(choices.config)
        self.device, _, gpu = (choices.device or "").strip().lower().partition(":")
        if gpu:
            if self.device != "cuda" or not gpu.isdecimal():
                raise TorchpaceError(
                    f"--device: write cpu, cuda or cuda:1, not {choices.device!r}."
                )
            self.conf.torchpace = {**getattr(self.conf, "torchpace", {}), "gpu": int(gpu)}
        self.settings = settings_of(self.conf)
        self._thresholds: dict[Case, float] = {}
        self.has_working_tree = (Path(self.conf.repo) / ".git").exists()
        self.threshold = threshold or self.settings.threshold
        self.budget = budget or self.settings.budget
        self.patterns = self._patterns(choices.bench or [], choices.preset)
        self.repository = open_repository(self.conf)
        self.repository.pull()
        self.history = self.repository.history
        self.results_dir = Path(self.conf.results_dir)
        self.suite = Path(self.conf.benchmark_dir).absolute()
        if not (self.suite / "__init__.py").is_file():
            raise TorchpaceError(
                f"There is no {self.conf.benchmark_dir}/__init__.py. "
                'Add it, or correct "benchmark_dir".'
            )
        if (images := self.settings.images) and not (
            choices.scheduler or images.expanduser().is_dir()
        ):
            raise TorchpaceError(f"asv.conf.json: torchpace.images: {images} is no folder.")
        self.crew = LocalExecutor(self.conf, self.suite)
        if choices.scheduler is not None:
            self.crew = DaskExecutor(self.conf, self.suite, choices.scheduler)

    def close(self) -> None:
        self.crew.close()

    def branches(self) -> list[str]:
        fallback = next((name for name in ("master", "main") if self.history.find(name)), "HEAD")
        return [name or fallback for name in self.conf.branches]

    def heads(self) -> list[str]:
        return list(dict.fromkeys(map(self.history.resolve, self.branches())))

    def entries(self) -> list[MatrixEntry]:
        entries, name = matrix_entries(self.conf), self.choices.environment
        if name is None:
            return entries
        if chosen := [entry for entry in entries if entry.name == name]:
            return chosen
        remedy = suggestion(name, [entry.name for entry in entries])
        raise TorchpaceError(f"There is no environment {name!r}. {remedy}")

    def entry(self) -> MatrixEntry:
        first, *others = self.entries()
        if others:
            names = ", ".join(entry.name for entry in others)
            logger.info(f"Using the environment {first.name}; -E chooses among the others: {names}")
        return first

    def label(self, typed: str, commit: str) -> str:
        """A revision goes by the name that the user gave it, unless that is its hash."""
        return self.history.label(commit) if re.fullmatch(r"[0-9a-f]{7,}", typed) else typed

    def side(
        self,
        entry: MatrixEntry,
        commit: str,
        label: str | None = None,
        history: GitRepo | None = None,
        torch: str | None = None,
    ) -> Side:
        history = history or self.history
        return self.crew.side(Source(entry, history, commit, label or history.label(commit), torch))

    def select(self, benchmarks: Sequence[Benchmark], whole_suite: bool = True) -> list[Case]:
        if not benchmarks:
            raise TorchpaceError(
                f"{self.conf.benchmark_dir}/ holds no benchmark. Add a function named time_*."
            )
        cases = select(benchmarks, self.patterns, self.settings.presets)
        if self.device:
            cases = with_value(cases, "device", self.device)
        if whole_suite and self.settings.thresholds:
            self._match_thresholds([case for b in benchmarks for case in cases_of(b)])
        return cases

    def few(self, cases: list[Case], sides: Sequence[Side]) -> list[Case]:
        """For commands that take minutes a case. Of many, those in the default preset count."""

        def runnable(among: list[Case]) -> list[Case]:
            for side in sides:
                side.survey(among)
            return [case for case in among if not any(side.why_not(case) for side in sides)]

        if len(cases) > MAX_DETAILED and self.patterns:
            benchmarks = sides[-1].discover()
            usual = set(select(benchmarks, [], self.settings.presets))
            if narrowed := [case for case in cases if case in usual]:
                logger.info(f"{len(cases):,} cases match; taking those in the preset 'default'")
                cases = narrowed
        cases = runnable(cases) or cases[:MAX_DETAILED]
        if len(cases) > MAX_DETAILED:
            raise TorchpaceError(
                f"{len(cases):,} cases are selected, and this command takes {MAX_DETAILED}. "
                f'Name one with -b, such as -b "{cases[0].name}".'
            )
        return cases

    def _match_thresholds(self, everything: list[Case]) -> None:
        for pattern in self.settings.thresholds:
            if not matching(pattern, everything):
                raise TorchpaceError(
                    f'asv.conf.json: under "thresholds", {pattern!r} matches no case. '
                    "`torchpace list -b .` shows every case."
                )
        self._thresholds.update(by_pattern(self.settings.thresholds, everything))

    def rules(self, case: Case, comparisons: int) -> DecisionRule:
        return DecisionRule(
            self._thresholds.get(case, self.threshold), max(1, comparisons), case.metric
        )

    def plans(
        self, cases: Sequence[Case], sides: Sequence[Side], steps: int = 1
    ) -> list[StoppingRule]:
        """The cases that can run share the report's error rate, over `steps` comparisons each."""
        for side in sides:
            side.survey(cases)
        runnable = sum(not all(side.why_not(case) for side in sides) for case in cases)
        if runnable > MANY_RUNNABLE and set(self.patterns) - self.settings.presets.keys():
            logger.warning(f"{runnable:,} cases are selected. {MANY_CASES_ADVICE}")
        timeout = self.conf.default_benchmark_timeout or ASV_TIMEOUT
        rules = (self.rules(case, runnable * steps) for case in cases)
        return [
            StoppingRule(own, self.budget or usual_budget(own.threshold), timeout) for own in rules
        ]

    def _patterns(self, bench: Sequence[str], preset: str | None) -> list[str]:
        """`--preset` narrows what `-b` finds."""
        if preset is None:
            return list(bench)
        presets = BUILT_IN | self.settings.presets
        if preset not in presets:
            remedy = suggestion(preset, presets)
            raise TorchpaceError(f"asv.conf.json has no preset {preset!r}. {remedy}")
        return [f"{preset}:{pattern}" for pattern in bench] or [preset]


def _parsed(option: str, text: str | None, parse: Callable[[str], float]) -> float | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise TorchpaceError(f"{option}: {error}.") from None
