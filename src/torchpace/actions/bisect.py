"""Finding the revisions, releases or packages with which cases changed."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from packaging.version import Version

from .._util.errors import TorchpaceError
from .._util.masking import masked
from .._util.text import plural
from ..engine.interfaces import Context, Job, SideSpec
from ..engine.runner import Progress, no_progress
from ..envs.overrides import LATEST, Package
from ..envs.requirements import python_version
from ..plan.project import Project
from ..plan.request import CommonOptions, SideArgs
from ..plan.side_specs import label_of, sides_of
from ..processes.side import Side
from ..protocol.cases import Case
from ..stats.bisection import BisectReport, BisectStep, Culprit, accounts_for
from ..stats.comparison import CHANGED, Revision
from ..vcs.git import line_between
from ..vcs.release_history import upstream_link
from .bisect_packages import PackageBisection, release_culprit, releases_between
from .search import Search
from .two_sides import is_lesser, report_of
from .unmeasured import unmeasured

logger = logging.getLogger(__name__)

UNFINISHED = "The time of --total ran out before the search ended. The same command goes on."


def bisect(
    options: CommonOptions, args: SideArgs, progress: Progress = no_progress
) -> BisectReport:
    option = "--pythons" if args.pythons else args.package_option
    if option and len(args.revisions) > 1:
        raise TorchpaceError(f"Two revisions and {option} both say what differs. Give one.")
    if not option and len(args.revisions) < 2:
        raise TorchpaceError(
            "Name what to search between: GOOD BAD, --package NAME OLD NEW, or --pythons OLD NEW."
        )
    with Project(options, args, progress) as project:
        how = _over_environments if args.pythons else _over_releases if option else _over_commits
        return masked(how(Search(project)))


def _over_commits(search: Search) -> BisectReport:
    project, repo = search.project, search.project.repo
    commits = line_between(repo, *project.args.revisions)
    line = search.line_of_commits(commits)
    # Environments are mixed on this machine, and only those that were built differ.
    may_mix = not (
        project.config.release_list or project.entry.interpreter or project.options.scheduler
    )

    def culprit(case: Case, step: BisectStep) -> Culprit:
        good, bad = commits[step.good], commits[step.bad]
        label = repo.label(bad)
        found = Culprit(
            **step.judgement.fields(),
            case=case.name,
            commit=bad,
            tag=None if bad.startswith(label) else label,
            subject=repo.subject(bad),
            good=Revision(label=repo.label(good), commit=good),
            suspects=list(commits[step.good + 1 : step.bad + 1]),
            upstream=upstream_link(project.config, repo, good, bad),
        )
        if step.bad - step.good > 1 or not may_mix or search.runner.deadline.has_passed:
            return found
        sides = line[step.good](), line[step.bad]()
        with closing(PackageBisection(search, *sides, project.revision(good))) as own:
            if own.differs_in_dependencies and (blamed := own.culprits(case, step.judgement)):
                found.packages = [one for one in blamed if one.package or one.suspects]
                found.package = next((one.package for one in found.packages), None)
                if not accounts_for(found.packages, found):
                    found.not_a_package = "the project's own code"
        return found

    results = search.compare_ends(ends := [line[0](), line[-1]()])
    notes = unmeasured(project, project.change, results) if project.change else []
    culprits = []
    for case in _changed(search):
        culprits += [culprit(case, step) for step in search.steps_of_commits(case, line)]
    return _report(search, ends, culprits, notes)


def _over_releases(search: Search) -> BisectReport:
    project, runner = search.project, search.runner
    first = project.packages[0]
    if not all(one.is_release or one.version == LATEST for one in project.packages):
        option = project.args.package_option
        raise TorchpaceError(f"{option}: bisect searches releases. Name two, or `latest`.")

    def side(package: Package) -> SideSpec:
        return project.side(project.entry, project.revisions[0], label_of(package), package)

    ends = list(map(side, project.packages))
    old, new = (runner.install(end).packages[first.key] for end in ends)
    if Version(old) >= Version(new):
        raise TorchpaceError(
            f"{first.name} {old} is not older than {new}. Name the older one first."
        )
    python = runner.ask(_python_version, Job(ends[:1]))
    between = releases_between(project.config, python, first.name, old, new)
    packages = [first, *(Package(first.name, version) for version in between), project.packages[1]]

    def culprits(case: Case) -> list[Culprit]:
        logger.info(f"Bisecting {case.name} over {plural(len(packages) - 1, 'release')}")
        line = [partial(side, package) for package in packages]
        steps = search.steps(case, line, search.ends[case].compared)
        return [release_culprit(case, first.name, [old, *between, new], step) for step in steps]

    return _for_each_change(search, ends, culprits)


def _over_environments(search: Search) -> BisectReport:
    project = search.project
    old, new = sides_of(project, project.args)
    with closing(PackageBisection(search, old, new, project.revisions[0])) as own:
        return _for_each_change(
            search, [old, new], lambda case: own.culprits(case, search.ends[case].compared, new)
        )


def _for_each_change(
    search: Search, ends: Sequence[SideSpec], culprits: Callable[[Case], list[Culprit]]
) -> BisectReport:
    """Of the many cases that differ between two environments, those that matter most."""
    search.compare_ends(ends)

    def rank(case: Case) -> tuple[bool, bool]:
        return search.ends[case].compared.verdict != "slower", is_lesser(case, search.project)

    changed = _changed(search)
    chosen = [case for case in changed if rank(case) == min(map(rank, changed))]
    others = [case.name for case in changed if case not in chosen]
    notes = [f"No culprit was sought for {', '.join(others)}. -b asks for one."] if others else []
    return _report(search, ends, [one for case in chosen for one in culprits(case)], notes)


def _changed(search: Search) -> list[Case]:
    """Without those that only follow another."""
    verdicts = {case.name: result.compared.verdict for case, result in search.ends.items()}
    changed = (case for case in search.ends if verdicts[case.name] in CHANGED)
    return [case for case in changed if verdicts[case.name] not in map(verdicts.get, case.follows)]


def _report(
    search: Search, ends: Sequence[SideSpec], culprits: list[Culprit], notes: list[str]
) -> BisectReport:
    is_late = search.runner.deadline.has_passed
    cases = (result.compared for result in search.ends.values())
    report = report_of(search.runner, ends, cases, [*notes, UNFINISHED] if is_late else notes)
    different = {case.name for case in report.cases if case.verdict == "different"}
    for culprit in (one for one in culprits if one.verdict == "faster" and one.case in different):
        culprit.verdict = "different"
    return BisectReport(
        before=report.before,
        after=report.after,
        cases=report.cases,
        notes=report.notes,
        culprits=culprits,
        broken=search.broken,
        comparisons=search.count,
        finished=not is_late,
    )


def _python_version(job: Job, sides: Sequence[Side[Any]], context: Context) -> str:
    return python_version(str(sides[0].target.python))
