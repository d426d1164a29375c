"""A trace in terms of files and functions, which outlast the numbers of their lines."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath

from pydantic import BaseModel

from ..processes.traces import Trace
from ..vcs.definitions import Definition, words_of
from ..vcs.program import Program

_NO_CODE = re.compile(r"(^|/)_*version_*\.py$|\.(dist|egg)-info/|\.pth$|^\.git/|^_virtualenv\.py$")
"""What a build writes that says nothing of the project's speed."""


class UsedCode(BaseModel):
    """What a case may use of one revision's Python."""

    checksum: str
    words: set[str]
    """Its attributes and texts, which may name other files."""
    modules: set[str]


class Coverage(BaseModel):
    """A path is in the revision, or else absolute, for a suite that all revisions share."""

    params: set[str] = set()
    """The values of the case's parameters."""
    roots: list[str] = []
    """The folders in which Python found the modules."""
    entries: list[str] = []
    """The modules that no other is sure to import."""
    ran: dict[str, dict[str, set[str]]] = {}
    """By file and function, the words of those of its statements that did not run."""
    at_import: dict[str, set[str]] = {}
    """By file, the functions that ran while a module was imported."""
    whole: set[str] = set()
    """The Python files of which any part may have run."""
    data: set[str] = set()
    """The other files that it read."""
    folders: set[str] = set()
    """Those that it may have listed."""
    has_class_hooks: bool = False
    """Whether the project's own code runs when a class is defined."""
    is_opaque: bool = False
    """Whether Python ran unseen."""
    needs_unread_files: bool = False
    """Whether files that it didn't read count too, as a build or a longer run reads them."""
    used: dict[str, UsedCode] = {}
    """For the last few revisions, by a checksum of all their Python."""

    def __hash__(self) -> int:
        return id(self)


def coverage_of(
    trace: Trace, program_of: Callable[[tuple[str, ...]], Program], is_installed: bool
) -> Coverage:
    """`program_of` gives the revision that was traced, with these roots."""
    tree = program_of(()).tree

    def paths(name: str) -> list[str]:
        if name.startswith("/"):
            return [name]
        if is_installed:
            return tree.paths_ending_in(name)
        return [name] if name in tree.blobs else []

    traced = [path for name in {**trace.imported, **trace.called} for path in paths(name)]
    found = Coverage(roots=sorted(_roots(traced, program_of(()))))
    program, imported = program_of(tuple(found.roots)), dict[str, None]()
    found.entries = [path for path in traced if program.imported_by([path], imported)]
    for name, lines in trace.called.items():
        for path in paths(name):
            found.ran[path] = _skipped_words(_definitions_at(program, path, lines), lines)
    for name, lines in trace.imported.items():
        for path in paths(name):
            if own := _definitions_at(program, path, lines, only_bodies=True):
                found.at_import[path] = {one.name for one in own}
                found.has_class_hooks |= any(map(_is_class_hook, own))
    unknown = {
        n
        for n in {*trace.files, *trace.shared, *trace.imported, *trace.called}
        if not (paths(n) or _NO_CODE.search(n))
    }
    found.is_opaque = trace.is_opaque or any(name.endswith(".py") for name in unknown)
    found.needs_unread_files = trace.is_partial or bool(unknown - trace.shared)
    read = {path for name in trace.own for path in paths(name)}
    found.data = {path for path in read if not path.endswith(".py")}
    found.whole = {path for name in trace.scripts for path in paths(name)}
    found.whole |= read - found.data - (set() if found.is_opaque else set(traced))
    homes = {str(folder) for path in read - found.data for folder in PurePosixPath(path).parents}
    found.folders = set(map(posixpath.dirname, found.data))
    found.folders |= {
        "" if name == "." else name for name in trace.own.keys() - homes
    } & tree.folders.keys()
    return found


def _roots(paths: Iterable[str], program: Program) -> Iterator[str]:
    for folder in {str(one) for path in paths for one in PurePosixPath(path).parents} - {"."}:
        if not program.has(f"{folder}/__init__.py"):
            yield folder


def _definitions_at(
    program: Program, path: str, lines: set[int], only_bodies: bool = False
) -> list[Definition]:
    """Data counts too, for its lambdas. Importing a file runs the head of each function."""
    found = []
    for one in program.module(path).definitions:
        if one.is_function or (one.is_data and not only_bodies):
            body = vars(one.node)["body"] if one.is_function else [one.node]
            if not lines.isdisjoint(range(body[0].lineno, (body[-1].end_lineno or 0) + 1)):
                found.append(one)
    return found


def _skipped_words(definitions: list[Definition], lines: set[int]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for one in definitions:
        skipped = (statement.head for statement in one.body if lines.isdisjoint(statement.lines))
        found.setdefault(one.name, set()).update(words_of(skipped))
    return found


def _is_class_hook(function: Definition) -> bool:
    bases = function.owner.head_words if function.owner else ()
    of_metaclass = any(re.search(r"^type$|Meta\b", base) for base in bases)
    hooks = ["__init_subclass__", *(("__new__", "__init__") if of_metaclass else ())]
    return function.names[0] in hooks
