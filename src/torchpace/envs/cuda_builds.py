"""Choosing a build of torch that this machine's driver and card can run."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._util.errors import BuildError
from ..measure import gpus

Version = tuple[int, int]

CUDA_BUILDS = [(13, 0), (12, 9), (12, 8), (12, 6), (12, 4), (12, 1), (11, 8)]
"""Those on PyTorch's own index, newest first. A release has only a few of them."""
MIN_DRIVER = {11: 450, 12: 525, 13: 580}
"""Within a major version of CUDA, an older driver runs a newer build."""
CAPABILITIES = {
    (13, 0): ((7, 5), (99, 0)),
    (12, 8): ((7, 0), (99, 0)),
    (12, 0): ((5, 0), (10, 0)),
    (11, 8): ((3, 7), (10, 0)),
    (0, 0): ((3, 7), (9, 0)),
}
"""From a version of CUDA on: the oldest card that torch's builds run on, and the first too new."""


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Version
    driver: str
    cuda: Version
    """The newest that the driver knows."""

    def why_not(self, build: Version) -> str | None:
        """Why it can't run torch's build for this version of CUDA."""
        if build[0] > self.cuda[0]:
            needed = f", {MIN_DRIVER[build[0]]} or later" if build[0] in MIN_DRIVER else ""
            return f"needs a newer driver than {self.driver}{needed}"
        oldest, too_new = next(span for since, span in CAPABILITIES.items() if build >= since)
        if not oldest <= self.capability < too_new:
            major, minor = self.capability
            return f"has no kernels for {self.name}, of compute capability {major}.{minor}"
        return None


def this_gpu(number: int) -> Gpu | None:
    card, cuda = gpus.chosen_card(number), gpus.driver_cuda()
    if card and card.capability and cuda:
        return Gpu(card.name, (card.capability[0], card.capability[1]), str(gpus.driver()), cuda)
    return None


def mismatch(pins: Sequence[str], gpu: Gpu | None) -> str | None:
    """Why the torch among these pins can't use the GPU, if it is a CUDA build and can't."""
    text = "\n".join(pins)
    torch = re.search(r"^torch==(\S+)", text, re.MULTILINE)
    cuda = re.search(
        r"^(?:nvidia-cuda-runtime[\w-]*|cuda-toolkit\S*)==(\d+)\.(\d+)", text, re.MULTILINE
    )
    cuda = cuda or re.search(r"^torch==\S+\+cu(\d\d)(\d)", text, re.MULTILINE)
    if gpu and torch and cuda and (reason := gpu.why_not((int(cuda[1]), int(cuda[2])))):
        return f"torch {torch[1]} is built for CUDA {cuda[1]}.{cuda[2]}, which {reason}"
    return None


def other_build(
    pins: Sequence[str], gpu: Gpu, resolve: Callable[[str, str], list[str]]
) -> tuple[list[str], str] | None:
    """The same torch in the newest build that fits. With uv's name for that backend."""
    torch = next(pin for pin in pins if pin.startswith("torch==")).partition("+")[0]
    for build in (one for one in CUDA_BUILDS if not gpu.why_not(one)):
        try:
            found = resolve(torch, backend := "cu{}{}".format(*build))
        except BuildError as error:
            if "can't be reached" in str(error):
                return None
        else:
            if not mismatch(found, gpu):
                return found, backend
    return None
