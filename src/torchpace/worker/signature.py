"""A small summary of what a call returned, to tell whether two revisions compute the same."""

import math
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from .._util.text import digest

MAX_LEAVES = 64
SAMPLE = 256

Leaf = dict[str, Any]
"""`kind` must be equal; `numbers`, if any, must be equal within `tolerance` of their norm."""


def signature(value: object, tolerance: float | None = None) -> list[Leaf]:
    """`tolerance` is for tensors of 32 bits or more, which may have been computed in fewer."""
    return [] if value is None else list(islice(_leaves(value, 0, tolerance), MAX_LEAVES))


def _leaves(value: Any, depth: int, tolerance: float | None) -> Iterator[Leaf]:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor):
        flat = value.detach().to_dense().flatten()
        wide = (flat.abs() if flat.is_complex() else flat).float()
        usual = 0.05 if value.is_cuda else 1e-3  # by default cuDNN computes in TF32
        short = flat.dtype in (torch.float16, torch.bfloat16)
        yield _array(value, wide, 0.1 if short else tolerance or usual)
    elif numpy and isinstance(value, numpy.ndarray | numpy.number) and value.dtype.kind in "biuf":
        yield _array(value, numpy.ravel(value).astype(float), 1e-3)
    elif isinstance(value, float):
        yield {"kind": "float", "numbers": [value], "tolerance": 1e-3}
    elif isinstance(value, int | str | bytes):
        text = hex(value) if isinstance(value, int) else repr(value)
        yield {"kind": digest(text.encode(errors="replace"))}
    elif isinstance(value, Mapping | list | tuple) and depth < 8:
        items = list(value.values()) if isinstance(value, Mapping) else value
        yield {"kind": f"{len(items)} items"}
        for item in items[:: max(1, len(items) // 16)]:
            yield from _leaves(item, depth + 1, tolerance)
    else:
        yield {"kind": type(value).__name__}


def _array(original: Any, flat: Any, tolerance: float) -> Leaf:
    # An odd stride doesn't fall in step with the array's rows.
    sample = flat[:: (len(flat) // SAMPLE) | 1][: 2 * SAMPLE].tolist()
    size = math.sqrt(float((flat * flat).sum()) / max(1, len(flat)) * len(sample))
    kind = f"{original.dtype}{list(original.shape)}"
    return {"kind": kind, "numbers": [*sample, size], "tolerance": tolerance}
