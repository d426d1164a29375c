"""aten::bmm is slower in 2.6.0 than in 2.5.0.

`affine_grid` calls it with thin matrices, here in bfloat16.
"""

import torch
from torch.utils.benchmark import Timer

theta, size = torch.randn(2, 2, 3).bfloat16(), (2, 1, 64, 64)
timer = Timer("torch.nn.functional.affine_grid(theta, size, False)", globals=globals())
print(f"torch {torch.__version__}: {1e6 * timer.blocked_autorange().median:.1f} µs")
