"""aten::sort is slower in 2.2.2 than in 2.1.0.

`unique` spends its time there.
"""

import torch
from torch.utils.benchmark import Timer

x = torch.randint(50, (65536,)).half()
timer = Timer("torch.unique(x)", globals=globals())
print(f"torch {torch.__version__}: {1e6 * timer.blocked_autorange().median:.1f} µs")
