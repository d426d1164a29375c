"""The changed code that a program had not reached when it stopped."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from ..processes.traces import Trace
from ..vcs.diff import Diff
from ..vcs.statements import Statement, changed_statements, statements

_COUNT = r"(\d[\d_]*|[Tt]rue|[Ff]alse)(?![\w.])"
_SETTINGS = (
    re.compile(rf"""([A-Za-z_][\w-]*)["']?(?:: \w+)? *[=:] *{_COUNT}"""),
    re.compile(rf"""["']--([\w-]+)["'][^)]*?default *= *{_COUNT}"""),
)
_SCHEDULE = re.compile(
    r"(?i)epoch|eval|val(id|_|$)|test|steps|iters|interval|every|freq|save|checkpoint|ckpt|patience"
)
"""Settings of these names say what a trainer does later, also where it is a library's."""
_FREE = (ast.Raise, ast.Global, ast.Nonlocal, ast.ExceptHandler)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def unreached(diff: Diff, trace: Trace) -> Iterator[str]:
    """Each as a file with a line, or with the name of a setting."""
    paths = diff.paths_of(trace.own)
    ran = {paths[name]: lines for name, lines in trace.own.items() if name in paths}
    stack = {(paths.get(name), line) for name, line in trace.stack or ()}
    code = {path: _statements(diff, path) for path in ran}
    mentions = Counter(word for own in code.values() for one in own for word in one.words)

    def is_ahead(path: str, one: Statement) -> bool:
        head = one.parents[0].head if one.parents else None
        is_dead = isinstance(head, _FUNCTIONS) and not head.decorator_list
        is_dead = is_dead and mentions[vars(head)["name"]] == 1
        has_run = not ran.get(path, set()).isdisjoint(one.lines)
        return not (has_run or is_dead or isinstance(one.head, _FREE))

    def is_open_loop(path: str, one: Statement) -> bool:
        inside = (line for file, line in stack if file == path)
        is_loop = isinstance(one.head, ast.For | ast.While)
        return is_loop and any(one.lines.start <= line <= one.last_line for line in inside)

    ahead = [one for p in code for one in code[p] if is_ahead(p, one) or is_open_loop(p, one)]
    words = {part for one in ahead for word in one.words for part in word.split(".")}
    for path in sorted(set(diff.files) - trace.shared):
        old, new = diff.texts(path) if path in ran or path.endswith(".py") else ("", "")
        if path.endswith(".py") and (path in ran or _may_be_imported(path, ahead)):
            counts = {_counts(one) for one in _parsed(old) if is_open_loop(path, one)}
            with suppress(SyntaxError):  # then the side fails, or never imports it
                for one in changed_statements(old, new):
                    has_other_count = is_open_loop(path, one) and _counts(one) not in counts
                    if is_ahead(path, one) or (has_other_count and _counts(one)):
                        yield f"{path}:{one.lines.start}"
        for name in _changed_settings(old, new) if path in ran else ():
            if name in words or _SCHEDULE.search(name):
                yield f"{name} in {path}"


def _statements(diff: Diff, path: str) -> list[Statement]:
    return _parsed(diff.new.read("", path) or "") if path.endswith(".py") else []


def _parsed(text: str) -> list[Statement]:
    with suppress(SyntaxError):
        return statements(text)
    return []


def _may_be_imported(path: str, ahead: list[Statement]) -> bool:
    """Or started, by a statement that has yet to run."""
    name = PurePath(path.removesuffix("/__init__.py")).stem
    for one in ahead:
        is_import = isinstance(one.head, ast.Import | ast.ImportFrom)
        pattern = (
            rf"(.+\.)?{re.escape(name)}(\..+)?" if is_import else rf".*\b{re.escape(name)}\.py.*"
        )
        if any(re.fullmatch(pattern, word) for word in one.words):
            return True
    return False


def _counts(one: Statement) -> tuple[object, ...]:
    constants = (node.value for node in ast.walk(one.head) if isinstance(node, ast.Constant))
    return tuple(value for value in constants if isinstance(value, int))


def _changed_settings(old: str, new: str) -> list[str]:
    """The names that are given another whole number, or are switched."""
    before, after = (
        {(name.replace("-", "_"), value) for p in _SETTINGS for name, value in p.findall(text)}
        for text in (old, new)
    )
    names = {name for name, _ in before - after} & {name for name, _ in after - before}
    return sorted(names - {"default"})
