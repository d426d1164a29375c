"""aten::exponential_ is slower in 2.7.0 than in 2.6.0.

`multinomial` and `gumbel_softmax` call it.
"""

import torch
from torch.utils.benchmark import Timer

x = torch.empty(256, 256)
timer = Timer("x.exponential_()", globals=globals())
print(f"torch {torch.__version__}: {1e6 * timer.blocked_autorange().median:.1f} µs")
