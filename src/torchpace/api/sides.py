"""The two sides that `compare` and `explain` set against each other, from what the user typed."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from .._util.errors import TorchpaceError
from ..envs.matrix import MatrixEntry
from ..envs.overrides import Package
from ..history.asv_files import this_machine
from ..history.side_files import save_explanations
from ..measure.sides import Side
from ..project.environments import unmeasured_change
from ..project.options import CompareArgs
from ..project.packages import label_of
from ..project.project import Project
from ..project.selection import with_value
from ..protocol.cases import Case
from ..protocol.checks import CHECKS
from ..stats.comparison import Comparison, Report, Revision
from ..vcs.git import NamedCommit
from .commands import sharing_note


@dataclass(frozen=True)
class ComparisonSetup:
    sides: list[Side]
    cases: list[Case]
    stored_as: MatrixEntry | None = None
    """Set if the sides are two commits as they are, with nothing edited or overridden."""
    notes: Sequence[str] = ()
    """What qualifies every case."""
    not_covered: Sequence[str] = ()
    ungated: Collection[str] = ()
    """The checks that are reported, and don't set the exit code."""
    first_notes: Sequence[str] = ()
    """With these the report begins. They take the place of `notes`."""

    def annotate(self, compared: Comparison, machine: str) -> Comparison:
        kind = compared.name.rpartition(".")[2] if compared.commands else compared.check
        compared.machine, compared.gates = machine, kind not in self.ungated
        compared.notes += [] if compared.check or self.first_notes else self.notes
        return compared

    def can_run(self, case: Case) -> bool:
        return not any(side.why_not(case) for side in self.sides)

    def empty_report(self) -> Report:
        """Each side has those of its packages that the other lacks or has in another version."""
        packages = [side.target.packages.items() for side in self.sides]
        before, after = (
            Revision(
                label=side.label, commit=side.target.commit, packages=dict(sorted(own - other))
            )
            for side, own, other in zip(self.sides, packages, packages[::-1], strict=True)
        )
        notes, not_covered = [*self.first_notes], [*self.not_covered]
        return Report(before=before, after=after, cases=[], notes=notes, not_covered=not_covered)


@contextmanager
def open_sides(
    project: Project, args: CompareArgs, detailed: bool = False
) -> Iterator[ComparisonSetup]:
    """`detailed` is for a command that takes only a few cases."""
    entries = project.entries if args.pythons else [project.entry()] * 2
    revisions = revisions_of(project, entries[0], args)
    packages = list[Package | None](project.packages) or [None, None]
    with ExitStack() as stack:
        sides = []
        for at, (entry, revision, package) in enumerate(
            zip(entries, revisions, packages, strict=True)
        ):
            words = [revision.label if revision and revisions[0] != revisions[1] else ""]
            words += [
                args.pythons[at] if args.pythons else "",
                label_of(package) if package else "",
            ]
            words += [args.modes[at].lower() if args.modes else ""]
            words += [args.commands[at] if args.commands else ""]
            side = project.side(entry, revision, ", ".join(filter(None, words)), package, at)
            sides.append(stack.enter_context(closing(side)))
        project.executor.start(sides)
        cases = project.planner.select(sides[1].discover())
        if args.modes:
            # Cases go by their name on side B. Side A swaps its own mode in.
            for mode in args.modes:
                cases = with_value(cases, "mode", mode)
            _swap_in_mode(sides[0], cases, args.modes[0])
        cases = project.planner.limit_cases(cases, sides) if detailed else cases
        not_covered = project.planner.not_covered(cases)
        old, new = revisions
        differs = bool(old != new or project.packages or args.pythons)
        cases = project.planner.with_checks(cases, differs, torch_differs(sides))
        if args.modes:
            _swap_in_mode(sides[0], cases, args.modes[0])
        as_committed = old and new and not (old.repo.state or new.repo.state)
        overridden = project.packages or args.modes or args.pythons
        is_stored = as_committed and not (overridden or project.added or project.programs.is_typed)
        unmeasured = (
            unmeasured_change(entries[0], old, new) if old and new and not args.pythons else None
        )
        stored_as = entries[0] if is_stored else None
        notes = [unmeasured] if unmeasured else []
        first_notes = [sharing_note(note) for note in notes if project.programs]
        exempt = overridden and not project.config.settings.gate_startup
        ungated = start_up_checks(args) if exempt else ()
        yield ComparisonSetup(sides, cases, stored_as, notes, not_covered, ungated, first_notes)


def torch_differs(sides: Sequence[Side]) -> bool:
    return len({side.target.packages.get("torch") for side in sides} - {None}) > 1


def _swap_in_mode(side: Side, cases: Sequence[Case], mode: str) -> None:
    side.case_overrides = {c: with_value([c], "mode", mode)[0] for c in cases if c.params}


def start_up_checks(args: CompareArgs) -> list[str]:
    """A process's peak includes the memory of a compiler."""
    names = [name for name, check in CHECKS.items() if check.group in ("startup", "first_call")]
    return [*names, "first_step", *["resident_peak"] * bool(args.modes)]


def store_explanations(project: Project, setup: ComparisonSetup, report: Report) -> None:
    """Only what compares two commits as they are has a place in a history."""
    if setup.stored_as:
        for machine in dict.fromkeys(case.machine for case in report.cases):
            cases = [case for case in report.cases if case.machine == machine]
            folder = project.config.results_dir / (machine or this_machine()["machine"])
            save_explanations(
                folder, setup.stored_as.name, report.model_copy(update={"cases": cases})
            )


def revisions_of(
    project: Project, entry: MatrixEntry, args: CompareArgs
) -> Sequence[NamedCommit | None]:
    a, b = args.a, args.b
    if a and not b and (match := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", a)):
        left, right = project.revision(match[1] or "HEAD"), project.revision(match[3] or "HEAD")
        if match[2] == "...":
            base = project.repo.merge_base(left.commit, right.commit)
            if base != left.commit:
                left = NamedCommit(project.repo, base, f"{left.label} at {base[:8]}")
        return left, right
    if a and b:
        return project.revision(a), project.revision(b)
    if args.pythons or ((args.commands or project.packages) and entry.interpreter):
        return [project.revision(a) if a else None] * 2
    if project.packages or args.modes or args.commands:
        return [project.revision(a) if a else project.newest(entry)] * 2
    if a is None and not project.has_working_tree and project.config.has_file:
        raise TorchpaceError("Name the revisions to compare, such as `compare main~1 main`.")
    before = project.revision(a or project.branches()[0])
    return before, project.newest(entry) or project.revision(project.heads()[0])
