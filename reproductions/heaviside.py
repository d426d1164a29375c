"""aten::heaviside is slower in 2.8.0 than in 2.7.0.

The signs are random.
"""

import torch
from torch.utils.benchmark import Timer

x, values = torch.randn(384, 384), torch.rand(384, 384)
timer = Timer("torch.heaviside(x, values)", globals=globals())
print(f"torch {torch.__version__}: {1e6 * timer.blocked_autorange().median:.1f} µs")
