"""What the command line installs over a revision or an environment, and that it takes effect."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from .._util.errors import BuildError
from .._util.tools import run_tool
from ..processes.target import Target
from .distributions import distributions, site_of
from .requirements import requirement_name, unpinned

TIED_TO_TORCH = ("torchvision", "torchaudio", "torchtext", "torchcodec")
"""Each of their releases needs one torch, so the resolver has to be free to choose."""
BROUGHT_BY_TORCH = re.compile(r"(pytorch-)?triton|nvidia-(?!ml-py|dali).*|cuda-(bindings|toolkit)")
"""Lock files pin these too."""
LATEST = "latest"
_PRINT_ORIGINS = """
import sys
from importlib.util import find_spec
for spec in filter(None, map(find_spec, sys.argv[1:])):
    print("origin:", spec.origin or "")
"""
_REMEDY = "To compare the project's own code, name two revisions."
_NOT_ITS_OWN = ("tests", "test", "docs", "examples", "benchmarks", "scripts", "tools")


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


def require_imported(target: Target, package: Package, environment: Path, folder: Path) -> None:
    """It was installed in `environment`. `folder` comes first on the path, as a script's does."""
    installed = distributions([site_of(environment)]).get(package.key)
    version = target.packages.get(package.key, "")
    if not installed or installed.version != version:
        raise BuildError(
            f"it would import {package.name} {version or 'from its own code'}. {_REMEDY}"
        )
    if package.is_release and not SpecifierSet(f"=={package.version}").contains(version, True):
        raise BuildError(f"it would import {package.name} {version}. {_REMEDY}")
    tops = {file.split("/")[0].removesuffix(".py") for file in installed.files}
    modules = [name for name in tops if name.isidentifier() and name not in _NOT_ITS_OWN]
    done = run_tool(
        [target.python, "-c", _PRINT_ORIGINS, *modules], folder=folder, env=target.environ()
    )
    for line in done.stdout.splitlines():
        origin = line.partition("origin: ")[2]
        if origin and not Path(origin).is_relative_to(installed.site):
            raise BuildError(f"it would import {origin} in place of {package.name}. {_REMEDY}")
