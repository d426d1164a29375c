"""aten::remainder is slower in 2.10.0 than in 2.9.1.

`take_along_dim` spends its time there.
"""

import torch
from torch.utils.benchmark import Timer

x, places = torch.randn(384, 384), torch.randint(384, (384, 384))
timer = Timer("torch.take_along_dim(x, places, 1)", globals=globals())
print(f"torch {torch.__version__}: {1e6 * timer.blocked_autorange().median:.1f} µs")
