"""Proof that each side ran its own code and dependencies, or else what was left out."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from .._util.limits import OutOfTime
from .._util.text import first_of
from ..engine.interfaces import Context, Job, source_of
from ..engine.runner import Result
from ..envs.declared import listed
from ..envs.distributions import Distribution, distributions
from ..envs.requirements import is_met, parsed, requirement_name
from ..plan.change import NOT_SHIPPED, Change
from ..plan.project import Project
from ..plan.unreached import unreached
from ..processes.side import Side
from ..processes.target import Target
from ..processes.traces import Trace
from ..protocol.channel import UNUSED_CHECKOUT
from ..vcs.diff import COMPILED, Diff

logger = logging.getLogger(__name__)

ALIKE = 0.3
"""Of a file's lines. Another of its name that has so many of them is a copy."""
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
    "The change to {} was not measured, as both sides ran the installed {}. Install {} of each "
    "revision in an environment of its own, and use --pythons."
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
    found, dropped = [*_unmet(project, change, targets)], _dropped(change, targets[-1])
    needs_proof = (
        dropped
        or change.compiled
        or (change.dependency_files and (change.installs or change.syncs_itself))
        or any(side.is_partial for one in ran for side in one.measured.sides)
    )
    needs_proof = needs_proof or any(
        PurePath(file).is_relative_to(folder)
        for folder, _ in _installed_parts(change, targets[-1])
        for file in change.diff.files
    )
    is_unused = any(UNUSED_CHECKOUT in one.measured.sides[-1].notes for one in ran)
    if not (change.diff.files and (needs_proof or is_unused or _has_a_copy(change, targets[-1]))):
        return found
    traces: list[Trace | None] = [None]
    why = "the time of --total ran out"
    with suppress(OutOfTime):
        traces, why = _traces(project, ran), "it failed, or the kernel can't watch what it reads"
    if None in traces and needs_proof:
        return [*found, UNTRACED.format(targets[-1].label, why)]
    return [*found, *_by_traces(change, list(filter(None, traces)), targets, dropped)]


def _traces(project: Project, results: Sequence[Result]) -> list[Trace | None]:
    """One for each group, but a check that has its own runs nothing that its parent doesn't."""
    jobs = {}
    for one in results:
        if not (one.case.check and one.case.check.of_suite):
            jobs[one.job.case.parent] = one.job.only([one.job.case])
    logger.info("Tracing what the change reaches")
    return [project.runner.ask(_trace, job) for job in jobs.values()]


def _trace(job: Job, sides: Sequence[Side[Any]], context: Context) -> Trace | None:
    return source_of(job).trace(job, sides)


def _by_traces(
    change: Change,
    traces: Sequence[Trace],
    targets: Sequence[Target],
    dropped: dict[str, list[str]],
) -> Iterator[str]:
    diff, others = change.diff, {path for trace in traces for path in trace.others}
    target = targets[-1]
    read = set(diff.paths_of(name for trace in traces for name in trace.own).values())
    unread = [file for file in change.compiled if file in diff.new_files - read]
    sources = [file for file in unread if COMPILED.search(file) and file in diff.old_files]
    if not any(trace.binaries for trace in traces):
        is_built = change.config.build_command == () or all(one.has_binaries for one in targets)
        unread = [] if is_built else [file for file in sources if not NOT_SHIPPED.search(file)]
    if unread:
        yield UNBUILT.format(first_of(unread, NAMED))
    for folder, one in _installed_parts(change, target):
        files = (file for file in diff.files if PurePath(file).is_relative_to(folder))
        if (changed := next(files, None)) and not others.isdisjoint(_files_of(one)):
            yield PART.format(changed, one.name, folder)
    suite = f"{change.config.benchmark_dir.resolve()}/"  # asv gives all sides the same
    modules = {path for path in others if path.endswith(".py") and not path.startswith(suite)}
    for file in (file for file in diff.files if file.endswith(".py")):
        if copy := _copy_of(file, diff, modules):
            yield COPY.format(file, copy)
            break
    is_python = any("/lib/python3" in path for path in others)
    has_own_python = os.path.realpath(target.python.parents[1] / "pyvenv.cfg") in others
    is_bypassed = change.syncs_itself or (change.installs and is_python and not has_own_python)
    if is_bypassed and change.dependency_files and read.isdisjoint(change.dependency_files):
        yield BYPASSED.format(first_of(change.dependency_files, NAMED))
    for name, paths in dropped.items():
        if not others.isdisjoint(paths):
            yield DROPPED.format(target.label, name)
    partial = (trace for trace in traces if trace.stack is not None)
    if places := list(dict.fromkeys(one for trace in partial for one in unreached(diff, trace))):
        yield UNREACHED.format(first_of(places, NAMED))


def _has_a_copy(change: Change, target: Target) -> bool:
    """Whether the environment has a changed module, or an editable install that may lead to it."""
    if not change.entry.interpreter:
        return False
    modules = [PurePath(file).parts for file in change.diff.files if file.endswith(".py")]
    ends = {PurePath(*parts[at:]) for parts in modules for at in range(len(parts))}
    repo = bytes(change.config.repo_path.resolve())
    for site in target.sites if modules else ():
        origins = site.glob("*.dist-info/direct_url.json")
        if any((site / end).exists() for end in ends) or any(
            repo in file.read_bytes() for file in [*site.glob("*.pth"), *origins]
        ):
            return True
    return False


def _copy_of(file: str, diff: Diff, paths: set[str]) -> str | None:
    """One that would be imported by the same name, and is much like it."""
    for path in sorted(path for path in paths if path.endswith(f"/{PurePath(file).name}")):
        installed = path.partition("-packages/")[2]
        if not (f"/{file}".endswith(f"/{installed}") if installed else path.endswith(f"/{file}")):
            continue
        with suppress(OSError):
            theirs = set(Path(path).read_text(errors="replace").splitlines()) - {""}
            for ours in (set(text.splitlines()) - {""} for text in diff.texts(file)):
                if len(ours & theirs) > ALIKE * len(ours | theirs):
                    return path
    return None


def _dropped(change: Change, target: Target) -> dict[str, list[str]]:
    """The files of each installed package that only the first revision asks for."""
    if not change.needs:
        return {}
    old, new = (change.needs[one.code].requirements for one in (change.diff.old, change.diff.new))
    installed = distributions(target.sites)
    required = (line for one in installed.values() for line in one.requires if "extra" not in line)
    names = {*map(requirement_name, old)} - {*map(requirement_name, [*new, *required])}
    dropped = (one for name in sorted(names) if (one := installed.get(name)))
    return {one.name: _files_of(one) for one in dropped if not _starts_itself(one)}


def _starts_itself(one: Distribution) -> bool:
    """With Python or pytest, whether or not anything needs it."""
    entry_points = one.read("entry_points.txt")
    return "[pytest11]" in entry_points or any(file.endswith(".pth") for file in one.files)


def _files_of(one: Distribution) -> list[str]:
    """One that lists no files has only the names of its folders."""
    names = [*one.files, *(f"{file}/__init__.py" for file in one.files if file.isidentifier())]
    return [f"{site}/{name}" for site in [one.site.resolve()] for name in names]


def _installed_parts(change: Change, target: Target) -> Iterator[tuple[str, Distribution]]:
    """The sub-folders and submodules from which packages of an existing environment were built."""
    by_name = {canonicalize_name(PurePath(path).name): path for path in change.submodules}
    root = f"{change.config.repo_path.resolve().as_uri()}/"
    for one in distributions(target.sites if change.entry.interpreter else ()).values():
        origin = json.loads(one.read("direct_url.json") or "{}")
        is_copy = origin.get("url", "").startswith(root) and not origin.get("dir_info", {}).get(
            "editable"
        )
        folder = (
            unquote(origin["url"].removeprefix(root))
            if is_copy
            else by_name.get(canonicalize_name(one.name))
        )
        if folder and PurePath(folder) != PurePath(change.config.repo_subdir):
            yield folder, one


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
