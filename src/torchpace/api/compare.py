"""Comparing the cases of a suite on two sides."""

import logging
import math
import time
import uuid
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

from .._util.errors import BuildError
from .._util.limits import TimeUp, time_limit
from .._util.masking import masked
from .._util.text import parse_seconds, plural
from ..causes.recorded import recorded_between
from ..history.journal import Journal, source_digest
from ..measure.executor import Task
from ..measure.outcomes import UNMEASURED
from ..measure.servers import RestartPolicy
from ..measure.stopping import StoppingRule
from ..project.options import CommonOptions, CompareArgs, parsed
from ..project.project import Project
from ..protocol.cases import Case
from ..stats.comparison import Comparison, Report
from .cases import compare_case, explain_case
from .checks import excuse_moved_start_up, in_phases, takes_time
from .commands import merge_command_failures
from .progress import Progress, no_progress
from .sides import ComparisonSetup, open_sides, store_explanations
from .sweep import sweep

logger = logging.getLogger(__name__)


def compare(
    options: CommonOptions,
    args: CompareArgs,
    explain: bool = False,
    progress: Progress = no_progress,
    stacks: bool = False,
) -> Report:
    """After an interruption the same call goes on where it was, if its code is known to be too."""
    total = parsed("--total", options.total, parse_seconds)
    deadline = time.time() + (total or math.inf)
    done: dict[str, Comparison] = {}

    def has_number(case: Case) -> bool:
        return case.name in done and done[case.name].verdict not in ("failed", "skipped")

    def home_of(case: Case) -> str | None:
        """The machine that has the readings for a check."""
        return done[case.source.name].machine if has_number(case.source) else None

    with ExitStack() as stack:
        setup: ComparisonSetup | None = None
        swept: dict[Case, float] = {}
        of_sweep: list[Comparison] = []
        with suppress(TimeUp), time_limit(total):
            project = stack.enter_context(closing(Project(options, args)))
            opened = stack.enter_context(open_sides(project, args))
            single, swept = project.planner.split_off_sweep(opened.cases)
            opened = replace(opened, cases=single)
            rules = project.planner.stopping_rules(opened.cases, opened.sides)
            journal = _journal(project, opened, rules, explain)
            done.update(_resumed(journal, opened.cases))
            setup = opened
            stopping = _with_shares(setup, rules, done, deadline)
            explain = explain or bool(
                project.packages and recorded_between(*_torch_versions(setup))
            )
            work = (
                partial(explain_case, stacks=stacks, only_slower=True) if explain else compare_case
            )
            with progress({case for case in stopping if _takes_time(case, setup)}) as listener:
                for phase in in_phases(setup.cases, has_number):
                    tasks = [
                        Task(case, setup.sides, stopping[case], home_of(case))
                        for case in phase
                        if case in stopping and time.time() < deadline
                    ]
                    for task, result in project.executor.perform(work, tasks, listener.started):
                        compared = setup.annotate(result.value, result.machine)
                        done[task.case.name] = compared
                        if has_number(task.case):  # the others get another chance
                            journal.put(task.case.name, compared)
                        listener.judged(task.case, compared)
                        if time.time() >= deadline:
                            break
            of_sweep = sweep(project, setup.sides, swept, deadline) if swept else []
    if setup is None:
        raise BuildError(
            f"--total {options.total} ran out while the sides were being installed or imported. "
            "Raise it. What was installed is kept."
        )

    report = setup.empty_report()
    rule_of = dict(zip(setup.cases, rules, strict=True))
    for phase in in_phases(setup.cases, has_number):
        report.cases += [done.get(c.name) or _left_out(c, setup, rule_of[c]) for c in phase]
    left_out = (
        Comparison(name=case.name, verdict="failed", reason=UNMEASURED, threshold=threshold)
        for case, threshold in swept.items()
    )
    report.cases += of_sweep or left_out
    excuse_moved_start_up(report.cases)
    merge_command_failures(report)
    store_explanations(project, setup, report)
    journal.discard()
    return masked(report)


def _torch_versions(setup: ComparisonSetup) -> list[str | None]:
    return [side.target.packages.get("torch") for side in setup.sides]


def _journal(
    project: Project, setup: ComparisonSetup, rules: list[StoppingRule], explain: bool
) -> Journal[Comparison]:
    targets = [side.target for side in setup.sides]
    # A program also depends on files that no revision has.
    inputs = [(t.label, t.code or uuid.uuid4(), t.packages) for t in targets]
    inputs += [("", uuid.uuid4(), {})] * bool(project.programs)
    where = project.config, project.entries, project.options.scheduler is None
    suite = project.has_suite and source_digest(project.source.path)
    return Journal(project.config.cache_dir, Comparison, inputs, where, suite, rules, explain)


def _resumed(journal: Journal[Comparison], cases: Sequence[Case]) -> dict[str, Comparison]:
    done = {case.name: found for case in cases if (found := journal.get(case.name))}
    if done:
        count = plural(len(done), "case")
        logger.info(f"Resuming: {count} had been compared before the interruption")
    return done


def _takes_time(case: Case, setup: ComparisonSetup) -> bool:
    return setup.can_run(case) and takes_time(case)


def _with_shares(
    setup: ComparisonSetup, rules: list[StoppingRule], done: Collection[str], deadline: float
) -> dict[Case, StoppingRule]:
    """Each case that is left gets an equal share of the time that is left when it starts."""
    remaining = [pair for pair in zip(setup.cases, rules, strict=True) if pair[0].name not in done]
    shared, to_run = {}, sum(_takes_time(case, setup) for case, _ in remaining)
    for case, rule in remaining:
        shared[case] = replace(rule, deadline=deadline, share=1 / max(to_run, 1))
        to_run -= _takes_time(case, setup)
    return shared


def _left_out(case: Case, setup: ComparisonSetup, stopping: StoppingRule) -> Comparison:
    """Starts no process: the case is known to be skipped, or else is marked as not measured."""
    parts = Task(case, setup.sides, stopping).parts
    return compare_case(case, parts, replace(stopping, deadline=0), RestartPolicy())
