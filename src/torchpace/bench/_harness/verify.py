"""Checks that a pass computed what it should."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ...protocol.channel import Failed
from .. import compat
from .passes import Pass
from .trees import tensors_in

GRADIENT_SLACK = 50
"""Gradients get this many times the outputs' tolerance, up to MAX_GRADIENT_ERROR.

One rounding error that flips a ReLU changes a whole term of the gradient.
"""
MAX_GRADIENT_ERROR = 0.75
"""Below the 1.0 of a missing gradient and the 1.4 of an unrelated one."""


@dataclass(frozen=True)
class Snapshot:
    outputs: list[Tensor]
    gradients: list[Tensor]


def snapshot(done: Pass) -> Snapshot:
    """Copies, because the next call may reuse the memory."""
    leaves = done.placed.leaves if done.makes_gradients else []
    return Snapshot(
        [_unmasked(tensor).detach().clone() for tensor in tensors_in(done.output)],
        [torch.zeros_like(t) if t.grad is None else t.grad.detach().clone() for t in leaves],
    )


def require_finite(tensors: list[Tensor], what: str) -> None:
    for tensor in tensors:
        values = tensor.detach().coalesce().values() if tensor.is_sparse else tensor.detach()
        # A sum is finite only if every term is, and it needs no temporary the size of the tensor.
        suspect = values.is_floating_point() and not math.isfinite(values.sum())
        if suspect and not bool(values.isfinite().all()):
            raise Failed(f"the {what} hold NaN or infinity")


def _unmasked(tensor: Tensor) -> Tensor:
    """Minus infinity is how logits are masked."""
    plain = tensor.is_floating_point() and not tensor.is_sparse
    if plain and not math.isfinite(tensor.detach().sum()):
        return tensor.detach().masked_fill(tensor.isneginf(), 0)
    return tensor


def require_sound(done: Pass) -> list[str]:
    """Check one finished call, and return what to note about it."""
    require_finite([_unmasked(tensor) for tensor in tensors_in(done.output)], "outputs")
    if not done.makes_gradients:
        return []
    leaves = done.placed.leaves
    gradients = [compat.own_part(leaf.grad) for leaf in leaves if leaf.grad is not None]
    if not gradients:
        raise Failed("no parameter or input received a gradient")
    require_finite(gradients, "gradients")
    missing = len(leaves) - len(gradients)
    return [f"{missing} of {len(leaves)} parameters received no gradient"] if missing else []


def shape_difference(ours: Snapshot, eager: Snapshot) -> str | None:
    def layout(side: Snapshot) -> list[str]:
        return [f"{tensor.dtype}{list(tensor.shape)}" for tensor in side.outputs]

    if layout(ours) != layout(eager):
        return f"the outputs are {', '.join(layout(ours))}; eager's are {', '.join(layout(eager))}"
    return None


def value_difference(ours: Snapshot, eager: Snapshot, tolerance: float) -> str | None:
    checks = [
        ("outputs", [mine], [theirs], tolerance)
        for mine, theirs in zip(ours.outputs, eager.outputs, strict=True)
    ]
    # All gradients as one vector: some, like a bias before a batch norm, are pure rounding noise.
    slack = min(tolerance * GRADIENT_SLACK, MAX_GRADIENT_ERROR)
    checks.append(("gradients", ours.gradients, eager.gradients, slack))
    for what, mine, theirs, limit in checks:
        error = _relative_error(mine, theirs)
        if not error <= limit:
            return f"the {what} differ from eager's by {error:.2g} of their norm (limit {limit:g})"
    return None


def _relative_error(ours: list[Tensor], eager: list[Tensor]) -> float:
    def square_sum(tensor: Tensor) -> float:
        return float(tensor.abs().square().sum())

    def dense(tensor: Tensor) -> Tensor:
        return tensor.to_dense().to(torch.promote_types(tensor.dtype, torch.float32))

    distance = sum(square_sum(dense(a) - dense(b)) for a, b in zip(ours, eager, strict=True))
    norm = sum(square_sum(dense(tensor)) for tensor in eager)
    return math.sqrt(distance / norm if norm else distance)
