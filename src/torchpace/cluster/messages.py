"""What the command and the workers tell each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..envs.revisions import MatrixEntry
from ..protocol.cases import Case


@dataclass(frozen=True)
class Node:
    """A worker's machine."""

    identity: str
    """The same for all workers on one kernel, in containers too."""
    machine: dict[str, Any]
    gpu: str | None
    """The GPU that `cuda` means for this worker, if it has one."""
    torchpace: str


@dataclass(frozen=True)
class SideOrder:
    number: int
    """Tells the sides of one command apart."""
    parcel: str
    entry: MatrixEntry
    commit: str
    state: str
    label: str
    torch: str | None
    case_overrides: Mapping[Case, Case] = field(default_factory=dict)


@dataclass(frozen=True)
class JobConfig:
    """One command's part on a worker."""

    identity: str
    config: dict[str, Any]
    suite_parcel: str
    suite_name: str
