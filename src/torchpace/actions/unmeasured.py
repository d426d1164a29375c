"""Proof that each side ran its own code and dependencies, or else what was left out."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from .._util.limits import OutOfTime
from .._util.text import first_of
from ..engine.runner import Result
from ..envs.declared import listed
from ..envs.requirements import is_met, parsed, requirement_name
from ..plan import installed
from ..plan.change import NOT_SHIPPED, Change
from ..plan.project import Project
from ..plan.unreached import unreached
from ..processes.target import Target
from ..processes.traces import Trace
from ..protocol.channel import UNUSED_CHECKOUT
from ..stats.samples import SideSamples
from ..vcs.diff import COMPILED

NAMED = 3
UNBUILT = (
    "The change to {} was not measured, as nothing compiled it. Have the command build it, as in "
    "`make && python run.py`, or give the project a build_command and leave out --python. "
    '`"build_command": []` says that no case needs it.'
)
UNREACHED = (
    "The change to {} was not measured, as the runs stopped before it took effect. Have the "
    "program get there sooner, as with fewer steps, or raise --budget."
)
COPY = (
    "The change to {} was not measured, as its copy {} ran. Uninstall that, start Python without "
    "-I, -E or a PYTHONPATH of its own, or use --build."
)
PART = (
    "The change in {} was not measured, as both sides ran the installed {}. Install each "
    "revision's in an environment of its own, and use --pythons."
)
DROPPED = (
    "{} no longer asks for {}, but took it from the environment, so that change was not measured. "
    "Uninstall it, or use --build."
)
BYPASSED = (
    "The change to {} was not measured, as the command chose an environment of its own. Start it "
    "with plain `python`."
)
UNMET = (
    "The change to {} in {} was not measured, as both sides have {}. Name that file in "
    '"lock_file", or set that to false.'
)
UNTRACED = "Whether {} ran all of the change is not known, as it has no trace: {}."


def unmeasured(project: Project, change: Change, results: Sequence[Result]) -> list[str]:
    """`results` are of the change's first revision and its last."""
    ran = [one for one in results if one.measured.is_whole]
    if not ran:
        return []
    targets = list(map(project.runner.install, ran[0].job.sides))
    found, target = [*_unmet(project, change, targets)], targets[-1]
    needs_proof = (
        change.compiled
        or (change.dependency_files and (change.installs or change.syncs_itself))
        or installed.dropped(change, target)
        or any(installed.changed_parts(change, target))
        or any(side.is_partial for one in ran for side in one.measured.sides)
        or _may_have_left_at_once(change, ran[0].measured.sides[-1])
    )
    is_unused = any(UNUSED_CHECKOUT in one.measured.sides[-1].notes for one in ran)
    is_in_question = needs_proof or is_unused or installed.has_a_copy(change, target)
    if not (change.diff.files and is_in_question):
        return found

    taken: list[Trace | None] = [None]
    why = "the time of --total ran out"
    with suppress(OutOfTime):
        taken, why = _traces(project, ran), "it failed, or the kernel can't watch what it reads"
    if None in taken and needs_proof:
        return [*found, UNTRACED.format(target.label, why)]
    traces, diff = list(filter(None, taken)), change.diff
    own = set(diff.paths_of(name for trace in traces for name in trace.own).values())
    others = {path for trace in traces for path in trace.others}
    if files := _unbuilt(change, targets, own, any(trace.binaries for trace in traces)):
        found.append(UNBUILT.format(first_of(files, NAMED)))
    found += [*_copies(change, target, others), *_dependencies(change, target, own, others)]
    if places := [one for t in traces if t.stack is not None for one in unreached(diff, t)]:
        found.append(UNREACHED.format(first_of(places, NAMED)))
    return found


def _may_have_left_at_once(change: Change, side: SideSamples) -> bool:
    """As a script does that finds its last checkpoint, before it has even imported torch."""
    modules = (file for file in change.diff.files if file.endswith(".py"))
    texts = (change.diff.new.read("", file) or "" for file in modules)
    return bool(side.command and not side.steps) and any(".backward(" in text for text in texts)


def _traces(project: Project, results: Sequence[Result]) -> list[Trace | None]:
    """The trace that has shown a case to be unchanged has no lines, and needs none."""
    impact, traces = project.impact(), []
    for one in (one for one in results if not (one.case.check and one.case.check.of_suite)):
        known = impact.traced(one.case, one.job.sides) if one.unchanged else None
        traces.append(known.trace if known else impact.trace(one.case, one.job.sides))
    return list({id(trace): trace for trace in traces}.values())


def _unbuilt(
    change: Change, targets: Sequence[Target], read: set[str], has_stale_binary: bool
) -> list[str]:
    """What a case has read, it has compiled itself."""
    unread = [file for file in change.compiled if file in change.diff.new_files - read]
    if has_stale_binary:
        return unread
    if change.config.build_command == () or all(one.has_binaries for one in targets):
        return []
    sources = (file for file in unread if COMPILED.search(file) and file in change.diff.old_files)
    return [file for file in sources if not NOT_SHIPPED.search(file)]


def _copies(change: Change, target: Target, others: set[str]) -> Iterator[str]:
    for folder, package in installed.changed_parts(change, target):
        if others & installed.files_of(package):
            yield PART.format(folder, package.name)
            return
    suite = f"{change.config.benchmark_dir.resolve()}/"  # asv gives all sides the same
    modules = {path for path in others if path.endswith(".py") and not path.startswith(suite)}
    for file in (file for file in change.diff.files if file.endswith(".py")):
        if copy := installed.copy_of(file, change.diff, modules):
            yield COPY.format(file, copy)
            return


def _dependencies(
    change: Change, target: Target, read: set[str], others: set[str]
) -> Iterator[str]:
    is_python = any("/lib/python3" in path for path in others)
    has_own_python = os.path.realpath(target.python.parents[1] / "pyvenv.cfg") in others
    is_bypassed = change.syncs_itself or (change.installs and is_python and not has_own_python)
    if is_bypassed and change.dependency_files and read.isdisjoint(change.dependency_files):
        yield BYPASSED.format(first_of(change.dependency_files, NAMED))
    for package in installed.dropped(change, target):
        if others & installed.files_of(package):
            yield DROPPED.format(target.label, package.name)


def _unmet(project: Project, change: Change, targets: Sequence[Target]) -> Iterator[str]:
    """An environment is built from one file, and another may be the one that has changed."""
    settings = project.config.settings
    if change.entry.interpreter or settings.lock_file is not True:
        return
    chosen = [*project.added, *settings.requirements, *(one.name for one in project.packages)]
    chosen += [name.removeprefix("pip+") for name in change.entry.requirements]
    for file in (file for file in change.declaring if file.endswith(".txt")):
        old, new = (listed(one, [file]) for one in (change.diff.old, change.diff.new))
        for line in sorted(filter(parsed, old ^ new)):
            name = requirement_name(line)
            before, after = (target.packages.get(name) for target in targets)
            is_free = name not in map(requirement_name, chosen) and ";" not in line
            if is_free and before and before == after and not is_met(line, {name: before}):
                yield UNMET.format(name, file, before)
                return
