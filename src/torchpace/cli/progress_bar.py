"""A progress bar on standard error. In a log, where nothing can be redrawn, a line a step."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext

from rich import progress
from rich.table import Column
from rich.text import Text

from ..engine.runner import Listener
from ..protocol.cases import Case
from ..report.digits import duration, ratio_of
from ..report.terminal import STYLES, err
from ..report.wording import tally
from ..stats.comparison import Comparison
from ..stats.verdicts import Verdict

WIDTH = 20


class ProgressBar(Listener):
    """It ignores all cases but the given ones."""

    def __init__(self, cases: Collection[Case]) -> None:
        self.cases = cases
        self.verdicts: Counter[Verdict] = Counter()
        self._started, self._start = 0, time.monotonic()
        name = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self.bar = progress.Progress(
            progress.BarColumn(WIDTH),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}", markup=False, table_column=name),
            console=err,
            auto_refresh=False,  # a thread that redraws would take turns with the benchmarks
            expand=True,
            transient=True,
            disable=not err.is_interactive,
        )
        self._task = self.bar.add_task("", total=len(cases))

    def started(self, case: Case) -> None:
        if case not in self.cases:
            return
        done, total = self._started, len(self.cases)
        self._started += 1
        seconds = (time.monotonic() - self._start) * (total - done) / max(done, 1)
        left = f"about {duration(max(1, seconds))} left" if done else ""
        if err.is_interactive:
            text = "  ".join(filter(None, [left, tally(self.verdicts), case.name]))
            self.bar.update(self._task, completed=done, description=text, refresh=True)
        else:
            filled = "#" * (WIDTH * done // total)
            err.print(f"[{filled:.<{WIDTH}}] {done + 1}/{total} {case.name}{left and f', {left}'}")

    def judged(self, case: Case, compared: Comparison) -> None:
        """What is `same` is only counted. The last verdict is left to the report."""
        if case not in self.cases:
            return
        self.verdicts[compared.verdict] += 1
        if compared.verdict in STYLES and self.verdicts.total() < len(self.cases):
            line = " ".join(filter(None, [compared.verdict, ratio_of(compared), case.name]))
            err.print(Text(f"  {line}", style=STYLES[compared.verdict]))


@contextmanager
def progress_bar(cases: Collection[Case]) -> Iterator[Listener]:
    listener = ProgressBar(cases)
    with listener.bar if err.is_interactive else nullcontext():
        yield listener
