"""Checks in a command: when they are worth measuring, and what explains one."""

from collections.abc import Callable, Collection, Iterator, Sequence

from ..causes.explanation import Explanation, cause_among, changed_contributors
from ..measure.probes import Prober
from ..protocol.cases import Case
from ..stats.comparison import CHANGED, Comparison

TO_FIRST_RESULT = ("import_suite", "import", "build", "first_call")
MOVED = 0.2
"""Of a check's change. If less than this is left in their sum, the time has only moved."""
ONLY_MOVED = "it doesn't set the exit code, as the time has only moved here from another check"

HasNumber = Callable[[Case], bool]


def in_phases(cases: Sequence[Case], has_number: HasNumber) -> Iterator[list[Case]]:
    """The suite's own cases and then, once those are measured, the checks that apply."""
    own = [case for case in cases if not case.check]
    yield own
    selected = set(own)
    yield [case for case in cases if case.check and applies(case, selected, has_number)]


def applies(check: Case, selected: Collection[Case], has_number: HasNumber) -> bool:
    """A case that was skipped or has failed says why, and its checks would only repeat it."""
    if check.check and check.check.of_suite:
        return not selected or any(map(has_number, selected))
    if check.source not in selected:
        return True
    return has_number(check.source) and not any(map(has_number, check.preferred))


def takes_time(case: Case) -> bool:
    """Of a model's checks of start-up the first does. Those of growth have their readings."""
    if (check := case.check) is None:
        return not case.command  # which says itself how far it is
    if case.preferred:
        return False
    return check.probe not in ("memory", "startup") or check.name == "resident_built"


def excuse_moved_start_up(cases: Sequence[Comparison]) -> None:
    """A lazy import moves time from one check to a later one, and delays no first result."""
    changed = [case for case in cases if case.check in TO_FIRST_RESULT and case.verdict in CHANGED]
    of_suite = sum(_change(case) for case in changed if case.check == "import_suite")
    by_model = {_model_of(case): 0.0 for case in cases if case.check in TO_FIRST_RESULT[1:]}
    for case in (case for case in changed if case.check != "import_suite"):
        by_model[_model_of(case)] += _change(case)
    for case in (case for case in changed if case.verdict == "slower" and case.gates):
        own = by_model.get(_model_of(case), max(by_model.values(), default=0.0))
        if of_suite + own < MOVED * _change(case):
            case.gates, case.reason = False, ONLY_MOVED


def _change(case: Comparison) -> float:
    return (case.after or 0.0) - (case.before or 0.0)


def _model_of(case: Comparison) -> tuple[str, str]:
    benchmark, _, params = case.name.partition("(")
    return benchmark.rpartition(".")[0], params


def explain_check(compared: Comparison, prober: Prober) -> Explanation:
    change = (compared.after or 0) - (compared.before or 0)
    before, after = map(prober.parts, prober.sides)
    found = changed_contributors(before, after, change, compared.check == "growth_objects")
    return Explanation(cause=cause_among(found, change, compared.metric.exact), contributors=found)
