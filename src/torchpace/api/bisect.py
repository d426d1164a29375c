"""Finding the revisions, releases or packages with which cases changed."""

import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from packaging.version import Version

from .._util.errors import TorchpaceError
from .._util.masking import masked
from .._util.text import plural
from ..envs.overrides import LATEST, Package
from ..measure.sides import Side
from ..measure.target import TargetSpec
from ..project.environments import unmeasured_change
from ..project.options import CommonOptions, CompareArgs
from ..project.packages import label_of, option_of
from ..project.project import Project
from ..protocol.cases import Case
from ..stats.bisection import BisectReport, BisectStep, Culprit, accounts_for
from ..stats.comparison import CHANGED, Judgement, Report, Revision
from ..vcs.git import NamedCommit, line_between
from ..vcs.release_history import upstream_link
from .bisect_packages import PackageBisection, release_culprit, releases_between
from .commands import follows_another, merge_command_failures, sharing_note
from .searching import Candidate, Search
from .sides import revisions_of, start_up_checks

logger = logging.getLogger(__name__)


def bisect(options: CommonOptions, args: CompareArgs) -> BisectReport:
    """After an interruption the same call goes on where it was, if it names two revisions."""
    of_packages = bool(args.pythons or args.package or args.torch)
    if of_packages and args.b:
        option = "--pythons" if args.pythons else option_of(args)
        raise TorchpaceError(f"Two revisions and {option} both say what differs. Give one.")
    if not (of_packages or args.b):
        raise TorchpaceError(
            "Name what to search between: GOOD BAD, --package NAME OLD NEW, or --pythons OLD NEW."
        )
    project = Project(options, args)
    if args.a and args.b:
        commits = line_between(project.repo, args.a, args.b)
        with closing(Search(project, commits)) as search:
            report = _over_commits(search, commits)
    else:
        with closing(Search(project, uuid.uuid4())) as search:
            revision = revisions_of(project, project.entries[0], args)[0]
            how = _over_environments if args.pythons else _over_releases
            report = how(search, args, revision)
    search.journal.discard()
    return masked(report)


def line_of_commits(project: Project, commits: Sequence[str]) -> list[Candidate]:
    entry = project.entries[0]

    def open_side(commit: str) -> Side:
        return project.side(entry, project.revision(commit))

    return [Candidate(c, partial(project.repo.label, c), partial(open_side, c)) for c in commits]


def _over_commits(search: Search, commits: Sequence[str]) -> BisectReport:
    project, repo = search.project, search.project.repo
    entry = project.entry()

    def spec(commit: str) -> TargetSpec:
        return project.spec(entry, project.revision(commit))

    def culprit(case: Case, step: BisectStep) -> Culprit:
        good, bad = commits[step.good], commits[step.bad]
        label = repo.label(bad)
        found = Culprit(
            **step.judgement.model_dump(include=set(Judgement.model_fields)),
            case=case.name,
            commit=bad,
            tag=None if bad.startswith(label) else label,
            subject=repo.subject(bad),
            good=Revision(label=repo.label(good), commit=good),
            suspects=list(commits[step.good + 1 : step.bad + 1]),
            upstream=upstream_link(project.config, repo, good, bad),
        )
        if step.bad - step.good > 1 or project.config.release_list or entry.interpreter:
            return found
        with closing(
            PackageBisection(search, spec(good), spec(bad), project.revision(good))
        ) as own:
            if own.differs_in_dependencies:
                blamed = own.culprits(case, step.judgement)
                found.packages = [one for one in blamed if one.package or one.suspects]
                found.package = next((one.package for one in found.packages), None)
                if not accounts_for(found.packages, found):
                    found.not_a_package = "the project's own code"
        return found

    line = line_of_commits(project, commits)
    search.compare_ends(line[0], line[-1])
    ends = [project.revision(commits[at]) for at in (0, -1)]
    unmeasured = unmeasured_change(entry, *ends)
    for case, compared in search.ends.items():
        if unmeasured and not (case.check or project.programs):
            compared.notes.append(unmeasured)
    culprits = []
    for case in _changed(search):
        logger.info(f"Bisecting {case.name} over {len(commits) - 1} commits")
        culprits += [culprit(case, step) for step in search.steps(case, line, search.ends[case])]
    before, after = (Revision(label=repo.label(end.commit), commit=end.commit) for end in ends)
    notes = [sharing_note(unmeasured)] if unmeasured and project.programs else []
    return _report(search, before, after, culprits, notes)


def _over_releases(search: Search, args: CompareArgs, revision: NamedCommit | None) -> BisectReport:
    project = search.project
    entry, name = project.entry(), project.packages[0].name
    if not all(one.is_release or one.version == LATEST for one in project.packages):
        raise TorchpaceError(f"{option_of(args)}: bisect searches releases. Name two, or `latest`.")

    def candidate(package: Package) -> Candidate:
        label = label_of(package)
        return Candidate(
            label, lambda: label, partial(project.side, entry, revision, label, package)
        )

    first, last = map(candidate, project.packages)
    targets = [side.target for side in search.sides([first, last])]
    old, new = (target.packages[project.packages[0].key] for target in targets)
    if Version(old) >= Version(new):
        raise TorchpaceError(f"{name} {old} is not older than {new}. Name the older one first.")
    between = releases_between(project.config, targets[0], name, old, new)
    line = [first, *(candidate(Package(name, version)) for version in between), last]

    def culprits(case: Case) -> list[Culprit]:
        logger.info(f"Bisecting {case.name} over {plural(len(line) - 1, 'release')}")
        steps = search.steps(case, line, search.ends[case])
        return [release_culprit(case, name, [old, *between, new], step) for step in steps]

    return _for_each_change(search, args, first, last, culprits)


def _over_environments(
    search: Search, args: CompareArgs, revision: NamedCommit | None
) -> BisectReport:
    project = search.project
    assert args.pythons is not None
    pairs = list(zip(project.entries, args.pythons, strict=True))
    specs = [project.spec(entry, revision, label) for entry, label in pairs]
    first, last = (
        Candidate(f"end {at}", partial(str, label), partial(project.open, specs[at], revision))
        for at, label in enumerate(args.pythons)
    )
    with closing(PackageBisection(search, specs[0], specs[1], revision)) as own:
        return _for_each_change(
            search, args, first, last, lambda case: own.culprits(case, search.ends[case], last)
        )


def _for_each_change(
    search: Search,
    args: CompareArgs,
    first: Candidate,
    last: Candidate,
    culprits: Callable[[Case], list[Culprit]],
) -> BisectReport:
    """Of the many figures that differ between two environments, those that matter most."""
    search.compare_ends(first, last)
    packages = [side.target.packages.items() for side in search.sides([first, last])]
    before, after = (
        Revision(label=end.describe(), packages=dict(sorted(own - other)))
        for end, own, other in zip((first, last), packages, packages[::-1], strict=True)
    )
    lesser = () if search.project.config.settings.gate_startup else start_up_checks(args)

    def rank(case: Case) -> tuple[bool, bool]:
        kind = case.check.name if case.check else case.command and case.figure
        return search.ends[case].verdict != "slower", kind in lesser

    changed = _changed(search)
    chosen = [case for case in changed if rank(case) == min(map(rank, changed))]
    others = [case.name for case in changed if case not in chosen]
    notes = [f"No culprit was sought for {', '.join(others)}. -b asks for one."] if others else []
    return _report(search, before, after, [one for c in chosen for one in culprits(c)], notes)


def _changed(search: Search) -> list[Case]:
    changed = (case for case, compared in search.ends.items() if compared.verdict in CHANGED)
    return [case for case in changed if not follows_another(case, search.ends)]


def _report(
    search: Search, before: Revision, after: Revision, culprits: list[Culprit], notes: list[str]
) -> BisectReport:
    merge_command_failures(
        shown := Report(before=before, after=after, cases=[*search.ends.values()], notes=notes)
    )
    return BisectReport(
        before=before,
        after=after,
        cases=shown.cases,
        notes=shown.notes,
        culprits=culprits,
        broken=search.broken,
        comparisons=search.count,
    )
