"""A target, in which processes start, and the adapter through which a worker finds cases."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol, Self

from ..machine import malloc

LaunchMethod = Literal["forkserver", "spawn"]


class Closeable(Protocol):
    def close(self) -> None: ...


@dataclass(frozen=True)
class Target:
    """An interpreter, its variables and its code: all that is needed to start one side."""

    label: str
    python: Path
    variables: Mapping[str, str]
    """Set on top of this process's own. They must let `python` import torchpace.worker."""
    programs: Sequence[Path] = ()
    """Folders to put in front of PATH."""
    packages: Mapping[str, str] = field(default_factory=dict)
    commit: str | None = None
    code: str | None = None
    """Changes whenever the code under test does. None if that can't be known."""
    leases: Sequence[Closeable] = ()
    """What keeps its files from being removed while it is in use."""
    always_tuned: bool = False
    """Whether all its stored results have the tuned allocator, also those of memory."""
    sites: Sequence[Path] = ()
    """The folders that hold its packages, in the order in which it searches them."""
    built: Sequence[Path] = ()
    """The folders that hold its revision's code, if that was installed."""
    has_binaries: bool = False
    """Whether its revision's compiled code was built."""
    is_layered: bool = False
    """Whether it is a virtualenv on top of the environment that the user has chosen."""

    @cached_property
    def has_own_allocator(self) -> bool:
        return malloc.is_chosen(self.environ())

    @property
    def tunes_malloc(self) -> bool:
        """Unless a measurement asks otherwise."""
        return self.always_tuned or (malloc.IS_GLIBC and not self.has_own_allocator)

    @property
    def bytecode(self) -> Path:
        """A folder for it, where it can't be kept beside the source."""
        return Path(self.variables.get("PYTHONPYCACHEPREFIX") or self.programs[-1].parent / "pyc")

    @property
    def versions(self) -> dict[str, str]:
        return {name: self.packages[name] for name in ("python", "torch") if name in self.packages}

    def environ(self, base: Mapping[str, str] = os.environ, tuned: bool = False) -> dict[str, str]:
        variables = {**base, **self.variables}
        variables = malloc.tuned(variables) if tuned else variables
        path = [*map(str, self.programs), variables.get("PATH", os.defpath)]
        return {**variables, "PATH": os.pathsep.join(path)}

    def build(self) -> Self:
        """It is its own TargetSpec."""
        return self

    def close(self) -> None:
        for lease in self.leases:
            lease.close()


class TargetSpec(Protocol):
    """How to make a target. An executor does that on the machine that will measure it."""

    def build(self) -> Target: ...


@dataclass(frozen=True)
class AdapterSpec:
    kind: str
    """The name of a module in worker/adapters/."""
    path: Path
    """Where that finds the cases."""
    launch_method: LaunchMethod = "forkserver"
    launcher: Callable[[Path], list[str]] | None = None
    """Given a fork server's scratch folder, the words to put before its own."""
    words: Sequence[str] = ()
    """A script's, if that is to be the fork server in place of an adapter."""
