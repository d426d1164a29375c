"""The work that an executor does for one case: its verdict, and its explanation."""

import math
from collections.abc import Sequence

from .._util.limits import TimeUp
from ..causes.explanation import Explanation, differences, explain_change, with_functions
from ..causes.recorded import recorded_for
from ..measure.probes import Prober
from ..measure.profiles import Profiling
from ..measure.rechecks import measure_two
from ..measure.servers import RestartPolicy
from ..measure.sides import Side
from ..measure.stopping import StoppingRule
from ..measure.workers import SideFailed
from ..protocol.cases import Case
from ..protocol.channel import UNUSED_CHECKOUT
from ..stats.comparison import Comparison, compare
from ..stats.samples import Measurement
from .checks import explain_check
from .commands import explain_command

IMPRECISE = "measuring ended before the interval was as narrow as --precision asks"
UNCHANGED = {
    "same": "nothing to explain: the change is within the threshold",
    "unsure": "nothing is blamed: it is not sure that there is a change",
}


def compare_case(
    case: Case, sides: Sequence[Side], stopping: StoppingRule, restarts: RestartPolicy
) -> Comparison:
    measured = measure_two(case, sides, stopping, restarts)
    if sides[0].target.code != sides[1].target.code:
        skip_missing_api(measured, sides)
    else:
        for side in measured.sides:
            side.notes = [note for note in side.notes if note != UNUSED_CHECKOUT]
    return judged(case, measured, (sides[0].label, sides[1].label), stopping)


def judged(
    case: Case, measured: Measurement, labels: tuple[str, str], stopping: StoppingRule
) -> Comparison:
    """With a word on the limit that ended the measuring too soon."""
    compared = compare(case.name, measured, labels, stopping.rule, case.check)
    hurried = stopping.deadline < math.inf and compared.seconds < stopping.budget
    if hurried and compared.budget_needed:
        compared.budget_needed, compared.reason = None, "a larger --total should settle it"
    if not compared.is_within(stopping.precision):
        compared.notes.append(IMPRECISE)
    return compared


def explain_case(
    case: Case,
    sides: Sequence[Side],
    stopping: StoppingRule,
    restarts: RestartPolicy,
    stacks: bool = False,
    only_slower: bool = False,
) -> Comparison:
    """`stacks` samples Python's even where operators explain all."""
    compared = compare_case(case, sides, stopping, restarts)
    if only_slower and compared.verdict != "slower":
        return compared
    return _explained(compared, case, sides, stopping, stacks)


def skip_missing_api(measured: Measurement, sides: Sequence[Side]) -> None:
    """A case is skipped on revisions older than its model. Where the model has gone, it fails."""
    statuses = [side.status for side in measured.sides]
    working = statuses.index("ok") if "ok" in statuses else 0
    for older in measured.sides[:working]:
        # Only a side that has the module can tell whose it is.
        if older.lacking and sides[working].owns(older.lacking):
            older.status, older.reason = "skipped", f"not in this revision yet ({older.reason})"


def _explained(
    compared: Comparison, case: Case, sides: Sequence[Side], stopping: StoppingRule, stacks: bool
) -> Comparison:
    is_quiet = (case.check or case.command) and compared.verdict in UNCHANGED
    if compared.verdict in ("failed", "skipped") or is_quiet:
        return compared
    steady = not (compared.method and compared.method.needs_page_faults)
    try:
        if case.command:
            explanation = explain_command(compared, case, sides, stopping)
        elif case.check and case.check.probe:
            prober = Prober(case, sides, stopping)
            explanation = explain_check(compared, prober)
        else:
            profiling = Profiling(case, sides, stopping.timeout, steady)
            explanation = _explanation(compared, case, profiling, stacks)
    except SideFailed as failure:
        cause = f"could not be profiled on {failure.side.label}: {failure.problem.reason}"
        explanation = Explanation(cause=cause)
    except TimeUp:
        explanation = Explanation(cause="not profiled: the time of --total ran out")
    packages = differences(*(side.target.packages for side in sides))
    versions = (side.target.packages.get("torch") for side in sides)
    explanation.recorded = recorded_for(explanation.operators, *versions)
    main = {name: packages[name] for name in packages if name.startswith("torch")}
    facts = explanation.environment
    flags = {name: facts[name] for name in facts if name.isupper()}
    explanation.environment = {**main, **{n: facts[n] for n in facts if n not in flags}, **flags}
    explanation.environment |= {n: v for n, v in packages.items() if n not in facts}
    return compared.model_copy(update=dict(explanation))


def _explanation(
    compared: Comparison, case: Case, profiling: Profiling, stacks: bool
) -> Explanation:
    if compared.verdict in UNCHANGED:
        return Explanation(cause=UNCHANGED[compared.verdict])
    if case.one_shot:
        return Explanation(
            cause="not profiled: a profile shows a warm call, and this times a first"
        )
    if not (case.timed and compared.before and compared.ratio):
        return Explanation(cause="only time_ benchmarks are broken down by operator")
    if compared.in_tail:
        return Explanation(
            cause="not profiled: a profile shows the typical call, which is as it was"
        )
    found = profiling.profiles(compared.before)
    before, after = compared.before, compared.before * compared.ratio
    explanation = Explanation()
    if found.pairs:
        explanation = explain_change(found.pairs, after - before, differences(*found.counts))
        explanation.environment = differences(*found.facts)
    if not found.pairs or explanation.is_outside_operators:
        return with_functions(explanation, profiling.samples(), before, after)
    if stacks:
        sampled = with_functions(explanation, profiling.samples(), before, after)
        explanation.functions, explanation.stacks = sampled.functions, sampled.stacks
    return explanation
