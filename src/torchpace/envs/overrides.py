"""What the command line installs, whatever a revision or an environment has."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from .needs import requirement_name, unpinned

TIED_TO_TORCH = ("torchvision", "torchaudio", "torchtext", "torchcodec")
"""Each of their releases needs one torch, so the resolver has to be free to choose."""
BROUGHT_BY_TORCH = re.compile(r"(pytorch-)?triton|nvidia-(?!ml-py|dali).*|cuda-(bindings|toolkit)")
"""Lock files pin these too."""
LATEST = "latest"


def is_torchs(name: str) -> bool:
    """Whether the build of torch decides which of its files is the right one."""
    return name in ("torch", *TIED_TO_TORCH) or bool(BROUGHT_BY_TORCH.fullmatch(name))


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    """A release, LATEST, or the URL of a wheel or a git repository."""

    @property
    def key(self) -> str:
        return canonicalize_name(self.name)

    @property
    def is_release(self) -> bool:
        return self.version[0].isdigit()

    @property
    def requirement(self) -> str:
        if self.version == LATEST:
            return self.name
        return f"{self.name}{'==' if self.is_release else ' @ '}{self.version}"

    def moves(self, name: str) -> bool:
        """Whether no pin of that package holds beside it."""
        return name == self.key or (self.key == "torch" and is_torchs(name))

    def freed(self, lines: Sequence[str]) -> list[str]:
        """Without the pins that don't hold beside it."""
        kept = []
        for line in lines:
            if not self.moves(name := requirement_name(line)):
                kept.append(line)
            elif not BROUGHT_BY_TORCH.fullmatch(name):
                kept.append(unpinned(line))
        return kept


@dataclass(frozen=True)
class Overrides:
    package: Package | None = None
    added: tuple[str, ...] = ()
    """Requirements, as `--with` takes them."""

    def __bool__(self) -> bool:
        return bool(self.package or self.added)

    @property
    def requirements(self) -> list[str]:
        return [*self.added, *([self.package.requirement] if self.package else [])]
