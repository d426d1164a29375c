"""The definitions that a case may use in a revision: those that it ran, and all that they name.

A trace shows one way through the code. A branch that is taken now and then, a function that is
compiled from its text, and a constant show only in the words of the code that ran.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum

from ..vcs.definitions import COMPILERS, Definition, Import, is_never_run
from ..vcs.program import Binding, Program
from .coverage import Coverage
from .import_effects import ImportEffects

IMPLICIT = re.compile(r"(?i)__\w+__|forward|backward|(setup|teardown|pytest_)\w*")
"""Functions that Python, torch, asv or pytest call without being told."""
OTHER_CASE = re.compile(r"(?i)(time|timeraw|track|mem|peakmem)_|test")
DECLARED = {"params", "models"}
"""A benchmark class's tables, from which each case gets one entry."""
KNOWN_BASES = re.compile(r"Module|object|ABC|Generic|Protocol|NamedTuple|\w*(Enum|Error|Exception)")
"""Any other base from outside the project may call any method."""
AFFIX = re.compile(r"'([^\W_]\w*_|_[^\W_]\w*)")
"""As in `getattr(module, "fast_" + name, usual)`."""


class Use(IntEnum):
    NONE = 0
    HELD = 1
    """It is only in a table, or among a module's data. A function's body doesn't count."""
    INDEXED = 2
    """A statement that ran subscripts it. If a parameter is its key, the trace shows the entry."""
    NAMED = 3
    """A statement that ran names it."""
    ANY = 4
    """Code that the trace didn't see may do anything with it."""


Placed = tuple[str, Definition]
"""With its file."""


class Reach:
    def __init__(self, program: Program, coverage: Coverage, start_up: bool) -> None:
        """With `start_up`, all that importing does counts too."""
        self._program, self._coverage, self._start_up = program, coverage, start_up
        self.imported: dict[str, None] = {}
        """The modules, in the order in which they are imported."""
        self.words: dict[str, Use] = {}
        """The attributes and texts."""
        self._affixes: set[str] = set()
        self._uses: dict[Placed, Use] = {}
        self._names: dict[tuple[str, str], Use] = {}
        self._opened: set[str] = set()
        self._modules: set[str] = set()
        self._classes: dict[Placed, Use] = {}
        """Types are not known, so an attribute may mean a member of any of these two."""
        self._members: dict[str, list[Placed]] = defaultdict(list)
        self._entries: dict[str, list[tuple[str, set[str]]]] = defaultdict(list)
        self._registered: list[Placed] = []
        self._use_of_registered = Use.HELD
        self._waiting: list[tuple[str, Definition, Use]] = []
        at_import = [one for _, one in self._placed(coverage.at_import)]
        self._effects = ImportEffects(program, at_import, coverage.has_class_hooks)
        self._start()
        while self._waiting:
            self._visit(*self._waiting.pop())

    def keys(self) -> Iterator[object]:
        """Where these are the same for two revisions, the case runs the same code in both."""
        program, used = self._program, defaultdict(list)
        for (path, one), use in self._uses.items():
            body = one.body_key if self._has_body(path, one, use) else ""
            used[path].append((one.line, one.head_key, body, [m.names for m in one.members]))
        for path in sorted(used):
            yield path, [keys for _, *keys in sorted(used[path])]
        yield sorted(self.imported) if self._start_up else ()
        yield sorted(set(self._effects.foreign_imports(self.imported, self._start_up)))
        yield self._effects.order_of_settings(self.imported)
        for path, name in sorted(self._names):
            yield name, [binding.key for binding in program.bindings(path, name)]
        yield [text for path in sorted(self._modules) if (text := program.module(path).docstring)]

    def _start(self) -> None:
        coverage, program = self._coverage, self._program
        tests = [path for path in coverage.ran if re.search(r"\btest_|_test\.py", path)]
        configs = program.tree.by_name.get("conftest.py", ())
        above = [c for c in configs if any(t.startswith(posixpath.dirname(c)) for t in tests)]
        self._import([*coverage.entries, *above, *sorted(coverage.whole)])
        for path in (*coverage.entries, *above):
            self._enter_module(path)
            self._use(((path, d) for d in program.module(path).members if d.is_class), Use.HELD)
        for path in coverage.whole:
            self._use(((path, one) for one in program.module(path).definitions), Use.ANY)
            self._follow(path, program.module(path).bindings.keys() - {"*"}, Use.ANY)
        for path, one in self._placed(coverage.ran):
            self._use([(path, one)], Use.HELD if one.entries else Use.NAMED)
            self._follow(path, [f".{name}" for name in one.name.split(".")], Use.HELD)
        if self._start_up:
            self._use(self._placed(coverage.at_import), Use.HELD)

    def _placed(self, names: Mapping[str, Iterable[str]]) -> Iterator[Placed]:
        for path, own in names.items():
            by_name = self._program.module(path).by_name
            yield from ((path, one) for name in own for one in by_name.get(name, ()))

    def _use(self, definitions: Iterable[Placed], use: Use) -> None:
        self._waiting += [(path, one, use) for path, one in definitions]

    def _import(self, paths: Iterable[str]) -> None:
        for path in self._program.imported_by(paths, self.imported):
            for one in self._effects.of(path):
                if is_registered := self._effects.only_registers(one):
                    self._registered.append((path, one))
                self._use([(path, one)], self._use_of_registered if is_registered else Use.ANY)
            if self._start_up:
                definitions = self._program.module(path).definitions
                self._use(((path, one) for one in definitions if not one.is_function), Use.HELD)

    def _is_by_parameter(self, table: Definition) -> bool:
        """An empty one may be a registry, whose keys are the names of its functions."""
        keys = table.entries or [one.name for _, one in self._registered]
        return table.entries is not None and not self._coverage.params.isdisjoint(keys)

    def _has_body(self, path: str, one: Definition, use: Use) -> bool:
        return use > Use.HELD or one.name in self._coverage.at_import.get(path, ())

    def _visit(self, path: str, one: Definition, use: Use) -> None:
        skipped = self._coverage.ran.get(path, {}).get(one.name)
        if use == Use.INDEXED:
            use = Use.HELD if self._is_by_parameter(one) else Use.NAMED
        is_unseen = use == Use.NAMED and skipped is None
        if one.is_function and (is_unseen or (use and one.calls & COMPILERS)):
            use = Use.ANY
        if self._uses.get((path, one), Use.NONE) >= use:
            return
        self._uses[path, one] = use
        self._follow(path, one.head_words, use)
        self._follow(path, one.type_words, Use.HELD)
        if self._has_body(path, one, use):
            self._follow(path, one.body_words, use)
        if use > Use.HELD and one.is_function:
            self._follow(path, skipped or (), Use.ANY)
            self._enter_module(path)
        if one.owner:
            self._use([(path, one.owner)], min(use, Use.NAMED if one.is_function else Use.HELD))
        if one.is_class:
            self._enter_class(path, one, use)
        for key, words in (one.entries or {}).items():
            self._entries[key].append((path, words))
            self._follow(path, words, self.words.get(f"'{key}", Use.NONE))
        if use > Use.HELD and one.is_data and self._effects.registries.intersection(one.names):
            self._use_of_registered = Use.ANY
            self._use(self._registered, Use.ANY)

    def _follow(self, path: str, words: Iterable[str], use: Use) -> None:
        """`words` stand in that file."""
        for word in words:
            if word[0] == "*" or word == "globals":
                found = self._program.resolve(path, word[1:].split(".") if word[0] == "*" else ())
                for module in (b.path for b in found if b.path and not b.definition and use):
                    self._open(module)
                continue
            own = Use.INDEXED if word[0] == "[" and use == Use.NAMED else use
            if (word := word.removeprefix("["))[0] not in ".'":
                self._look_up(path, word, own)
                continue
            if word[0] == ".":
                word, _, root = word.partition(" ")
                if root and self._program.is_foreign(path, root):
                    continue
            if self.words.get(word, Use.NONE) < own:
                self.words[word] = own
                self._affixes.update([word] if AFFIX.fullmatch(word) else ())
                self._match(word, own)

    def _look_up(self, path: str, name: str, use: Use) -> None:
        bindings = self._program.bindings(path, name)
        if bindings and self._names.get((path, name), Use.NONE) < use:
            self._names[path, name] = use
            for binding in bindings:
                self._reach(binding, use)

    def _reach(self, binding: Binding, use: Use) -> None:
        if binding.path and binding.path not in self.imported and use > Use.HELD:
            self._import([binding.path])
        if binding.definition:
            self._use([(binding.path, binding.definition)], use)
        elif binding.path:
            self._enter_module(binding.path)

    def _match(self, word: str, use: Use) -> None:
        name = word[1:]
        for path in list(self._modules):
            self._match_in(path, word, use)
        for other in _meant_by(word, self._members):
            for path, member in self._members[other]:
                self._use_member(path, member, use)
        if word == ".__subclasses__" and use > Use.HELD:
            for path in self.imported:
                self._use(
                    ((path, d) for d in self._program.module(path).members if d.bases), Use.ANY
                )
        if word[0] == "'":
            for path, words in list(self._entries.get(name, ())):
                self._follow(path, words, use)
            for path in self._program.files_of("", name) if re.fullmatch(r"\w[\w.]*", name) else ():
                self._reach(Binding(path, None, path), use)

    def _match_in(self, path: str, word: str, use: Use) -> None:
        for name in _meant_by(word, self._program.names(path)):
            self._look_up(path, name, use)

    def _enter_module(self, path: str) -> None:
        """All its data counts, which `vars`, `getattr` or a library may read."""
        if path in self._modules:
            return
        self._modules.add(path)
        program = self._program
        for file in program.starred(path):
            self._enter_module(file)
        for name, own in program.module(path).bindings.items():
            imports = [one for one in own if isinstance(one, Import)]
            if name not in ("*", "__all__", "__version__"):
                found = [b.definition for b in program.bindings(path, name) if b.definition]
                is_data = any(one.is_data and not is_never_run(one.node) for one in found)
                if is_data or any(one.name not in (None, name) for one in imports):
                    self._look_up(path, name, Use.HELD)
                elif IMPLICIT.fullmatch(name):
                    self._look_up(path, name, Use.NAMED)
        for word, use in list(self.words.items()):
            self._match_in(path, word, use)

    def _open(self, path: str) -> None:
        """Any name may be looked up in a module that is passed on."""
        if path not in self._opened:
            self._opened.add(path)
            for name in self._program.names(path) - {"*", "__all__", "__version__"}:
                self._look_up(path, name, Use.HELD)

    def _enter_class(self, path: str, home: Definition, use: Use) -> None:
        is_new, self._classes[path, home] = (path, home) not in self._classes, use
        is_open = use > Use.HELD and self._has_foreign_base(path, home)
        for member in home.members:
            for name in member.names if is_new else ():
                self._members[name].append((path, member))
            uses = [self.words.get(mark + name, Use.NONE) for name in member.names for mark in ".'"]
            uses += [self.words[word] for word in self._affixes if _meant_by(word, member.names)]
            if not member.is_function:
                uses.append(Use.HELD)
            elif IMPLICIT.fullmatch(name := member.names[0]) or (
                is_open and not OTHER_CASE.match(name)
            ):
                uses.append(use)
            self._use_member(path, member, max(uses))

    def _use_member(self, path: str, member: Definition, use: Use) -> None:
        """A class that is only held has no instances, if it has an `__init__` that never ran."""
        assert member.owner is not None
        init = f"{member.owner.name}.__init__"
        if (
            self._classes[path, member.owner] == Use.HELD
            and init in self._program.module(path).by_name
        ):
            use = use if init in self._coverage.at_import.get(path, ()) else min(use, Use.HELD)
        if not DECLARED.isdisjoint(member.names) and path.startswith("/"):
            use = Use.HELD
        if use > Use.HELD or not member.is_function:
            self._use([(path, member)], use)

    def _has_foreign_base(self, path: str, home: Definition, depth: int = 20) -> bool:
        for parts in home.bases if depth else ():
            found = self._program.resolve(path, parts)
            own = [(b.path, b.definition) for b in found if b.definition and b.definition.is_class]
            if not (own or KNOWN_BASES.fullmatch(parts[-1])):
                return True
            if any(self._has_foreign_base(*one, depth - 1) for one in own):
                return True
        return False


def _meant_by(word: str, names: Collection[str]) -> list[str]:
    text = word[1:]
    if "_" in (text[:1], text[-1:]) and AFFIX.fullmatch(word):
        return [name for name in names if name.startswith(text) or name.endswith(text)]
    return [text] if text in names else []
