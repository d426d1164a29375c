"""`compare` and `explain`: two sides, and for `explain` a profile of each case."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asv.results import get_filename

from .._util.errors import BuildError
from .._util.masking import masked
from .._util.text import shown
from ..causes.recorded import recorded_between
from ..engine.interfaces import SideSpec
from ..engine.runner import Progress, Result, no_progress
from ..history.asv_files import this_machine
from ..history.side_files import read_notes, save_repeats
from ..machine.hardware import Machine
from ..plan.project import Project
from ..plan.request import CommonOptions, SideArgs
from ..plan.selection import with_value
from ..plan.side_specs import sides_of
from ..protocol.cases import Case
from ..stats.comparison import Comparison, Report
from ..vcs.release_history import upstream_link
from .explain import add_causes, reproduction_of, write_traces
from .sweep import sweep
from .two_sides import add_gaps, compare_changes, report_of, set_gates, torch_differs

logger = logging.getLogger(__name__)


@dataclass
class ExplainResult:
    report: Report
    machine: Machine
    versions: list[dict[str, str | None]]
    """For each side, what an upstream bug should say of it."""
    upstream: str | None
    traces: list[Path]
    is_late: bool
    """Whether the time of `--total` ran out."""


def compare(
    options: CommonOptions,
    args: SideArgs,
    explain: bool = False,
    progress: Progress = no_progress,
    stacks: bool = False,
) -> Report:
    """`explain` profiles the slower cases. `stacks` samples even where operators explain all."""
    with Project(options, args, progress) as project:
        runner, sides = project.runner, sides_of(project, args)
        cases, swept = project.planner.split_off_sweep(_selected(project, sides))
        results = _measure(project, sides, cases)
        versions = (runner.install(side).packages.get("torch") for side in sides)
        if explain or (project.packages and recorded_between(*versions)):
            add_causes(runner, [one for one in results if one.compared.verdict == "slower"], stacks)
        of_sweep = sweep(runner, sides, swept, project.sampling)
        return masked(_report(project, sides, results, of_sweep))


def explain(
    options: CommonOptions,
    args: SideArgs,
    traces: Path | None = None,
    reproduce: bool = False,
    stacks: bool = False,
    progress: Progress = no_progress,
) -> ExplainResult:
    """`traces` is a folder for Chrome traces. It measures each case, whatever has changed."""
    with Project(replace(options, force=True), args, progress) as project:
        runner, sides = project.runner, sides_of(project, args)
        cases = project.planner.limit_cases(_selected(project, sides), runner, sides)
        results = _measure(project, sides, cases)
        add_causes(runner, results, stacks)
        written = write_traces(runner, results, traces) if traces else []
        for result in results if reproduce else ():
            result.compared.reproduction = reproduction_of(runner, result, project.config)
        report, targets = _report(project, sides, results), list(map(runner.install, sides))
        versions = [
            {"torch": t.packages.get("torch"), "commit": t.commit and t.commit[:12]}
            for t in targets
        ]
        python = targets[1].packages.get("python", project.entry.python)
        name = next((result.machine for result in results if result.machine), None)
        machine = runner.executor.machines()[name] if name else this_machine()
        old, new = report.before.commit, report.after.commit
        link = upstream_link(project.config, project.repo, old, new) if old and new else None
    described = {**machine, "python": f"Python {python}"}
    return masked(
        ExplainResult(report, described, versions, link, written, runner.deadline.has_passed)
    )


def _selected(project: Project, sides: Sequence[SideSpec]) -> list[Case]:
    """They go by their names on side B."""
    if project.change:
        project.change.refuse_unread_lock()
    project.runner.start(sides)
    try:
        cases = project.select(project.runner.discover(sides[1]))
    except BuildError as error:
        raise BuildError(f"{error}{project.why_unbuilt(str(error))}") from None
    for mode in project.args.modes:
        cases = with_value(cases, "mode", mode)
    return cases


def _measure(project: Project, sides: Sequence[SideSpec], cases: Sequence[Case]) -> list[Result]:
    runner, revisions = project.runner, project.revisions
    differs = bool(revisions[0] != revisions[-1] or project.packages or project.args.pythons)
    targets = list(map(runner.install, sides))
    cases = project.planner.with_checks(cases, differs, torch_differs(targets))
    return compare_changes(project, cases, sides, is_gate=True)


def _report(
    project: Project,
    sides: Sequence[SideSpec],
    results: Sequence[Result],
    of_sweep: Sequence[Comparison] = (),
) -> Report:
    report = report_of(project.runner, sides, [*(one.compared for one in results), *of_sweep])
    report.not_covered = project.planner.not_covered([result.case for result in results])
    set_gates(project, report, (result.case for result in results))
    reasons = (f"{case.reason} {case.printed}" for case in report.cases if case.verdict == "failed")
    report.notes += filter(None, [project.why_unbuilt(" ".join(reasons)).strip()])
    add_gaps(project, report, sides, results)
    # Only what compares two commits as they are has a place in a history.
    as_committed = all(one and not one.repo.state for one in project.revisions)
    if as_committed and not (project.args.overrides_the_code or project.added or project.typed):
        _add_to_history(project, report, results)
    return report


def _add_to_history(project: Project, report: Report, results: Sequence[Result]) -> None:
    """A measurement of two stored revisions counts, if their CPU has made it."""
    environment, ends = project.entry.name, (report.before, report.after)
    for machine in dict.fromkeys(one.machine for one in results if one.machine):
        own = [one for one in results if one.machine == machine and one.compared.pairs]
        folder = project.config.results_dir
        paths = [folder / get_filename(machine, end.commit, environment) for end in ends]
        counts = bool(own) and all(path.exists() for path in paths)
        if counts and (stored := read_notes(paths[1]).environment.get("cpu_model")):
            counts = stored == own[0].environments[1].get("cpu_model")
        try:
            compared = [(one.case, one.compared) for one in own]
            save_repeats(folder / machine, environment, ends, compared, counts)
        except OSError as error:
            logger.warning(f"This is not added to {shown(folder)}/: {error.strerror}.")
