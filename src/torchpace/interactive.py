"""The API, with reports that show themselves at a prompt and in a notebook."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._util.errors import TorchpaceError
from ._util.files import cleaning_up
from .actions.compare import compare as compare_suite
from .actions.functions import PythonFunction, compare_functions, rank_functions
from .plan.request import CONFIG, CommonOptions, SideArgs
from .report.compare_document import compare_document
from .report.html import to_html
from .report.rank_document import rank_document
from .report.terminal import to_text
from .stats import comparison, standings

StrPath = str | os.PathLike[str]

FOR_FUNCTIONS = ("threshold", "budget", "precision", "checks")
TWO_VALUES = ("torch", "modes", "pythons", "commands")


class Report(comparison.Report):
    """Its attributes are the keys of `compare --json`."""

    def __repr__(self) -> str:
        return to_text(compare_document(self))

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return to_html(compare_document(self))


class Ranking(standings.Ranking):
    """Its attributes are the keys of `rank --json`."""

    def __repr__(self) -> str:
        return to_text(rank_document(self))

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return to_html(rank_document(self))


@cleaning_up()
def rank(
    *functions: PythonFunction | Mapping[str, PythonFunction],
    threshold: str | float | None = None,
    budget: str | float | None = None,
    precision: str | float | None = None,
) -> Ranking:
    """Put functions that take no arguments in order of their time. The first is the baseline.

    One dict in their place gives them names.
    """
    given: Any = functions[0] if len(functions) == 1 else functions
    listed = given if isinstance(given, Mapping | list | tuple) else [given]
    options = CommonOptions(threshold=threshold, budget=budget, precision=precision)
    return Ranking(**dict(rank_functions(listed, options)))


@cleaning_up()
def compare(
    a: PythonFunction | str | None = "",
    b: PythonFunction | str | None = "",
    *,
    threshold: str | float | None = None,
    budget: str | float | None = None,
    precision: str | float | None = None,
    explain: bool = False,
    pythons: Sequence[StrPath] | None = None,
    python: StrPath | None = None,
    torch: Sequence[str] | None = None,
    package: Sequence[StrPath] | None = None,
    with_: str | Sequence[str] | None = None,
    modes: Sequence[str] | None = None,
    command: str | Sequence[StrPath] | None = None,
    commands: Sequence[str] | None = None,
    metric: str | Sequence[str] | None = None,
    read_only: Sequence[StrPath] | None = None,
    writable: Sequence[StrPath] | None = None,
    build: bool | None = None,
    force: bool | None = None,
    bench: str | Sequence[str] | None = None,
    preset: str | None = None,
    checks: bool | None = None,
    device: str | None = None,
    environment: str | None = None,
    config: StrPath | None = None,
) -> Report:
    """Say whether `b` is slower than `a`.

    They are two functions that take no arguments, or revisions as `torchpace compare` takes them.
    The other arguments are that command's options. For functions, only `threshold`, `budget`,
    `precision`, `checks` and `explain` apply. Raises TorchpaceError where the command would give an
    error.
    """
    given = dict(locals())
    if callable(a) and callable(b):
        for name in given.keys() - {"a", "b", "explain", *FOR_FUNCTIONS}:
            if given[name] is not None:
                raise TorchpaceError(f"`{name}` applies to a suite, not to two functions.")
        options = CommonOptions(**{name: given[name] for name in FOR_FUNCTIONS})
        return Report(**dict(compare_functions(a, b, options, explain)))
    results = a is None and b is None  # of two calls that return nothing
    if not (isinstance(a, str | None) and isinstance(b, str | None)) or (b and not a) or results:
        raise TorchpaceError(
            f"compare takes two functions or two revisions, and got {type(a).__name__} and "
            f"{type(b).__name__}. To time a call, pass `lambda: f(x)` in place of `f(x)`."
        )
    options = CommonOptions(
        config=Path(config or CONFIG),
        bench=[bench] if isinstance(bench, str) else bench,
        preset=preset,
        checks=checks,
        device=device,
        environment=environment,
        python=None if python is None else os.fspath(python),
        threshold=threshold,
        budget=budget,
        precision=precision,
        command=None if command is None else _words(command),
        metric=_words(metric or ()),
        read_only=_words(read_only or ()),
        writable=_words(writable or ()),
        build=bool(build),
        force=bool(force),
        added=_words(with_ or ()),
    )
    args = SideArgs(
        revisions=tuple(filter(None, [a, b])),
        package=_values("package", package, "name", "old", "new"),
        **{name: _values(name, given[name], "old", "new") for name in TWO_VALUES},
    )
    return Report(**dict(compare_suite(options, args, explain)))


def _words(given: StrPath | Sequence[StrPath]) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def _values(name: str, values: Sequence[StrPath] | None, *meanings: str) -> tuple[str, ...]:
    if values is not None and (
        not isinstance(values, list | tuple) or len(values) != len(meanings)
    ):
        count = "two" if len(meanings) == 2 else "three"
        raise TorchpaceError(
            f"`{name}` is {values!r}. It takes {count} values: ({', '.join(meanings)})."
        )
    return tuple(map(str, values or ()))
