"""What one measurement is about."""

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
