"""What one measurement is about, and the two ways in which it can yield no number."""

from dataclasses import dataclass

DEVICES = ["cpu", "cuda"]
SIZES = ["small", "full"]


@dataclass(frozen=True)
class Case:
    model: str
    device: str
    mode: str
    size: str
    precision: str
    pass_name: str
    """`forward`, `backward`, `inference`, `train_step` or `loading`."""


class Skipped(NotImplementedError):
    """The case can't run here. asv skips a case whose setup raises NotImplementedError."""


class Failed(RuntimeError):
    """The case ran, but its time would not be the time of what its name says."""
