"""What Ctrl-C says."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer


@contextmanager
def interruptible(resumes: bool = True) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        advice = " The same command goes on from here." if resumes else ""
        print(f"\nInterrupted.{advice}", file=sys.stderr)
        raise typer.Exit(130) from None
