"""Explaining one compared case, for `explain` and `compare --explain`."""

import re
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..analysis.comparison import Comparison, Report, compare
from ..analysis.explain import Explanation, Reproduction, differences, explain_change, leading
from ..analysis.reproducer import script
from ..measure.pairs import SideFailed
from ..measure.profiles import Profiling
from ..measure.sampling import StoppingRule, measure
from ..measure.sides import RestartPolicy, Side
from ..protocol.cases import Case, cases_of, unquoted
from ..store.explanations import save_explanations
from ..store.machine import this_machine
from .contenders import Contest
from .workspace import Workspace

UNCHANGED = {
    "same": "nothing to explain: the change is within the threshold",
    "unsure": "nothing is blamed: it is not sure that there is a change",
}
ALONE = {
    "same": "by itself the operator takes the same time on both sides",
    "unsure": "its times were too noisy to tell",
    **dict.fromkeys(["slower", "faster"], "by itself the operator changed the other way"),
}
"""Why a script counts as not reproducing a change, by its own verdict."""


def explained(running: Contest, case: Case, plan: StoppingRule, compared: Comparison) -> Comparison:
    if compared.verdict in ("failed", "skipped"):
        return compared
    try:
        explanation = _explanation(running, case, plan, compared)
    except SideFailed as failure:
        cause = f"could not be profiled on {failure.side.label}: {failure.problem.reason}"
        explanation = Explanation(cause=cause)
    packages = differences(*(side.installation.packages for side in running.sides))
    main = {name: packages[name] for name in packages if name.startswith("torch")}
    facts = explanation.environment
    flags = {name: facts[name] for name in facts if name.isupper()}
    explanation.environment = {**main, **{n: facts[n] for n in facts if n not in flags}, **flags}
    explanation.environment |= {n: v for n, v in packages.items() if n not in facts}
    return compared.model_copy(update=dict(explanation))


def _explanation(
    running: Contest, case: Case, plan: StoppingRule, compared: Comparison
) -> Explanation:
    if compared.verdict in UNCHANGED:
        return Explanation(cause=UNCHANGED[compared.verdict])
    if not (case.timed and compared.before and compared.ratio):
        return Explanation(cause="only time_ benchmarks are broken down by operator")
    profiling = Profiling(case, running.sides, plan.timeout, running.renewal)
    found = profiling.profiles(compared.before)
    if not found.pairs:
        return Explanation(cause="the benchmark runs no torch code to profile")
    change = compared.before * (compared.ratio - 1)
    explanation = explain_change(found.pairs, change, differences(*found.counts))
    explanation.environment = differences(*found.facts)
    return explanation


def reproduction(
    workspace: Workspace, running: Contest, case: Case, plan: StoppingRule, compared: Comparison
) -> Reproduction | None:
    """The leading operator by itself or, if that shows nothing, the one that calls it."""
    operator = leading(compared.operators)
    if operator is None or not operator.sites:
        return None
    site = operator.sites[0]
    side, inputs = running.sides[1], site.inputs_after
    if inputs is None:
        side, inputs = running.sides[0], site.inputs_before or ""
    profiling = Profiling(case, running.sides, plan.timeout, running.renewal)
    params = dict(zip(case.benchmark["param_names"], map(unquoted, case.params), strict=True))
    device = params.get("device", "cpu").lower()
    device = f"cuda:{workspace.settings.gpu}" if device == "cuda" else device
    tried = []
    for recipe in profiling.recipes(side, operator.name, inputs):
        text = script(recipe, device, workspace.settings.threads)
        alone = _compare_script(text, running, plan)
        tried.append(
            Reproduction(
                operator=f"aten::{recipe['name']}",
                reproduces=alone.verdict == compared.verdict,
                ratio=alone.ratio,
                reason=ALONE.get(alone.verdict) or alone.reason,
                script=text,
            )
        )
        if tried[-1].reproduces:
            return tried[-1].model_copy(update={"reason": None})
    return next(iter(tried), None)


def _compare_script(text: str, running: Contest, plan: StoppingRule) -> Comparison:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        suite = Path(folder, "suite")
        suite.mkdir()
        (suite / "__init__.py").touch()
        (suite / "script.py").write_text(text)
        sides = [Side(side.label, side.installation, suite) for side in running.sides]
        for side in sides:
            stack.callback(side.stop)
        renewal = RestartPolicy(running.renewal.rng)
        renewal.renew(sides)
        (case,) = cases_of(sides[1].discover()[0])
        plan = replace(plan, rule=replace(plan.rule, comparisons=1))
        measured = measure(case, sides, plan, renewal)
    return compare(case.name, measured, (sides[0].label, sides[1].label), plan.rule)


def store(workspace: Workspace, running: Contest, report: Report) -> None:
    """Only what compares two commits as they are has a place in a history."""
    if running.of_commits:
        for machine in dict.fromkeys(case.machine for case in report.cases):
            own = report.model_copy(
                update={"cases": [c for c in report.cases if c.machine == machine]}
            )
            folder = workspace.results_dir / (machine or this_machine()["machine"])
            save_explanations(folder, workspace.entries()[0].name, own)


def file_stem(case: Case) -> str:
    return re.sub(r"[^\w.]+", "-", case.name).strip("-")[:150]
