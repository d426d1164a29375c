"""Checks in a command: when they are worth measuring, and what explains one."""

from collections.abc import Callable, Collection, Iterator, Sequence

from ..analysis.comparison import Comparison
from ..analysis.contributors import cause_among, changed_contributors
from ..analysis.explain import Explanation
from ..measure.probes import Prober
from ..protocol.cases import Case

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
    return check.source not in selected or has_number(check.source)


def takes_time(case: Case) -> bool:
    """Of a model's checks of start-up the first does. Those of growth have their readings."""
    check = case.check
    return not check or check.probe not in ("memory", "startup") or check.name == "resident_built"


def explain_check(compared: Comparison, prober: Prober) -> Explanation:
    change = (compared.after or 0) - (compared.before or 0)
    before, after = map(prober.parts, prober.sides)
    found = changed_contributors(before, after, change, compared.check == "growth_objects")
    return Explanation(cause=cause_among(found, change, compared.metric.exact), contributors=found)
