"""aten::normal_ is slower in 2.12.1 than in 2.11.0.

That is as `trunc_normal_` uses it.
"""

import torch
from torch.utils.benchmark import Timer

x = torch.empty(256, 256, 2)[..., 0]
timer = Timer("torch.nn.init.trunc_normal_(x)", globals=globals())
print(f"torch {torch.__version__}: {1e6 * timer.blocked_autorange().median:.1f} µs")
