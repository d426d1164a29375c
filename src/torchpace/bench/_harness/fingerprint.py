"""A hash of what a function means: its syntax tree and those of the suite code that it names.

Layout, comments, docstrings and annotations don't count, and neither does the Python version.
Code outside the suite's package is what the history tracks, so only its name counts.
"""

import ast
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from typing import Any

_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "kind", "ctx"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def fingerprint(thing: object, package: str) -> str:
    reader = _Reader(package)
    parts = [reader.describe(thing), *sorted(reader.reached.values())]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:8]


class _Reader:
    def __init__(self, package: str) -> None:
        self.package = package
        self.reached: dict[object, str] = {}

    def describe(self, thing: Any) -> str:
        if isinstance(thing, functools.partial):
            return self.describe([thing.func, thing.args, sorted(thing.keywords.items())])
        if isinstance(thing, list | tuple):
            return "[" + ",".join(self.describe(item) for item in thing) + "]"
        if isinstance(thing, dict):
            return self.describe(list(thing.items()))
        if isinstance(thing, str | bytes | int | float | None):
            return repr(thing)
        if inspect.isfunction(thing) and self._is_ours(thing.__globals__["__name__"]):
            return self._describe_function(thing)
        if not hasattr(thing, "__qualname__"):
            return self.describe([type(thing), getattr(thing, "__dict__", None)])
        if self._is_ours(thing.__module__):
            self._follow(thing.__module__, thing.__qualname__.split(".")[0])
        return str(thing.__name__)

    def _describe_function(self, function: Any) -> str:
        code = function.__code__
        if code not in self.reached:
            self.reached[code] = ""  # a closure may hold its own function
            module = function.__globals__["__name__"]
            nodes = _functions_by_line(module).get(code.co_firstlineno, [])
            captured = [cell.cell_contents for cell in function.__closure__ or ()]
            self.reached[code] = self._read(module, nodes) + self.describe(captured)
        return str(code.co_name) + self.describe(function.__defaults__)

    def _read(self, module: str, nodes: list[ast.AST]) -> str:
        for node in nodes:
            for name, attribute in _free_names(node):
                self._follow(module, name, attribute)
        return "".join(_dump(node) for node in nodes)

    def _follow(self, module: str, name: str, attribute: str | None = None) -> None:
        home = vars(sys.modules[module])
        value = home.get(name)
        if inspect.ismodule(value):
            if attribute and self._is_ours(value.__name__):
                self._follow(value.__name__, attribute)
            return
        if (module, name) in self.reached:
            return
        self.reached[module, name] = ""
        own: list[ast.AST] = []
        for node in _bindings(module).get(name, []):
            if isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), home["__package__"])
                if self._is_ours(source):
                    original = next(a.name for a in node.names if (a.asname or a.name) == name)
                    self._follow(source, original)
            else:
                own.append(node)
        if text := self._read(module, own):
            self.reached[module, name] = text
        else:
            del self.reached[module, name]

    def _is_ours(self, module: str | None) -> bool:
        return module in sys.modules and str(module).split(".")[0] == self.package


@functools.cache
def _tree(module: str) -> ast.Module:
    return ast.parse(inspect.getsource(sys.modules[module]))


@functools.cache
def _bindings(module: str) -> dict[str, list[ast.stmt]]:
    """The top-level statements that bind or change each name."""
    found: dict[str, list[ast.stmt]] = {}
    pending = list(reversed(_tree(module).body))
    while pending:
        node = pending.pop()
        names = []
        if isinstance(node, _DEFINITIONS):
            names = [node.name]
        elif isinstance(node, ast.ImportFrom):
            names = [alias.asname or alias.name for alias in node.names]
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = [n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name)]
        else:  # if, try, with and the like
            inner = list(ast.iter_child_nodes(node))
            pending += [n for n in reversed(inner) if isinstance(n, ast.stmt | ast.ExceptHandler)]  # type: ignore[misc]
        for name in names:
            found.setdefault(name, []).append(node)
    return found


@functools.cache
def _functions_by_line(module: str) -> dict[int, list[ast.AST]]:
    found: dict[int, list[ast.AST]] = {}
    for node in ast.walk(_tree(module)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
            found.setdefault(first, []).append(node)
    return found


def _free_names(node: ast.AST) -> Iterator[tuple[str, str | None]]:
    """Each name that `node` reads, and each `name.attribute`."""
    if isinstance(node, ast.Name):
        yield node.id, None
    elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        yield node.value.id, node.attr
    own = set()
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        own = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
    for field, value in _fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield from (n for n in _free_names(child) if field != "body" or n[0] not in own)


def _fields(node: ast.AST) -> Iterator[tuple[str, Any]]:
    for field, value in ast.iter_fields(node):
        if field == "body" and isinstance(node, _DEFINITIONS) and ast.get_docstring(node):
            value = value[1:]
        # Newer Pythons add fields, which stay empty in code that older ones can parse.
        if field not in _IGNORED_FIELDS and value is not None and value != []:
            yield field, value


def _dump(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ",".join(_dump(item) for item in value) + "]"
    if not isinstance(value, ast.AST):
        return repr(value)
    fields = ",".join(f"{field}={_dump(item)}" for field, item in _fields(value))
    return f"{type(value).__name__}({fields})"
