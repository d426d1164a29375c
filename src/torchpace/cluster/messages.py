"""What the command and the workers tell each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..envs.revisions import RevisionSpec
from ..measure.executor import Machine
from ..measure.target import Source
from ..protocol.cases import Case


@dataclass(frozen=True)
class Node:
    """A worker's machine."""

    identity: str
    """The same for all workers on one kernel, in containers too."""
    machine: Machine
    gpu: str | None
    """The GPU that `cuda` means for this worker, if it has one."""
    torchpace: str
    cpu_model: str | None = None


@dataclass(frozen=True)
class SideRequest:
    """The paths of its repository and its source start with the name of their archive."""

    number: int
    """Tells the sides of one command apart."""
    spec: RevisionSpec
    source: Source
    case_overrides: Mapping[Case, Case] = field(default_factory=dict)
