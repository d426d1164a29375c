"""The changed code and settings that had not taken effect when a program stopped."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePath

from ..processes.traces import Trace
from ..vcs.diff import Diff
from ..vcs.statements import FUNCTIONS, Statement, changed_statements, statements

_SETTINGS = (
    re.compile(r"""([A-Za-z_][\w-]*)["']?(?:: \w+)? *[=:] *([^\s,)]+)"""),
    re.compile(r"""["']--([\w-]+)["'][^)]*?default *= *([^\s,)]+)"""),
)
_COUNT = re.compile(r"(?i)\d[\d_]*|true|false")
_SCHEDULE = re.compile(
    r"(?i)(^|[_./-])(epochs?|eval\w*|val|valid\w*|test|steps|iters|interval|every|freq\w*|save"
    r"|checkpoint\w*|ckpt|patience)($|[_./-])"
)
"""Such names say what a trainer does later, also where it is a library's."""
_SCRIPT = re.compile(r"(\.(ba)?sh|Makefile|justfile)$")
_FREE = (ast.Raise, ast.Global, ast.Nonlocal, ast.ExceptHandler)
_LEAVES = (ast.Continue, ast.Return)
_PLACE = re.compile(r"(?i)(dir|path|folder|file|name)$")
_MESSAGES = {"print", "info", "warning", "debug"}
_TRAINS = {"backward", "fit"}


def unreached(diff: Diff, trace: Trace) -> list[str]:
    """Each as a file, with a line or with the name of a setting."""
    run = _Run(diff, trace)
    if not trace.stack and _TRAINS.isdisjoint(run.words_ahead):
        return []  # it came to its end, and skipped no training
    files = sorted(set(diff.files) - trace.shared)
    return list(dict.fromkeys(place for file in files for place in run.changes_ahead(file)))


class _Run:
    def __init__(self, diff: Diff, trace: Trace) -> None:
        paths = diff.paths_of(trace.own)
        self._diff, self._command = diff, trace.command
        self._ran = {paths[name]: lines for name, lines in trace.own.items() if name in paths}
        self._code = {path: self._statements(path) for path in self._ran}
        self._mentions = Counter(w for own in self._code.values() for s in own for w in s.words)
        self._stack = [
            one
            for name, line in trace.stack or ()
            for one in [s for s in self._code.get(paths.get(name, ""), ()) if line in s.lines][-1:]
        ]
        """The statement of each frame, innermost first."""
        self._open_loops = {p for one in self._stack for p in one.parents if p.is_loop}
        self._ahead = {s for path, own in self._code.items() for s in own if self._waits(path, s)}
        self.words_ahead = {word for one in self._ahead | self._open_loops for word in one.words}

    def changes_ahead(self, path: str) -> Iterator[str]:
        if path not in self._ran and path not in self._later_files:
            return
        old, new = self._diff.texts(path)
        if path.endswith(".py"):
            counts = {one.counts for one in statements(old) if one.is_loop}
            for one in changed_statements(old, new):
                has_other_count = one in self._open_loops and one.counts not in {*counts, ()}
                if path not in self._ran or has_other_count or self._acts_later(one):
                    yield f"{path}:{one.lines.start}"
        elif path not in self._ran or _SCHEDULE.search(path) or self._starts_more(path, old, new):
            yield path
        for name, value in _changed_settings(old, new) if path in self._ran else ():
            if _is_schedule(name) or (_COUNT.fullmatch(value) and name in self.words_ahead):
                yield f"{name} in {path}"

    def _statements(self, path: str) -> list[Statement]:
        return statements(self._diff.new.read("", path) or "") if path.endswith(".py") else []

    def _waits(self, path: str, one: Statement) -> bool:
        """Whether it has not run, may yet, and would take time."""
        ran, scope = self._ran[path], one.scope
        if not ran.isdisjoint(one.lines) or _is_free(one):
            return False
        if scope is None and self._stack:
            frames = [s for s in self._stack if s.scope is None and s in self._code[path]]
            return any(self._follows(one, frame) for frame in frames)
        if scope is None:
            return True
        was_called = any(scope.lines.stop <= line <= scope.last_line for line in ran)
        if not was_called:
            top = one.parents[0]
            is_plain = isinstance(top.head, FUNCTIONS) and not top.head.decorator_list
            return not (is_plain and self._mentions[top.name] == 1)
        for at, frame in enumerate(self._stack):
            is_repeated = any(p.is_loop for outer in self._stack[at + 1 :] for p in outer.parents)
            if frame.scope is scope and self._mentions[scope.name] == 2 and not is_repeated:
                return self._follows(one, frame)
        return scope.name != "__init__"

    def _follows(self, one: Statement, frame: Statement) -> bool:
        return one.lines.start > frame.lines.start or not self._open_loops.isdisjoint(one.parents)

    def _acts_later(self, one: Statement) -> bool:
        """Also as the condition of what is ahead, or by making what only that uses."""
        if one in self._ahead or one in self._guards:
            return True
        makers = [one]
        if one.scope and self._mentions[one.scope.name] == 2:  # it has one caller
            code = (s for own in self._code.values() for s in own)
            makers += [s for s in code if one.scope.name in s.words and s not in self._stack]
        uses = Counter(word for later in self._ahead | self._guards for word in later.words)
        return any(
            uses[name] and (_is_schedule(name) or uses[name] == self._mentions[name] - 1)
            for maker in makers
            for name in maker.targets
            if not (maker.is_loop or _PLACE.search(name))
        )

    @cached_property
    def _guards(self) -> set[Statement]:
        """The conditions that hold back what is ahead, also with `continue` or `return`."""
        found = {parent for one in self._ahead for parent in one.parents}
        for one in (s for own in self._code.values() for s in own if isinstance(s.head, _LEAVES)):
            if one.parents and any(
                later.parents == one.parents[:-1] and later.lines.start > one.lines.start
                for later in self._ahead
            ):
                found.add(one.parents[-1])
        return {one for one in found if isinstance(one.head, ast.If)}

    def _starts_more(self, path: str, old: str, new: str) -> bool:
        """Whether a script has changed in a line other than the one that started the program."""
        started = [PurePath(name).name for name in self._ran if name.endswith(".py")]
        lines = {*_without_comments(old).splitlines()} ^ {*_without_comments(new).splitlines()}
        others = (line for line in lines if line.strip() and not any(n in line for n in started))
        return bool(_SCRIPT.search(path)) and any(others)

    @cached_property
    def _later_files(self) -> set[str]:
        """Those that were not read, and that a script or code ahead names, directly or not."""
        scripts = (self._diff.new.read("", p) or "" for p in self._ran if _SCRIPT.search(p))
        names = _names_in([self._command, *scripts], list(self._ahead))
        unread, found = self._diff.new_files - self._ran.keys(), set[str]()
        while new := {path for path in unread - found if _name_of(path) in names}:
            found |= new
            names |= _names_in([], [one for path in new for one in self._statements(path)])
        return found


def _is_schedule(name: str) -> bool:
    return bool(_SCHEDULE.search(name)) and not _PLACE.search(name)


def _is_free(one: Statement) -> bool:
    """An error's path, or a message."""
    called = (node.func for node in ast.walk(one.head) if isinstance(node, ast.Call))
    names = {getattr(node, "id", None) or getattr(node, "attr", "") for node in called}
    is_message = bool(names & _MESSAGES) and names <= _MESSAGES | {"item", "format", "len", "time"}
    return is_message or any(isinstance(s.head, _FREE) for s in (one, *one.parents))


def _names_in(texts: list[str], code: list[Statement]) -> set[str]:
    """Of files, without their folders. A module's ends in .py, also if it is a package."""
    modules = [name for text in texts for name in re.findall(r"-m +([\w.]+)", text)]
    for one in code:
        (modules if isinstance(one.head, ast.Import | ast.ImportFrom) else texts).extend(one.words)
    files = {name for text in texts for name in re.findall(r"[\w-]+\.\w+", text)}
    return files | {f"{part}.py" for module in modules for part in module.split(".")}


def _name_of(path: str) -> str:
    return PurePath(re.sub(r"/__(init|main)__\.py$", ".py", path)).name


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)(^|\s)#.*", "", text)


def _changed_settings(old: str, new: str) -> list[tuple[str, str]]:
    """The names that are given another value, each with that."""
    before, after = (
        {(name.replace("-", "_"), value) for p in _SETTINGS for name, value in p.findall(text)}
        for text in map(_without_comments, (old, new))
    )
    names = {name for name, _ in before - after} - {"default"}
    return sorted(setting for setting in after - before if setting[0] in names)
