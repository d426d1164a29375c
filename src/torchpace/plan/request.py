"""What a command is asked to do, as the user typed it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from .._util.errors import TorchpaceError

T = TypeVar("T")

CONFIG = Path("asv.conf.json")
ALL = "all"
"""In place of a list of modes or precisions."""


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    config: Path = CONFIG
    bench: Sequence[str] | None = None
    preset: str | None = None
    checks: bool | None = None
    device: str | None = None
    environment: str | None = None
    python: str | None = None
    threshold: str | float | None = None
    budget: str | float | None = None
    precision: str | float | None = None
    total: str | float | None = None
    scheduler: str | None = None
    command: Sequence[str] | None = None
    """What follows `--`."""
    metric: Sequence[str] = ()
    """The names of numbers that the command prints."""
    read_only: Sequence[str | Path] = ()
    writable: Sequence[str | Path] = ()
    build: bool = False
    force: bool = False
    """Whether to measure also what a change can't affect."""
    added: Sequence[str] = ()
    """The requirements of `--with`."""
    outputs: Sequence[Path] = ()
    """The reports that will be written."""


@dataclass(frozen=True, kw_only=True)
class SideArgs:
    """What differs between the sides. Each list has a value for each, or one for all."""

    revisions: Sequence[str] = ()
    pythons: Sequence[str] = ()
    torch: Sequence[str] = ()
    package: Sequence[str] = ()
    """Its name, and then its versions."""
    modes: Sequence[str] = ()
    precisions: Sequence[str] = ()
    threads: Sequence[str] = ()
    batch_sizes: Sequence[str] = ()
    commands: Sequence[str] = ()

    @property
    def package_option(self) -> str | None:
        return "--torch" if self.torch else "--package" if self.package else None

    @property
    def overrides_the_code(self) -> bool:
        """Whether something differs that no revision says."""
        return replace(self, revisions=(), commands=()) != SideArgs()


def parsed_option(option: str, typed: object, parse: Callable[[Any], T]) -> T | None:
    try:
        return None if typed is None else parse(typed)
    except ValueError as error:
        raise TorchpaceError(f"{option}: {error}.") from None
