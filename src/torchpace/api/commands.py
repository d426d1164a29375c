"""The figures of a command: which are shown, which are bisected, and what explains one."""

from collections.abc import Mapping, Sequence
from typing import cast

from ..causes.explanation import Explanation, explain_change, with_functions
from ..measure.commands.profiles import CommandProfiling
from ..measure.commands.sides import CommandSide
from ..measure.sides import Side
from ..measure.stopping import StoppingRule
from ..protocol.cases import Case
from ..protocol.commands import ENDED_EARLY, NOT_APPLICABLE, OF_STEPS
from ..stats.comparison import Comparison, Report

FOLLOWS = {"wall_time": ("step_time", "first_step"), "cpu_time": ("wall_time", "step_time")}
"""A figure that changes along with one of these says nothing new."""
MOSTLY = 0.5


def sharing_note(unmeasured: str) -> str:
    return f"Both revisions share one environment, so {unmeasured}."


def merge_command_failures(report: Report) -> None:
    """A command fails once, and one without steps has no figures of them."""
    kept: dict[object, Comparison] = {}
    for case in report.cases:
        is_failure = case.commands and case.verdict == "failed"
        if case.reason != NOT_APPLICABLE:
            kept[(case.commands, case.reason) if is_failure else case.name] = case
    report.cases = list(kept.values()) or report.cases
    if any(case.reason == ENDED_EARLY for case in report.cases):
        report.notes.append(
            "The runs were ended early, so what they do later is not compared, nor how many steps "
            "they would make. A larger --budget lets a longer one finish."
        )
    for steps in dict.fromkeys(case.steps for case in report.cases if _is_uneven(case)):
        assert steps is not None
        report.notes.append(
            f"The sides did different numbers of steps: {steps[0]:,} with {report.before.label}, "
            f"and {steps[1]:,} with {report.after.label}."
        )


def _is_uneven(case: Comparison) -> bool:
    return bool(case.steps and case.steps[0] != case.steps[1])


def follows_another(case: Case, compared: Mapping[Case, Comparison]) -> bool:
    leaders = (c for c in compared if c.command == case.command)
    verdicts = [compared[c].verdict for c in leaders if c.figure in FOLLOWS.get(case.figure, ())]
    return compared[case].verdict in verdicts


def explain_command(
    compared: Comparison, case: Case, sides: Sequence[Side], stopping: StoppingRule
) -> Explanation:
    """Raises SideFailed."""
    before = compared.before or 0.0
    after = before * compared.ratio if compared.ratio else compared.after or 0.0
    profiling = CommandProfiling(cast(list[CommandSide], sides), stopping)
    if case.figure == "step_time":
        pairs, samples = profiling.steps()
        found = explain_change(pairs, after - before) if pairs else Explanation()
        shares = compared.data_share or (0, 0)
        waited = shares[1] * after - shares[0] * before
        return with_functions(found, samples, before, after, waited)
    if case.figure not in ("first_step", "wall_time", "cpu_time"):
        return Explanation(cause="not profiled: a profile shows the steps, or the whole run")
    if case.figure not in OF_STEPS and profiling.change_in_steps() / (after - before) > MOSTLY:
        return Explanation(cause="the steps, which `step_time` explains")
    samples = profiling.whole(to_first_step=case.figure == "first_step")
    return with_functions(Explanation(), samples, before, after)
