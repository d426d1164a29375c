"""Measuring cases on two sides, and the report of that. `compare`, `explain` and `bisect` do."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from .._util.errors import TorchpaceError
from .._util.limits import OutOfTime
from .._util.text import first_of
from ..engine.interfaces import Job, SamplingOptions, SideSpec
from ..engine.loop import Interrupted, before_any_pair
from ..engine.policies import Policy
from ..engine.runner import Result, Runner
from ..plan.check_choice import applies, is_deferred
from ..plan.project import Project
from ..plan.selection import only_explains
from ..processes.target import Target
from ..protocol.cases import Case
from ..protocol.commands import ENDED_EARLY, NOT_APPLICABLE
from ..stats.comparison import CHANGED, Comparison, Report, Revision
from ..stats.outputs import Difference
from .not_run import not_run
from .unmeasured import unmeasured

TO_FIRST_RESULT = ("import_suite", "import", "build", "first_call")
ONLY_EXPLAINS = (
    "a count of operators doesn't set the exit code, unless it has a threshold of its own"
)
GONE = "No longer measured, as {} lacks them: {}. If that is meant, leave them out with -b or -k."
MOVED = 0.2
"""Of a check's change. If less than this is left in their sum, the time has only moved."""
ONLY_MOVED = "it doesn't set the exit code, as the time has only moved here from another check"


class Unfinished(KeyboardInterrupt):
    def __init__(self, report: Report) -> None:
        """Of what was known at Ctrl-C."""
        self.report = report


def unchanged_results(
    project: Project, cases: Sequence[Case], sides: Sequence[SideSpec]
) -> dict[Case, Result]:
    """For those of the cases that the change between the two sides can't affect."""
    if not project.selects:
        return {}
    runner, impact, found = project.runner, project.impact(), {}
    runner.survey(sides, cases)
    with suppress(OutOfTime):
        for case in cases:
            can_run = not any(runner.why_not(side, case) for side in sides)
            if can_run and impact.is_unchanged(case, *sides):
                job = Job(sides, policies={case: project.planner.policy(case)})
                found[case] = Result(job, case, before_any_pair(job)[case], unchanged=True)
    return found


def compare_changes(
    project: Project, cases: Sequence[Case], sides: Sequence[SideSpec], is_gate: bool
) -> list[Result]:
    """Only the cases that are measured share the error rate."""
    unchanged = unchanged_results(project, cases, sides)
    planned = project.planner.policies(
        [c for c in cases if c not in unchanged], project.runner, sides
    )
    policies = {c: replace(one, gates=is_gate and gates(c, project)) for c, one in planned.items()}
    results = compare_cases(project.runner, policies, sides, project.sampling, unchanged)
    places = {case: at for at, case in enumerate(cases)}
    return sorted(results, key=lambda result: places[result.case])


def compare_cases(
    runner: Runner,
    policies: Mapping[Case, Policy],
    sides: Sequence[SideSpec],
    options: SamplingOptions,
    known: Mapping[Case, Result] | None = None,
) -> list[Result]:
    """In their order, without the checks that turn out not to apply."""
    results, cases = dict(known or {}), [*policies, *(known or ())]
    selected = {case for case in cases if not case.check}

    def counts(case: Case) -> bool:
        return applies(case, selected, lambda c: c in results and results[c].measured.is_whole)

    def jobs(cases: Iterable[Case]) -> list[Job]:
        own = {case: policies[case] for case in cases}
        return runner.jobs(own, sides, replace(options, rechecks=True))

    first, later = jobs(c for c in policies if not is_deferred(c)), [*filter(is_deferred, policies)]
    try:
        with runner.reporting([*first, *jobs(later)]) as listener:
            for is_later in (False, True):
                for result in runner.measure(jobs(filter(counts, later)) if is_later else first):
                    results[result.case] = result
                    listener.judged(result.case, result.compared)
    except Interrupted as stop:
        results |= {case: Result(stop.job, case, one) for case, one in stop.found.items()}
        so_far = (results[case].compared for case in cases if case in results and counts(case))
        before, after = (Revision(label=side.label) for side in sides)
        merge_command_failures(report := Report(before=before, after=after, cases=list(so_far)))
        raise Unfinished(report) from None
    return [results[case] for case in cases if case in results and counts(case)]


def report_of(
    runner: Runner,
    sides: Sequence[SideSpec],
    cases: Iterable[Comparison],
    notes: Sequence[str] = (),
) -> Report:
    """Each side has those of its packages that the other lacks or has in another version."""
    targets = list(map(runner.install, sides))
    before, after = (
        Revision(
            label=side.label,
            commit=own.commit,
            packages=dict(sorted(own.packages.items() - other.packages.items())),
            versions=own.versions,
        )
        for side, own, other in zip(sides, targets, targets[::-1], strict=True)
    )
    report = Report(before=before, after=after, cases=list(cases), notes=list(notes))
    merge_command_failures(report)
    return report


def set_gates(project: Project, report: Report, cases: Iterable[Case]) -> None:
    """Say of each of these whether its verdict sets the exit code."""
    by_name = {case.name: case for case in cases}
    for compared in (one for one in report.cases if one.name in by_name):
        compared.gates = gates(case := by_name[compared.name], project)
        if compared.verdict == "slower" and only_explains(case, project.config.settings):
            compared.reason = ONLY_EXPLAINS
    ungate_shifted_start_up(report.cases)
    _share_differences(report, by_name)


def _share_differences(report: Report, cases: Mapping[str, Case]) -> None:
    """Less memory, or a sooner start, is no gain either if the model computes something else."""

    def model_of(case: Case) -> object:
        return (
            (case.function.rpartition(".")[0], case.params) if case.self_contained else case.parent
        )

    own = [(model_of(cases[one.name]), one) for one in report.cases if one.name in cases]
    differing = {model: one for model, one in own if one.difference}
    for model, one in own:
        if one.verdict == "faster" and one.output_differs is None and model in differing:
            one.set_difference(Difference(True, differing[model].difference))


def gates(case: Case, project: Project) -> bool:
    return not (is_lesser(case, project) or only_explains(case, project.config.settings))


def add_gaps(
    project: Project, report: Report, sides: Sequence[SideSpec], results: Sequence[Result]
) -> None:
    """What of the change no case has measured."""
    if not project.change:
        return
    report.unmeasured = _no_longer_listed(project, sides)
    report.unmeasured += unmeasured(project, project.change, results)
    if project.selects and not any(case.screening for case in report.cases):
        cases = [one.case for one in results if one.compared.verdict != "skipped"]
        with suppress(OutOfTime):
            report.not_run = not_run(project.impact(), cases, sides)


def _no_longer_listed(project: Project, sides: Sequence[SideSpec]) -> list[str]:
    """B's code decides which cases there are, as when a module of tests skips itself."""
    with suppress(TorchpaceError):  # A's cases say more
        old, new = (project.select(project.runner.discover(side)) for side in sides)
        if gone := sorted(case.name for case in set(old) - set(new) if not case.check):
            return [GONE.format(sides[1].label, first_of(gone, 5))]
    return []


def torch_differs(targets: Sequence[Target]) -> bool:
    return len({target.packages.get("torch") for target in targets} - {None}) > 1


def is_lesser(case: Case, project: Project) -> bool:
    """Start-up is expected to differ between environments or modes, as is a compiler's memory."""
    is_peak = case.check is not None and case.check.name == "resident_peak"
    is_expected = case.is_start_up or (is_peak and bool(project.args.modes))
    return (
        is_expected and project.args.overrides_the_code and not project.config.settings.gate_startup
    )


def merge_command_failures(report: Report) -> None:
    """A command fails once, and one without steps has no metrics of them."""
    kept: dict[object, Comparison] = {}
    for case in report.cases:
        is_failure = case.commands and case.verdict == "failed"
        if case.reason != NOT_APPLICABLE:
            kept[(case.commands, case.reason) if is_failure else case.name] = case
    report.cases = list(kept.values()) or report.cases
    if any(case.reason == ENDED_EARLY for case in report.cases):
        report.notes.append(
            "The runs were ended early, so what they do later is not compared, nor how many steps "
            "they would make. A larger --budget lets a longer one finish."
        )
    for before, after in dict.fromkeys(case.steps for case in report.cases if case.steps):
        if before != after:
            report.notes.append(
                f"The sides did different numbers of steps: {before:,} with "
                f"{report.before.label}, and {after:,} with {report.after.label}."
            )


def ungate_shifted_start_up(cases: Sequence[Comparison]) -> None:
    """A lazy import moves time from one check to a later one, and delays no first result."""
    changed = [case for case in cases if case.check in TO_FIRST_RESULT and case.verdict in CHANGED]
    of_suite = sum(_change(case) for case in changed if case.check == "import_suite")
    by_model = {_model_of(case): 0.0 for case in cases if case.check in TO_FIRST_RESULT[1:]}
    for case in (case for case in changed if case.check != "import_suite"):
        by_model[_model_of(case)] += _change(case)
    for case in (case for case in changed if case.verdict == "slower" and case.gates):
        own = by_model.get(_model_of(case), max(by_model.values(), default=0.0))
        if of_suite + own < MOVED * _change(case):
            case.gates, case.reason = False, ONLY_MOVED


def _change(case: Comparison) -> float:
    return (case.after or 0.0) - (case.before or 0.0)


def _model_of(case: Comparison) -> tuple[str, str]:
    benchmark, _, params = case.name.partition("(")
    return benchmark.rpartition(".")[0], params
