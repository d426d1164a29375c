"""The statements of a Python file, and which of them differ between two of its versions."""

import ast
import copy
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property, lru_cache

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


@dataclass(frozen=True, eq=False)
class Statement:
    head: ast.AST
    """Without the statements in it."""
    lines: range
    """Of that."""
    last_line: int
    parents: tuple["Statement", ...]
    """The outermost comes first."""

    @cached_property
    def key(self) -> tuple[int, str]:
        """Comments, layout and its place in the file make no difference to it."""
        return len(self.parents), ast.dump(self.head)

    @cached_property
    def scope(self) -> "Statement | None":
        """The function that it is in."""
        return next((one for one in self.parents[::-1] if isinstance(one.head, FUNCTIONS)), None)

    @property
    def name(self) -> str:
        return getattr(self.head, "name", "")

    @property
    def is_loop(self) -> bool:
        return isinstance(self.head, ast.For | ast.While)

    @property
    def counts(self) -> tuple[int, ...]:
        """The whole numbers in it."""
        constants = (node.value for node in ast.walk(self.head) if isinstance(node, ast.Constant))
        return tuple(value for value in constants if isinstance(value, int))

    @property
    def targets(self) -> set[str]:
        """The names and attributes that it assigns to."""
        nodes = (n for n in ast.walk(self.head) if isinstance(getattr(n, "ctx", None), ast.Store))
        return {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}

    @cached_property
    def words(self) -> set[str]:
        """The names, attributes and texts in it."""
        fields = (value for node in ast.walk(self.head) for _, value in ast.iter_fields(node))
        return {value for value in fields if isinstance(value, str)}


@lru_cache(maxsize=4096)
def statements(text: str) -> list[Statement]:
    """In their order, without those that do nothing. None of a text that is no Python."""
    return list(statements_in(tree)) if (tree := parsed(text)) else []


def parsed(text: str) -> ast.Module | None:
    """None if it is no Python."""
    with (
        suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.parse(text.encode(errors="surrogateescape"))
    return None


def changed_statements(old: str, new: str) -> list[Statement]:
    """Of the new text. Where some were only removed, their neighbours stand for them."""
    before, after, found = statements(old), statements(new), []
    matcher = SequenceMatcher(None, [s.key for s in before], [s.key for s in after], autojunk=False)
    for change, start, _, first, end in matcher.get_opcodes():
        if change == "delete":
            depth = len(before[start].parents)
            found += [one for one in after[:first] if len(one.parents) <= depth][-1:]
            found += [one for one in after[first : first + 1] if len(one.parents) == depth]
        elif change != "equal":
            found += after[first:end]
    return found


def statements_in(node: ast.AST, parents: tuple[Statement, ...] = ()) -> Iterator[Statement]:
    for block in _BLOCKS:
        for child in getattr(node, block, ()):
            if does_nothing(child):
                continue
            head = copy.copy(child)
            vars(head).update({name: [] for name in _BLOCKS if hasattr(child, name)})
            # The block tells a statement that has moved from `if` to `else`.
            head._fields, head.block = (*head._fields, "block"), _BLOCKS.index(block)
            placed = [one for one in ast.walk(head) if hasattr(one, "lineno")]
            starts = [vars(one)["lineno"] for one in placed]
            is_simple = not any(hasattr(child, name) for name in _BLOCKS)
            ends = [vars(one)["end_lineno"] for one in placed if is_simple or one is not head]
            lines = range(min(starts), max([*starts, *ends]) + 1)
            yield (own := Statement(head, lines, getattr(child, "end_lineno", 0), parents))
            yield from statements_in(child, (*parents, own))


def does_nothing(node: ast.AST) -> bool:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Pass)
