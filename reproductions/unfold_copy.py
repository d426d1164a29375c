"""aten::copy_ is slower in 2.16.0 than in 2.15.0.

`unfold_copy` calls it, here on integers.
"""

import torch
from torch.utils.benchmark import Timer

x = torch.randint(20, (65536,))
timer = Timer("torch.unfold_copy(x, 0, 4, 2)", globals=globals())
print(f"torch {torch.__version__}: {1e6 * timer.blocked_autorange().median:.1f} µs")
