"""Comparing or ranking Python functions, each in processes of its own."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from .._util.errors import TorchpaceError
from .._util.files import TemporaryFolder
from .._util.masking import masked
from .._util.text import one_line, parse_seconds, parse_share
from ..config.settings import parse_settings
from ..envs.existing import this_process
from ..history.asv_files import machine_name
from ..measure.outcomes import CaseError
from ..measure.processes import IMPORT_TIMEOUT
from ..measure.servers import RestartPolicy
from ..measure.sides import Side
from ..measure.stopping import StoppingRule, usual_budget
from ..measure.target import Source
from ..project.options import parsed
from ..protocol.cases import Case, cases_of
from ..stats.comparison import Report
from ..stats.standings import Ranking
from ..stats.verdicts import DecisionRule
from ..worker.adapters import function as source
from .cases import compare_case, explain_case
from .ranking import rank_case, ranking_of
from .sides import ComparisonSetup

Function = Callable[[], object]

UNSENDABLE = (
    "The function {} can't be sent to a worker process: {}. What it refers to has to be picklable "
    "or importable. Create open files, locks and connections inside it, or leave them out."
)


def compare_functions(
    old: Function,
    new: Function,
    threshold: str | float | None = None,
    budget: str | float | None = None,
    precision: str | float | None = None,
    explain: bool = False,
) -> Report:
    names = [_checked_name(old), _checked_name(new)]
    labels = names if len({*names, "<lambda>"}) == 3 else ["old", "new"]
    (case,) = cases_of(source.benchmark(labels[1] if names[1] == "<lambda>" else names[1]))
    stopping = _stopping(case, threshold, budget, precision)
    with _sides(case, dict(zip(labels, (old, new), strict=True))) as (sides, restarts):
        compared = (partial(explain_case, only_slower=True) if explain else compare_case)(
            case, sides, stopping, restarts
        )
        for side in sides if compared.verdict == "failed" else ():
            _require_loadable(side, case.name)
    compared.machine = machine_name()
    report = ComparisonSetup(sides, [case]).empty_report()
    report.cases = [compared]
    return masked(report)


def rank_functions(
    functions: Sequence[Function] | Mapping[str, Function],
    threshold: str | float | None = None,
    budget: str | float | None = None,
    precision: str | float | None = None,
) -> Ranking:
    listed = list(functions.values() if isinstance(functions, Mapping) else functions)
    if len(listed) < 2 or not all(map(callable, listed)):
        raise TorchpaceError(
            "rank takes two or more functions, or one dict of them by name. To time a call, pass "
            "`lambda: f(x)` in place of `f(x)`."
        )
    names = list(map(_checked_name, listed))
    labels = [
        name if names.count(name) == 1 and name != "<lambda>" else f"{name.strip('<>')} {number}"
        for number, name in enumerate(names, 1)
    ]
    labels = list(map(str, functions)) if isinstance(functions, Mapping) else labels
    (case,) = cases_of(source.benchmark("function"))
    stopping = _stopping(case, threshold, budget, precision)
    with _sides(case, dict(zip(labels, listed, strict=True))) as (sides, restarts):
        variants = rank_case(case, sides, stopping, restarts)
        failed = {variant.variant for variant in variants if variant.verdict == "failed"}
        for side in (side for side in sides if side.label in failed):
            _require_loadable(side, case.name)
    for variant in variants:
        variant.name, variant.machine = variant.variant, machine_name()
    return ranking_of(variants, sides)


def _stopping(case: Case, threshold: object, budget: object, precision: object) -> StoppingRule:
    share = parsed("threshold", threshold, parse_share) or parse_settings({}).threshold
    width = parsed("precision", precision, parse_share)
    seconds = parsed("budget", budget, parse_seconds) or usual_budget(share, width)
    return StoppingRule(DecisionRule(share, 1, case.metric), seconds, math.inf, precision=width)


@contextmanager
def _sides(
    case: Case, functions: Mapping[str, Function]
) -> Iterator[tuple[list[Side], RestartPolicy]]:
    with TemporaryFolder() as scratch, ExitStack() as stack:
        sides = []
        for at, (label, function) in enumerate(functions.items()):
            folder = Path(scratch, str(at))
            try:
                source.save(function, case.name, folder)
            except OSError:
                raise
            except Exception as error:  # an object's own __reduce__ may raise anything
                reason = one_line(str(error)).rstrip(".")
                raise TorchpaceError(UNSENDABLE.format(label, reason)) from None
            side = Side(this_process(label), Source("function", folder))
            sides.append(stack.enter_context(closing(side)))
        restarts = RestartPolicy()
        restarts.restart([side.pool for side in sides])
        yield sides, restarts


def _checked_name(function: Function) -> str:
    inner: object = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    name = str(getattr(inner, "__name__", type(inner).__name__))
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(is_lazy(inner) for is_lazy in kinds):
        raise TorchpaceError(
            f"Calling {name} doesn't run its body. Wrap it in a function that does, such as "
            f"`lambda: list({name}())` or `lambda: asyncio.run({name}())`."
        )
    try:
        inspect.signature(getattr(function, "forward", function), follow_wrapped=False).bind()
    except TypeError as error:
        raise TorchpaceError(
            f"{name} is called without arguments, and is {error}. Give it them with "
            "a lambda or functools.partial."
        ) from None
    except ValueError:  # many built-in functions have no signature
        pass
    return name


def _require_loadable(side: Side, name: str) -> None:
    """A function that raises is a failed case. One that never arrived is the caller's to mend."""
    try:
        side.ask_once("load", IMPORT_TIMEOUT, name=name)
    except CaseError as error:
        raise TorchpaceError(UNSENDABLE.format(side.label, error.reason.rstrip("."))) from None
