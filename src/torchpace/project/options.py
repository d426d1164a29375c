"""What a command is asked to do, as the user typed it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._util.errors import TorchpaceError

CONFIG = Path("asv.conf.json")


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
    read_only: Sequence[str | Path] = ()
    writable: Sequence[str | Path] = ()
    build: bool = False
    added: Sequence[str] = ()
    """The requirements of `--with`."""


@dataclass(frozen=True, kw_only=True)
class CompareArgs:
    """What differs between the two sides."""

    a: str | None = None
    b: str | None = None
    torch: tuple[str, str] | None = None
    package: tuple[str, str, str] | None = None
    modes: tuple[str, str] | None = None
    pythons: tuple[str, str] | None = None
    commands: Sequence[str] | None = None


@dataclass(frozen=True, kw_only=True)
class RankArgs:
    """What differs between the variants. Of several lists, each combination is one."""

    revision: str | None = None
    modes: Sequence[str] = ()
    precisions: Sequence[str] = ()
    threads: Sequence[str] = ()
    batch_sizes: Sequence[str] = ()
    commands: Sequence[str] = ()


def parsed(option: str, typed: object, parse: Callable[[object], float]) -> float | None:
    try:
        return None if typed is None else parse(typed)
    except ValueError as error:
        raise TorchpaceError(f"{option}: {error}.") from None
