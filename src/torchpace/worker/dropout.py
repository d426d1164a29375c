"""Dropout without randomness. A compiler, a fused kernel or another layout draws other masks.

A fixed factor takes the mask's place, so that another rate still gives another output.
"""

import sys
from typing import Any

from .program import AfterImport

NAMES = ("dropout", "dropout1d", "dropout2d", "dropout3d")


def make_steady() -> None:
    if "torch" in sys.modules:
        _patch(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, AfterImport("torch", _patch))


def _patch(torch: Any) -> None:
    functional = torch.nn.functional
    usual = functional.scaled_dot_product_attention

    def attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        *args: Any,
        **options: Any,
    ) -> Any:
        return usual(query, key, value, attn_mask, 0.0, *args, **options) * (1 - dropout_p / 2)

    vars(functional).update(dict.fromkeys(NAMES, _scaled), scaled_dot_product_attention=attention)


# TorchScript takes an argument without a type for a tensor.
def _scaled(input, p: float = 0.5, training: bool = True, inplace: bool = False):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    return input * (1 - p / 2) if training else input
