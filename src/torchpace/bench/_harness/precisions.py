"""The number formats that a workload can run in."""

from dataclasses import dataclass

import torch

from .. import compat
from .devices import Device


@dataclass(frozen=True)
class Precision:
    tolerance: float
    """How far a compiled output may lie from eager's, as a share of its norm.

    Reordered arithmetic differs by a few rounding errors, which a deep network amplifies: allow
    about 50 of them in 16 bits and TF32, and still far less than any wrong formula in fp32.
    """

    weights: torch.dtype = torch.float32
    autocast: torch.dtype | None = None
    tf32: bool = False

    @property
    def scales_loss(self) -> bool:
        return self.autocast is torch.float16

    def why_not(self, device: Device) -> str | None:
        if device.target.type == "cpu":
            if self.tf32:
                return "TF32 exists only on NVIDIA GPUs"
            return compat.why_no_fp16_autocast_on_cpu() if self.scales_loss else None
        if self.tf32 and not compat.has_tf32(device.target):
            return "this GPU has no TF32: NVIDIA's have since compute capability 8.0"
        if torch.bfloat16 in (self.weights, self.autocast) and not compat.has_bf16(device.target):
            return "bf16 needs a GPU of compute capability 8.0 or later"
        return None


PRECISION_TABLE = {
    "fp32": Precision(1e-3),
    "tf32": Precision(0.05, tf32=True),
    "bf16": Precision(0.2, weights=torch.bfloat16),
    "fp16": Precision(0.05, weights=torch.float16),
    "amp-bf16": Precision(0.2, autocast=torch.bfloat16),
    "amp-fp16": Precision(0.05, autocast=torch.float16),
}
PRECISIONS = list(PRECISION_TABLE)
