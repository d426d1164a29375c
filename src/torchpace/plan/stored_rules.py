"""By which rule the dashboard and the export judge a stored step. It is the one that `run` uses."""

from functools import cache

from ..config.settings import Settings
from ..history.reading import MachineHistory
from ..protocol.cases import Case
from ..protocol.metrics import Metric
from ..stats.verdicts import DecisionRule
from .check_choice import threshold_of
from .selection import by_pattern


class StoredRules:
    def __init__(self, machine: MachineHistory, settings: Settings) -> None:
        """Gives the machine's cases the direction that the settings name."""
        every = machine.cases.values()
        directions = by_pattern(settings.higher_is_better, [stored.case for stored in every])
        for stored in every:
            stored.case = stored.case.with_direction(directions.get(stored.case))
        cases = [stored.case for stored in every]
        matched = by_pattern(settings.thresholds, [*cases, *(case.parent for case in cases)])
        self.thresholds = {c: threshold_of(c, matched, settings.threshold) for c in cases}
        self._comparisons = machine.comparisons
        self._rules = cache(self._by_commit)

    def of(self, case: Case) -> dict[str, DecisionRule]:
        """By the later commit of a step. The cases that it measured share the error rate."""
        return self._rules(self.thresholds[case], case.metric)

    def _by_commit(self, threshold: float, metric: Metric) -> dict[str, DecisionRule]:
        counts = self._comparisons.items()
        return {commit: DecisionRule(threshold, count, metric) for commit, count in counts}
