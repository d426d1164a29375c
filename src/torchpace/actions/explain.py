"""Finding the cause of a change, with traces and a script that shows it by itself."""

import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from .._util.files import TemporaryFolder, write_atomically
from .._util.limits import OutOfTime
from .._util.masking import masked
from ..causes.explanation import Explanation, Reproduction, differences, leading
from ..causes.recorded import recorded_for
from ..causes.reproducer import script
from ..config import Config
from ..engine.interfaces import Context, Job, Profiler, SideSpec, source_of
from ..engine.runner import Result, Runner
from ..processes.side import Side, SideFailed
from ..processes.target import Target
from ..protocol.cases import Case, cases_of
from ..sources.asv_suite import AsvSuite
from ..stats.comparison import CHANGED, Comparison
from ..stats.verdicts import DecisionRule

logger = logging.getLogger(__name__)

UNCHANGED = {
    "same": "nothing to explain: the change is within the threshold",
    "unsure": "nothing is blamed: it is not sure that there is a change",
}
ALONE = {
    "same": "by itself the operator takes the same time on both sides",
    "unsure": "its times were too noisy to tell",
    **dict.fromkeys(CHANGED, "by itself the operator changed the other way"),
}
"""Why a script counts as not reproducing a change, by its own verdict."""

T = TypeVar("T")


def add_causes(runner: Runner, results: Sequence[Result], stacks: bool = False) -> None:
    """To their comparisons. `stacks` samples Python's even where operators explain all."""
    changed = {one.follow_up(): one for one in results if one.compared.verdict in CHANGED}
    for result in changed.values():
        ratio = f" {result.compared.ratio:#.3g}" if result.compared.ratio else ""
        logger.info(f"Profiling {result.case.name}: {result.compared.verdict}{ratio}")
    work = partial(_explain, {one.case: one.compared for one in changed.values()}, stacks)
    found = {job.case: done.value for job, done in runner.perform(work, list(changed))}
    for result in results:
        case, compared = result.case, result.compared
        if compared.verdict in CHANGED:
            late = Explanation(cause="not profiled: the time of --total ran out")
            explanation = found.get(case, late)
        elif compared.verdict in UNCHANGED and not (case.check or case.role):
            explanation = Explanation(cause=UNCHANGED[compared.verdict])
        else:
            continue
        _add_environment(explanation, list(map(runner.install, result.job.sides)))
        for name, value in explanation:
            setattr(compared, name, value)


def write_traces(runner: Runner, results: Sequence[Result], folder: Path) -> list[Path]:
    written = []
    for result in results:
        compared = result.compared
        if not compared.pairs or (compared.check and not compared.cause):
            continue
        texts = _ask(runner, _traces, result) or ()
        for when, text in zip(("before", "after"), texts, strict=False):
            if text:
                written.append(folder.absolute() / f"{file_stem(compared.name)}.{when}.json")
                write_atomically(written[-1], _masked_trace(text))
    if not written:
        logger.warning("No trace: no case has timed calls or steps that use torch.")
    return written


def reproduction_of(runner: Runner, result: Result, config: Config) -> Reproduction | None:
    """The leading operator by itself or, if that shows nothing, the one that calls it."""
    compared, settings = result.compared, config.settings
    if compared.check or not (operator := leading(compared.operators)) or not operator.sites:
        return None
    site = operator.sites[0]
    at, inputs = (0, site.inputs_before) if site.inputs_after is None else (1, site.inputs_after)
    tried = []
    with suppress(OutOfTime):
        for recipe in (
            _ask(runner, partial(_recipes, at, operator.name, inputs or ""), result) or ()
        ):
            device = recipe.get("device", result.case.device)
            device = f"cuda:{settings.gpu}" if device == "cuda" else device
            text = script(recipe, device, recipe.get("threads", settings.threads))
            alone = _compare_script(runner, text, result, config)
            found = Reproduction(
                operator=f"aten::{recipe['name']}",
                reproduces=alone.verdict == compared.verdict,
                ratio=alone.ratio,
                script=text,
            )
            if found.reproduces:
                return found
            found.reason = ALONE.get(alone.verdict) or alone.reason
            tried.append(found)
    return next(iter(tried), None)


def file_stem(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-")[:150]


def _add_environment(explanation: Explanation, targets: Sequence[Target]) -> None:
    """torch's packages come first, then facts of the build, its flags, and other packages."""
    packages = differences(*(target.packages for target in targets))
    versions = (target.packages.get("torch") for target in targets)
    explanation.recorded = recorded_for(explanation.operators, *versions)
    facts = dict(sorted(explanation.environment.items(), key=lambda fact: fact[0].isupper()))
    main = {name: packages[name] for name in packages if name.startswith("torch")}
    others = {name: packages[name] for name in packages if name not in facts}
    explanation.environment = main | facts | others


def _masked_trace(text: str) -> str:
    try:
        return json.dumps(masked(json.loads(text)))
    except ValueError:  # the profiler doesn't escape every label
        return masked(text)


def _compare_script(runner: Runner, text: str, result: Result, config: Config) -> Comparison:
    with TemporaryFolder() as folder:
        (suite := folder / "suite").mkdir()
        (suite / "__init__.py").touch()
        (suite / "script.py").write_text(text)
        sources = [AsvSuite(suite, config.launch_method)]
        sides = [
            SideSpec(s.label, f"{s.key} {suite}", s.environment, sources) for s in result.job.sides
        ]
        runner.start(sides)
        (case,) = cases_of(runner.discover(sides[1])[0])
        policy = result.job.policies[result.case]
        rule = DecisionRule(policy.rule.threshold, 1, case.metric)
        policies = {case: replace(policy, rule=rule, budget=policy.budget / result.case.budgets)}
        (alone,) = runner.measure(runner.jobs(policies, sides, result.job.options), purpose=None)
    return alone.compared


def _ask(runner: Runner, question: Callable[[Profiler[Any]], T], result: Result) -> T | None:
    for _, done in runner.perform(partial(ask_profiler, question), [result.follow_up()]):
        if not isinstance(done.value, str):
            return done.value
        logger.warning(f"{result.case.name} {done.value}")
    return None


def ask_profiler(
    question: Callable[[Profiler[Any]], T], job: Job, sides: Sequence[Side[Any]], context: Context
) -> T | str:
    """A text says what went wrong."""
    try:
        return question(source_of(job).profiler(job, sides, context))
    except SideFailed as failure:
        return f"could not be profiled on {failure.side.label}: {failure.problem.reason}"


def _explain(
    compared: Mapping[Case, Comparison],
    stacks: bool,
    job: Job,
    sides: Sequence[Side[Any]],
    context: Context,
) -> Explanation:
    found = ask_profiler(lambda one: one.explain(compared[job.case], stacks), job, sides, context)
    return Explanation(cause=found) if isinstance(found, str) else found


def _traces(profiler: Profiler[Any]) -> list[str | None]:
    return list(map(profiler.trace, profiler.sides))


def _recipes(at: int, operator: str, inputs: str, profiler: Profiler[Any]) -> list[dict[str, Any]]:
    return profiler.recipes(profiler.sides[at], operator, inputs)
