"""Measuring two revisions against each other, into the results folder."""

from collections.abc import Sequence

from ..measure.executor import Work
from ..measure.rechecks import measure_two
from ..measure.sampling import measure
from ..measure.servers import RestartPolicy
from ..measure.sides import Side
from ..measure.stopping import StoppingRule
from ..project.project import Project
from ..protocol.cases import Case
from ..stats.samples import Measurement
from .progress import Progress
from .run import Run, RunOptions, RunResult


class RunOfTwo(Run):
    """No third revision takes turns, so a stored result that ties one to its history is kept."""

    def __init__(
        self, project: Project, base: str, head: str, how: RunOptions, progress: Progress
    ) -> None:
        super().__init__(project, project.entry(), how, progress)
        self.base, self.head = base, head

    def both(self) -> RunResult:
        return self.all([self.base, self.head])

    def _keeps(self, commit: str, case: Case) -> bool:
        """One of the two is always stored anew, with the other's part in their pairs."""
        if self.how.append or self.base == self.head:
            return False
        base, head = (self.store.get(one, case).paired for one in (self.base, self.head))
        if commit == self.base:
            return base is not None
        return base is None and head is not None and self.base not in head.levels

    def _anchors(self, case: Case, new: list[str], sides: dict[str, Side]) -> tuple[str, ...]:
        return tuple(commit for commit in (self.base, self.head) if commit not in new)

    def _rank_modes(self, commits: list[str], cases: list[Case]) -> None:
        """A gate doesn't wait for the dashboard's figures."""

    def _work(self) -> Work[Measurement]:
        return _as_compare_does

    def _counts(self, commit: str, new: list[str]) -> bool:
        return True


def _as_compare_does(
    case: Case, sides: Sequence[Side], stopping: StoppingRule, restarts: RestartPolicy
) -> Measurement:
    return (measure_two if len(sides) == 2 else measure)(case, sides, stopping, restarts)
