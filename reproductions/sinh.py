"""aten::sinh is slower in 2.14.0 than in 2.13.0.

The backward pass of `cosh` calls it too.
"""

import torch
from torch.utils.benchmark import Timer

x = 4 * torch.rand(384, 384) - 2
timer = Timer("torch.sinh(x)", globals=globals())
print(f"torch {torch.__version__}: {1e6 * timer.blocked_autorange().median:.1f} µs")
