"""Turning what a revision, the settings and the command line ask for into exact versions.

That includes choosing a build of torch that this machine's driver and card can run.
"""

import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .._util.errors import BuildError
from ..machine import gpus
from .distributions import Distribution
from .installer import Installer, torch_backend
from .overrides import BROUGHT_BY_TORCH, Overrides, is_torchs
from .requirements import (
    Requirements,
    applies,
    parsed,
    requirement_name,
    unpin,
    unpinned,
    versions_of,
    without,
)

logger = logging.getLogger(__name__)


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
WITHOUT_VOLTA, LAST_FOR_CUDA_12 = (2, 11), (2, 14)


@dataclass(frozen=True)
class Resolution:
    """The command line comes first, then what is required by name, and last a lock file."""

    installer: Installer
    python: str
    overrides: Overrides
    conditions: Mapping[str, Sequence[str]]
    """The `requirements_when` setting."""
    installed: Collection[Distribution]
    backend: str | None

    def pins(self, needs: Requirements) -> list[str]:
        needs, has_moved = self._with_the_lock(self._with_overrides(needs))
        try:
            return self._pins(needs)
        except BuildError:
            if not (has_moved or self.overrides):
                raise
        # Other pins may be in the way. Each is kept unless it has to move.
        asked = self.overrides.requirements
        asked += [line for line in needs.requirements if has_moved and line not in needs.locked]
        pins = {r for r in [*needs.constraints, *needs.requirements] if versions_of([r])} - {*asked}
        loose = {
            "requirements": [unpinned(r) if r in pins else r for r in needs.requirements],
            "constraints": [line for line in needs.constraints if line not in pins],
        }
        return self._pins(needs.model_copy(update=loose), sorted(pins))

    def _with_overrides(self, needs: Requirements) -> Requirements:
        added = {requirement_name(r) for r in self.overrides.added if r != unpinned(r)}
        lists = {}
        for field in ("requirements", "locked", "constraints", "overrides"):
            lines = getattr(needs, field)
            lines = self.overrides.package.freed(lines) if self.overrides.package else lines
            lists[field] = unpin(lines, added)
            if field in ("constraints", "overrides"):
                lists[field] = [line for line in lists[field] if line != unpinned(line)]
        lists["requirements"] += self.overrides.requirements
        return needs.model_copy(update=lists)

    def _with_the_lock(self, needs: Requirements) -> tuple[Requirements, bool]:
        """And whether a pin of it had to give way."""
        locked = needs.locked
        if self.backend or torch_backend() or self.installer.indexes.setting:
            locked = [r.partition("+")[0] if _is_build_of_torch(r) else r for r in locked]
        overridden = set(map(requirement_name, needs.overrides))
        versions = versions_of([*needs.constraints, *locked] if locked else [])
        moved = set()
        for asked in filter(None, map(parsed, needs.requirements)):
            name = canonicalize_name(asked.name)
            if name not in versions or name in overridden or not applies(asked.marker, self.python):
                continue
            if asked.url or not asked.specifier.contains(versions[name], prereleases=True):
                logger.warning(f"{asked} is asked for, so its locked {versions[name]} gives way.")
                moved.add(name)
        local = {requirement_name(line) for line in locked if " @ file:" in line}
        locked = without(locked, moved)
        # Another build of torch needs other libraries, or none.
        required = [r for r in locked if not BROUGHT_BY_TORCH.fullmatch(requirement_name(r))]
        lists = {
            "requirements": [*unpin(needs.requirements, local), *required],
            "constraints": [*without(needs.constraints, moved), *(r for r in locked if "==" in r)],
            "locked": locked,
        }
        if self.backend:
            lists["constraints"] = [
                r for r in lists["constraints"] if not is_torchs(requirement_name(r))
            ]
        return needs.model_copy(update=lists), bool(moved)

    def _pins(self, needs: Requirements, preferred: Sequence[str] = ()) -> list[str]:
        def resolve(extra: list[str]) -> list[str]:
            more = needs | Requirements(requirements=extra)
            return self.installer.resolve(
                self.python, more, self.backend, preferred, self.installed
            )

        # Exact pins are known up front, and a condition may be what makes them resolvable.
        pins = resolve(extra := self._conditional(needs.requirements))
        return pins if (found := self._conditional(pins)) == extra else resolve(found)

    def _conditional(self, pins: Sequence[str]) -> list[str]:
        versions = versions_of(pins)
        extra: list[str] = []
        for condition, requirements in self.conditions.items():
            when = Requirement(condition)
            installed = versions.get(canonicalize_name(when.name))
            if installed and when.specifier.contains(installed, prereleases=True):
                extra += requirements
        return extra


def _is_build_of_torch(line: str) -> bool:
    return is_torchs(requirement_name(line)) and "==" in line


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: Version
    driver: str
    cuda: Version
    """The newest that the driver knows."""

    def why_not(self, build: Version, torch: Version = (0, 0)) -> str | None:
        """Why it can't run torch's build for this version of CUDA."""
        if build[0] > self.cuda[0]:
            needed = f", {MIN_DRIVER[build[0]]} or later" if build[0] in MIN_DRIVER else ""
            return f"needs a newer driver than {self.driver}{needed}"
        oldest, too_new = next(span for since, span in CAPABILITIES.items() if build >= since)
        oldest = (7, 5) if build >= (12, 8) and torch >= WITHOUT_VOLTA else oldest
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
    torch = re.search(r"^torch==((\d+)\.(\d+)\S*)", text, re.MULTILINE)
    cuda = re.search(
        r"^(?:nvidia-cuda-runtime[\w-]*|cuda-toolkit\S*)==(\d+)\.(\d+)", text, re.MULTILINE
    )
    cuda = cuda or re.search(r"^torch==\S+\+cu(\d\d)(\d)", text, re.MULTILINE)
    if not (gpu and torch and cuda):
        return None
    release = int(torch[2]), int(torch[3])
    if not (reason := gpu.why_not((int(cuda[1]), int(cuda[2])), release)):
        return None
    if release > LAST_FOR_CUDA_12 and not gpu.why_not((12, 6)):
        reason += " (torch {}.{} is the last with a build that fits)".format(*LAST_FOR_CUDA_12)
    return f"torch {torch[1]} is built for CUDA {cuda[1]}.{cuda[2]}, which {reason}"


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
