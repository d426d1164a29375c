"""A progress bar on standard error. In a log, where nothing can be redrawn, a line a step."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from rich import progress
from rich.table import Column

from ..protocol.cases import Case
from ..report.console import err

WIDTH = 20


@contextmanager
def progress_bar(cases: Collection[Case]) -> Iterator[Callable[[Case], None]]:
    """Yields a function to call at the start of each case. It ignores all but these."""
    total = len(cases)
    name = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    bar = progress.Progress(
        progress.BarColumn(WIDTH),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False, table_column=name),
        console=err,
        auto_refresh=False,  # a thread that redraws would take turns with the benchmarks
        expand=True,
        transient=True,
        disable=not err.is_interactive,
    )
    task = bar.add_task("", total=total)
    done = 0

    def step(case: Case) -> None:
        nonlocal done
        if case not in cases:
            return
        if err.is_interactive:
            bar.update(task, completed=done, description=case.name, refresh=True)
        else:
            filled = "#" * (WIDTH * done // total)
            err.print(f"[{filled:.<{WIDTH}}] {done + 1}/{total} {case.name}")
        done += 1

    if err.is_interactive:
        bar.start()
    try:
        yield step
    finally:
        if err.is_interactive:
            bar.stop()
