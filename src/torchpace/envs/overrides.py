"""A project's requirements with another torch in place of the one that it asks for."""

import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

TIED_TO_TORCH = ("torchvision", "torchaudio", "torchtext", "torchcodec")
"""Each of their releases needs one torch, so the resolver has to be free to choose."""
BROUGHT_BY_TORCH = re.compile(
    r"torch|(pytorch-)?triton|nvidia-(?!ml-py|dali).*|cuda-(bindings|toolkit)"
)
"""Lock files pin these too."""


def requirement_name(line: str) -> str:
    """Empty for a line of options."""
    match = re.match(r"[A-Za-z0-9][\w.-]*", line)
    return canonicalize_name(match[0]) if match else ""


def with_torch(requirements: Sequence[str], version: str | None) -> list[str]:
    if version is None:
        return list(requirements)
    kept = []
    for line in requirements:
        name = requirement_name(line)
        if not BROUGHT_BY_TORCH.fullmatch(name):
            kept.append(name if name in TIED_TO_TORCH else line)
    return [*kept, f"torch=={version}"]
