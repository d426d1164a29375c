"""What a Python file defines and imports, and the words by which each definition refers to others.

A word is a name (`size`), a text (`'size`), or an attribute with the name that it hangs on
(`.size x`). One that is subscripted, as in `TABLE[key]`, starts with a bracket (`[TABLE`).
A dotted name that is passed on, as in `getattr(lib.models, name)`, is a word too (`*lib.models`).
"""

import ast
import builtins
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import WRAPPER_ASSIGNMENTS, cached_property, lru_cache
from typing import NamedTuple

from .._util.text import digest
from .statements import FUNCTIONS, Statement, does_nothing, parsed, statements_in

WITHOUT_EFFECT = re.compile(
    r"property|setter|getter|deleter|(static|class|abstract)method|cached_property|(lru_)?cache"
    r"|wraps|contextmanager|total_ordering|overload|override|final|runtime_checkable|dataclass"
    r"|field|namedtuple|NamedTuple|TypeVar|ParamSpec|NewType|auto|unique|getLogger|re\.compile"
    r"|Path|partial|no_grad|inference_mode|ignore|unused|custom_[fb]wd|tensor|zeros|ones|eye|arange"
    r"|bool|int|float|str|object|tuple|frozenset|list|set|dict|defaultdict|OrderedDict|member"
    r"|len|range|min|max|sum|sorted|zip|enumerate|items|keys|values|join|format|sqrt|log|sin|cos"
    r"|getattr|hasattr|isinstance|isclass|skip_\w+|parameterize"
)
"""Functions of Python and torch whose calls leave nothing behind but their result."""
COMPILERS = {"script", "jit", "njit", "compile"}
"""Decorators after which a function may run without showing in a trace."""
_ADDS = re.compile(r"append|add|extend|insert|update|setdefault|put|register|connect|subscribe")
_NEVER_AT_IMPORT = re.compile(r"(\w+\.)?TYPE_CHECKING|__name__ == '__main__'")
_PLAIN = (*FUNCTIONS, ast.ClassDef, ast.Assign, ast.AnnAssign, ast.If, ast.Return)
_DOTTED = re.compile(r"[\w.]+")
LONGEST_TEXT = 200


class Import(NamedTuple):
    module: str
    """With the dots of a relative one."""
    name: str | None
    """What it takes from that. None for the module itself."""
    line: int


class Definition:
    """A function, a class, or any other statement outside of functions. Those are data."""

    def __init__(self, node: ast.stmt, owner: "Definition | None") -> None:
        self.node, self.owner, self.line = node, owner, node.lineno
        self.is_function, self.is_class = isinstance(node, FUNCTIONS), type(node) is ast.ClassDef
        self.is_data = not (self.is_function or self.is_class)
        own = str(getattr(node, "name", ""))
        self.names = [own] if own else sorted(_bound_in(node))
        self.name: str = f"{owner.name}.{own or self.names}" if owner else own or str(self.names)
        """Within its file. Several may have the same."""
        body = node.body if isinstance(node, ast.ClassDef) else ()
        self.members = [Definition(one, self) for one in body if not does_nothing(one)]

    @cached_property
    def head(self) -> list[ast.AST]:
        """What is evaluated where it stands."""
        if self.is_data:
            return [self.node]
        fields = (value for name, value in ast.iter_fields(self.node) if name != "body")
        parts = (one for value in fields for one in (value if isinstance(value, list) else [value]))
        return [part for part in parts if isinstance(part, ast.AST)]

    @cached_property
    def head_key(self) -> str:
        """Comments and layout make no difference to it."""
        return digest(ascii([self.name, type(self.node).__name__, *map(ast.dump, self.head)]))

    @cached_property
    def head_words(self) -> set[str]:
        return words_of(
            [self.node.args, *self.node.decorator_list]
            if isinstance(self.node, FUNCTIONS)
            else self.head
        )

    @cached_property
    def body(self) -> list[Statement]:
        return list(statements_in(self.node)) if self.is_function else []

    @cached_property
    def body_key(self) -> str:
        return digest(ascii([one.key for one in self.body]))

    @property
    def key(self) -> str:
        return self.head_key + self.body_key

    @cached_property
    def body_words(self) -> set[str]:
        return words_of(one.head for one in self.body)

    @cached_property
    def type_words(self) -> set[str]:
        """Of its annotations, from which a library such as pydantic may make objects."""
        nodes = (node for part in self.head for node in ast.walk(part))
        types = [
            getattr(self.node, "returns", None),
            *(getattr(n, "annotation", None) for n in nodes),
        ]
        return {word.lstrip("'") for word in words_of(filter(None, types)) if word.lstrip("'")}

    @cached_property
    def entries(self) -> dict[str, set[str]] | None:
        """If it is a dict whose keys are texts, the words of each value."""
        if not isinstance(value := getattr(self.node, "value", None), ast.Dict):
            return None
        keys = [getattr(key, "value", None) for key in value.keys]
        if not all(isinstance(key, str) for key in keys):
            return None
        return {str(key): words_of([one]) for key, one in zip(keys, value.values, strict=True)}

    @cached_property
    def calls(self) -> set[str]:
        """The functions that its head calls, decorators among them."""
        return _called_in([self.node, *_evaluated(self.head, _is_function)])

    @cached_property
    def is_plain(self) -> bool:
        """Whether importing it only binds its names, apart from what it calls."""
        return all(map(_changes_nothing, _evaluated(self.head, _is_function)))

    @cached_property
    def only_returns(self) -> bool:
        """Whether calling it leaves nothing else behind, as with a decorator that only wraps."""
        nodes = _evaluated(vars(self.node)["body"], _is_wrapper)
        calls = _called_in(nodes)
        return all(map(_changes_nothing, nodes)) and all(map(WITHOUT_EFFECT.fullmatch, calls))

    @cached_property
    def stores(self) -> set[str]:
        """The names into whose attributes or items it assigns, as `os` in `os.environ[k] = v`."""
        places = (n for n in ast.walk(self.node) if isinstance(n, ast.Attribute | ast.Subscript))
        texts = (ast.unparse(node) for node in places if not _changes_nothing(node))
        return {re.split(r"\W", text)[0] for text in texts} - {"self"}

    @cached_property
    def bases(self) -> list[list[str]]:
        """The parts of each one's name."""
        texts = map(ast.unparse, getattr(self.node, "bases", ()))
        return [text.partition("[")[0].split(".") for text in texts]

    @cached_property
    def filled(self) -> set[str]:
        """The names of what it may add to, as to a registry."""
        found = set()
        for node in ast.walk(self.node):
            is_stored = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
            if is_stored or (isinstance(node, ast.Attribute) and _ADDS.match(node.attr)):
                found |= words_of([vars(node)["value"]])
        return {word.lstrip("[.").partition(" ")[0] for word in found}


class Module:
    def __init__(self, text: str) -> None:
        tree = parsed(text)
        # A text that is no Python counts as one statement, which may do anything.
        body = tree.body if tree else ast.parse(f"run({text!a})").body
        imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
        others = (node for node in body if node not in imports and not does_nothing(node))
        self.members = [Definition(node, None) for node in others]
        self.docstring = ast.get_docstring(tree) if tree and "__doc__" in text else None
        self.imports = [one for node in imports for _, one in _imports_of(node)]
        """Those that it always makes."""
        counts = Counter(re.findall(r"\w+", text))
        named = (pair for node in imports for pair in _imports_of(node))
        self.unused = {one for name, one in named if one.name and counts[name] == 1}
        """Those that it makes for their effects alone."""
        self.bindings: dict[str, list[Definition | Import]] = defaultdict(list)
        """By name. `*` has the imports of all names."""
        everywhere = len(re.findall(r"\bimport\b", text)) > len(imports)
        for node in _all_statements(body) if everywhere else imports:
            for name, one in _imports_of(node):
                self.bindings[name].append(one)
        for member in self.members:
            for name in member.names:
                self.bindings[name].append(member)
        self.bindings = dict(self.bindings)

    @cached_property
    def definitions(self) -> list[Definition]:
        """With the members of its classes."""
        found = list(self.members)
        for one in found:
            found += one.members
        return found

    @cached_property
    def by_name(self) -> dict[str, list[Definition]]:
        found = defaultdict(list)
        for one in self.definitions:
            found[one.name].append(one)
        return dict(found)

    def at(self, line: int) -> Definition | None:
        """The function or the data in which that line is."""
        for one in (one for one in self.definitions if not one.is_class):
            if one.line <= line <= (one.node.end_lineno or 0):
                return one
        return None


@lru_cache(maxsize=8192)
def module_of(text: str) -> Module:
    return Module(text)


def words_of(nodes: Iterable[ast.AST]) -> set[str]:
    """Without those of annotations."""
    words, waiting = set(), [(node, "") for node in nodes]
    for node, mark in waiting:
        if isinstance(node, ast.Name):
            words.add(mark + node.id)
        elif isinstance(node, ast.Attribute):
            root = node.value
            while isinstance(root, ast.Attribute):
                root = root.value
            words.add(f"{mark}.{node.attr} {getattr(root, 'id', '')}".rstrip())
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, str) and len(node.value) < LONGEST_TEXT:
                words.add(f"'{node.value}")
        elif isinstance(node, ast.Import | ast.ImportFrom):
            words.update(name for name, _ in _imports_of(node))
        for given in _passed_on(node):
            if isinstance(given, ast.Name | ast.Attribute) and _DOTTED.fullmatch(
                name := ast.unparse(given)
            ):
                words.add(f"*{name}")
        skipped = [getattr(node, name, None) for name in ("annotation", "returns")]
        for child in (child for child in ast.iter_child_nodes(node) if child not in skipped):
            is_indexed = isinstance(node, ast.Subscript) and child is node.value
            waiting.append((child, "[" if is_indexed else ""))
    return words


def _passed_on(node: ast.AST) -> list[ast.expr | None]:
    if isinstance(node, ast.Attribute):
        return [node.value] if node.attr == "__dict__" else []
    if isinstance(node, ast.Subscript):
        return []
    return [
        getattr(node, "value", None),
        *getattr(node, "elts", ()),
        *(node.args if isinstance(node, ast.Call) else ()),
    ]


def _evaluated(nodes: Iterable[ast.AST], is_deferred: Callable[[ast.AST], bool]) -> list[ast.AST]:
    """With all that is in them, but for the bodies of some functions."""
    found = list(nodes)
    for node in found:
        skipped = "body" if is_deferred(node) else None
        for value in (value for name, value in ast.iter_fields(node) if name != skipped):
            parts = value if isinstance(value, list) else [value]
            found += [part for part in parts if isinstance(part, ast.AST)]
    return found


def _is_function(node: ast.AST) -> bool:
    return isinstance(node, (*FUNCTIONS, ast.Lambda))


def _is_wrapper(node: ast.AST) -> bool:
    return _is_function(node) and vars(node)["args"].vararg is not None


def _called_in(nodes: Sequence[ast.AST]) -> set[str]:
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    called += [one for node in nodes for one in getattr(node, "decorator_list", ())]
    texts = (ast.unparse(getattr(one, "func", one)) for one in called)
    return set(map(_name_of_call, texts))


def _name_of_call(text: str) -> str:
    """Its last part, unless that would pass for a builtin. All of pytest's go by `pytest`."""
    if text.startswith("pytest."):
        return "pytest"
    name = text.rpartition(".")[2]
    return text if name in vars(builtins) and text != "torch.compile" else name


def _changes_nothing(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute | ast.Subscript):
        return isinstance(node.ctx, ast.Load) or getattr(node, "attr", "") in WRAPPER_ASSIGNMENTS
    return not isinstance(node, ast.stmt) or isinstance(node, _PLAIN) or does_nothing(node)


def is_never_run(node: ast.stmt) -> bool:
    """By importing its file."""
    is_guard = isinstance(node, ast.If) and not node.orelse
    return is_guard and bool(_NEVER_AT_IMPORT.fullmatch(ast.unparse(vars(node)["test"])))


def _imports_of(node: ast.AST) -> Iterator[tuple[str, Import]]:
    """Each with the name that it binds. `import a.b` binds `a` to both."""
    if isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            yield alias.asname or alias.name, Import(module, alias.name, node.lineno)
    elif isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            for module in dict.fromkeys([alias.name] if alias.asname else [top, alias.name]):
                yield alias.asname or top, Import(module, None, node.lineno)


def _all_statements(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in body:
        yield node
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _all_statements(getattr(node, block, ()))


def _bound_in(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            names.add(node.name)
    return names
