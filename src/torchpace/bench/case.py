"""What one measurement is about."""

from dataclasses import dataclass

from ..protocol.harness import SIZES as SIZES

DEVICES = ["cpu", "cuda"]


@dataclass(frozen=True)
class Case:
    model: str
    device: str
    mode: str
    size: str
    precision: str
    pass_name: str
    """`forward`, `backward`, `inference`, `train_step` or `loading`."""
