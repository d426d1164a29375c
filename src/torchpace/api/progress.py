"""How a caller learns which case is being measured. Everything else goes to the log."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext

from ..protocol.cases import Case
from ..stats.comparison import Comparison
from ..stats.samples import SideSamples


class Listener:
    def started(self, case: Case) -> None:
        pass

    def judged(self, case: Case, compared: Comparison) -> None:
        pass

    def stored(self, case: Case, sides: Mapping[str, SideSamples], seconds: float) -> None:
        """`sides` go by their labels."""


Progress = Callable[[Collection[Case]], AbstractContextManager[Listener]]
"""Is given the cases that will run."""


def no_progress(cases: Collection[Case]) -> AbstractContextManager[Listener]:
    return nullcontext(Listener())
