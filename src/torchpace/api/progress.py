"""How a caller learns which case is being measured. Everything else goes to the log."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext

from ..protocol.cases import Case

Step = Callable[[Case], None]
Progress = Callable[[Collection[Case]], AbstractContextManager[Step]]
"""Is given the cases that will run, and yields a function to call at the start of each."""


def no_progress(cases: Collection[Case]) -> AbstractContextManager[Step]:
    return nullcontext(lambda case: None)
