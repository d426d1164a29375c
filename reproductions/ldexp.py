"""aten::pow is slower in 2.11.0 than in 2.10.0.

The backward pass of `ldexp` spends its time there.
"""

import torch
from torch.utils.benchmark import Timer

inputs = [(0.5 + 3.5 * torch.rand(384, 384)).requires_grad_() for _ in range(2)]
y, ones = torch.ldexp(*inputs), torch.ones(384, 384)
timer = Timer("torch.autograd.grad(y, inputs, ones, retain_graph=True)", globals=globals())
print(f"torch {torch.__version__}: {1e6 * timer.blocked_autorange().median:.1f} µs")
