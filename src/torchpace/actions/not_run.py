"""The changed functions that no case ran, which show where a benchmark is missing."""

import re
from collections.abc import Iterator, Sequence

from ..engine.interfaces import SideSpec
from ..plan.checksums import DOCS
from ..plan.impact import Impact
from ..protocol.cases import Case
from ..stats.comparison import ChangedFunction
from ..vcs.definitions import module_of
from ..vcs.tree import Tree

NEEDS_NO_BENCHMARK = re.compile(
    r"(^|/)(tests?/|bench(marks?)?/|test_|(\w+_test|conftest|setup)\.py)"
)


def not_run(
    impact: Impact, cases: Sequence[Case], sides: Sequence[SideSpec]
) -> list[ChangedFunction]:
    """None is listed if one of the cases may have run code that its trace doesn't show."""
    changed = list(_changed_functions(*map(impact.tree, sides)))
    for case in (case for case in cases if not case.check):
        if not changed or not (traced := impact.traced(case, sides)) or traced.coverage.is_opaque:
            return []
        ran, at_import = traced.coverage.ran, traced.coverage.at_import
        changed = [
            one
            for one in changed
            if one.name not in {*ran.get(one.file, ()), *at_import.get(one.file, ())}
        ]
    return changed


def _changed_functions(old: Tree, new: Tree) -> Iterator[ChangedFunction]:
    for path, blob in sorted(new.blobs.items()):
        is_code = path.endswith(".py") and not (
            DOCS.search(path) or NEEDS_NO_BENCHMARK.search(path)
        )
        if is_code and blob != old.blobs.get(path):
            before = module_of(old.text(path)).by_name
            for one in sorted(module_of(new.text(path)).definitions, key=lambda one: one.line):
                if one.is_function and one.key not in [d.key for d in before.get(one.name, ())]:
                    yield ChangedFunction(name=one.name, file=path, line=one.line)
