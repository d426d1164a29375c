"""Running a part of asv in a forked process, while this one goes on."""

import multiprocessing
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from asv.console import log
from asv.util import UserError

from .._util.errors import TorchpaceError

T = TypeVar("T")


@contextmanager
def run_in_fork(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Yields a function that waits for the result, or raises what `work` raised."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)

    def serve() -> None:
        ours.close()
        with suppress(KeyboardInterrupt, BrokenPipeError):
            try:
                outcome: T | Exception = work()
            except (TorchpaceError, UserError, OSError) as error:
                outcome = error
            except Exception:  # not all of asv's can be unpickled
                outcome = RuntimeError(traceback.format_exc())
            log.flush()
            theirs.send(outcome)

    def result() -> T:
        try:
            outcome: T | Exception = ours.recv()
        except EOFError:
            raise TorchpaceError(
                "asv's process was killed. It may have run out of memory."
            ) from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    process = context.Process(target=serve)
    process.start()
    theirs.close()
    try:
        yield result
    finally:
        process.terminate()
        process.join()
        ours.close()
