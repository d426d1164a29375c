"""What importing a project's modules does beyond binding names. That may affect any case."""

import sys
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter

from ..vcs.definitions import COMPILERS, WITHOUT_EFFECT, Definition, Import, Module, is_never_run
from ..vcs.program import Program


class ImportEffects:
    def __init__(self, program: Program, ran: Sequence[Definition], has_class_hooks: bool) -> None:
        """`ran` are the project's functions that ran at import. They go by their last name."""
        self._program, self._has_class_hooks = program, has_class_hooks
        functions = [one for one in ran if one.is_function]
        self._acting = frozenset(one.names[0] for one in functions if not one.only_returns)
        self._harmless = frozenset(one.names[0] for one in functions) - self._acting
        self._setting = {one.names[0] for one in functions if one.stores}
        self.registries = {name for one in functions for name in one.filled}
        """The names of what they may have added to."""

    def of(self, path: str) -> list[Definition]:
        """Those that may change anything, such as torch's settings or another module's function."""
        module = self._program.module(path)
        return _with_effects(module, self._harmless, self._acting, self._has_class_hooks)

    def only_registers(self, one: Definition) -> bool:
        """A library's decorator may also have that library call the function, as a hook."""
        others = one.calls - self._harmless - self._acting - {"pytest"}
        return not one.is_data and all(map(WITHOUT_EFFECT.fullmatch, others))

    def foreign_imports(self, paths: Collection[str], every_name: bool) -> Iterator[str]:
        """A library may patch another. A name that the project lacks ends the import."""
        program = self._program
        for path in paths:
            for one in program.imports_of(path)[1]:
                if every_name or one.module.partition(".")[0] not in sys.stdlib_module_names:
                    is_named = every_name or one in program.module(path).unused
                    is_named = is_named or bool(program.files_imported(path, one))
                    yield f"{one.module} {one.name}" if is_named else one.module

    def order_of_settings(self, paths: Collection[str]) -> list[object]:
        """For each patch or setting, what was imported before it and so may have missed it."""
        program, seen, order = self._program, set[str](), list[object]()
        settings = {path: [d for d in self.of(path) if self._is_setting(path, d)] for path in paths}

        def run(path: str) -> None:
            if path in seen or path not in settings:
                return
            seen.add(path)
            run(program.imports_of(path)[0][0])  # its package
            before: list[str] = []
            steps: list[Import | Definition] = [*program.module(path).imports, *settings[path]]
            for one in sorted(steps, key=attrgetter("line")):
                if isinstance(one, Definition):
                    order.append((one.head_key, sorted(seen), sorted(before)))
                    continue
                before.append(f"{one.module} {one.name}")
                for file in (files := program.files_imported(path, one)):
                    run(file)
                seen.update(() if files else [one.module])

        for path in paths if any(settings.values()) else ():
            run(path)
        return order

    def _is_setting(self, path: str, one: Definition) -> bool:
        """A call for its effect alone, or an assignment into what is not its module's own."""
        own = self._program.module(path).bindings
        is_foreign = any(isinstance(b, Import) for name in one.stores for b in own.get(name, ()))
        is_call = not (one.names or one.stores) and bool(one.calls)
        return one.is_data and (is_foreign or is_call or not self._setting.isdisjoint(one.calls))


@lru_cache(maxsize=8192)
def _with_effects(
    module: Module, harmless: frozenset[str], acting: frozenset[str], has_class_hooks: bool
) -> list[Definition]:
    def has_effects(one: Definition) -> bool:
        if one.names == ["__all__"] or is_never_run(one.node):
            return False
        calls = one.calls - harmless - (COMPILERS if one.is_function else set())
        is_registered = has_class_hooks and one.is_class and bool(one.head)
        is_harmless = acting.isdisjoint(one.calls) and all(map(WITHOUT_EFFECT.fullmatch, calls))
        return is_registered or not (one.is_plain and is_harmless)

    return list(filter(has_effects, module.definitions))
