"""Comparing or ranking Python functions, each in processes of its own."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import cast

from .._util.errors import TorchpaceError
from .._util.files import TemporaryFolder
from .._util.limits import Deadline
from .._util.masking import masked
from .._util.text import one_line
from ..config.settings import parse_settings
from ..engine.executor import LocalExecutor
from ..engine.interfaces import Context, Job, SamplingOptions, SideSpec
from ..engine.policies import SequentialPolicy
from ..engine.runner import Runner
from ..envs.existing import this_process
from ..history.asv_files import machine_name
from ..plan.planner import Planner
from ..plan.request import CommonOptions
from ..processes.failures import CaseError
from ..processes.side import WorkerSide
from ..protocol.cases import Case, cases_of
from ..sources.function import FunctionSource
from ..stats.comparison import Report
from ..stats.standings import Ranking
from ..worker.patches import Fingerprints
from .explain import add_causes
from .rank import ranking_jobs, ranking_of
from .two_sides import compare_cases, report_of

PythonFunction = Callable[[], object]

UNSENDABLE = (
    "The function {} can't be sent to a worker process: {}. What it refers to has to be picklable "
    "or importable. Create open files, locks and connections inside it, or leave them out."
)
SAMPLING = SamplingOptions(timeout=math.inf)


def compare_functions(
    old: PythonFunction, new: PythonFunction, options: CommonOptions, explain: bool = False
) -> Report:
    names = [_checked_name(old), _checked_name(new)]
    labels = names if len({*names, "<lambda>"}) == 3 else ["old", "new"]
    name = labels[1] if names[1] == "<lambda>" else names[1]
    with _planned(name, dict(zip(labels, (old, new), strict=True)), options) as planned:
        runner, sides, policies = planned
        gating = {case: replace(policy, gates=True) for case, policy in policies.items()}
        results = compare_cases(runner, gating, sides, SAMPLING)
        for side in sides if results[0].compared.verdict == "failed" else ():
            runner.ask(partial(_require_loadable, name), Job([side]))
        if explain:
            add_causes(runner, [one for one in results if one.compared.verdict == "slower"])
        return masked(report_of(runner, sides, (result.compared for result in results)))


def rank_functions(
    functions: Sequence[PythonFunction] | Mapping[str, PythonFunction], options: CommonOptions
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
    with _planned("function", dict(zip(labels, listed, strict=True)), options) as planned:
        runner, sides, policies = planned
        variants, sampling = dict.fromkeys(policies, sides), replace(SAMPLING, first_use=True)
        ranking = ranking_of(runner, ranking_jobs(runner, variants, policies, sampling))
        failed = {variant.variant for variant in ranking.cases if variant.verdict == "failed"}
        for side in (side for side in sides if side.label in failed):
            runner.ask(partial(_require_loadable, "function"), Job([side]))
    for variant in ranking.cases:
        variant.name = variant.variant
    return ranking


@contextmanager
def _planned(
    name: str, functions: Mapping[str, PythonFunction], options: CommonOptions
) -> Iterator[tuple[Runner, list[SideSpec], dict[Case, SequentialPolicy]]]:
    planner = Planner(parse_settings({}), options, typed=True)
    executor = LocalExecutor({"machine": machine_name()})
    with TemporaryFolder() as scratch, Runner(executor, Deadline()) as runner:
        sides = []
        for at, (label, function) in enumerate(functions.items()):
            source = FunctionSource(name, scratch / str(at))
            _save(source, label, function, {})
            sides.append(SideSpec(label, str(at), this_process(label), [source]))
        runner.start(sides)
        for side, function in zip(sides, functions.values(), strict=True):
            imported = runner.ask(partial(_module_state, name), Job([side]))
            _save(cast(FunctionSource, side.sources[0]), side.label, function, imported)
        cases = planner.with_checks([*cases_of(runner.discover(sides[0])[0])], code_differs=False)
        yield runner, sides, planner.policies(cases, runner, sides)


def _save(
    source: FunctionSource, label: str, function: PythonFunction, imported: Fingerprints
) -> None:
    try:
        source.save(function, imported)
    except OSError:
        raise
    except Exception as error:  # an object's own __reduce__ may raise anything
        reason = one_line(str(error)).rstrip(".")
        raise TorchpaceError(UNSENDABLE.format(label, reason)) from None


def _module_state(
    name: str, job: Job, sides: Sequence[WorkerSide], context: Context
) -> Fingerprints:
    with suppress(CaseError):  # its pairs meet the same error, and report it
        return dict(sides[0].processes.ask_once("module_state", name=name)["fingerprints"])
    return {}


def _checked_name(function: PythonFunction) -> str:
    inner: object = function
    while isinstance(inner, partial):
        inner = inner.func
    name = str(getattr(inner, "__name__", type(inner).__name__))
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise TorchpaceError(
            f"Calling {name} doesn't run its body. Wrap it in a function that does, such as "
            f"`lambda: list({name}())`."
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


def _require_loadable(name: str, job: Job, sides: Sequence[WorkerSide], context: Context) -> None:
    """A function that raises is a failed case. One that never arrived is the caller's to mend."""
    try:
        sides[0].processes.ask_once("load", name=name)
    except CaseError as error:
        raise TorchpaceError(UNSENDABLE.format(sides[0].label, error.reason.rstrip("."))) from None
