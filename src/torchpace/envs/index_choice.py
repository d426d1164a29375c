"""Which index each package comes from.

A name that another index has is taken from there alone, as the default index may have a stranger's
package of that name. But PyTorch's index and a folder of wheels also have old copies of public
packages, and those must not hide the newer releases.
"""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from pypi_simple import DistributionPackage

from .._util.tools import PYPI, default_index, is_same_index, pip_settings
from ..vcs.index import by_version, files_on
from .overrides import is_torchs
from .requirements import Requirements

RUNNER = ("asv-runner", "pympler")
"""What asv's benchmarks need, the second for mem_*. A project's own index may well lack them."""


def torch_backend() -> str | None:
    """A build of torch that uv is told to take from PyTorch's index, such as `cpu`."""
    return os.environ.get("UV_TORCH_BACKEND") or None


@dataclass(frozen=True)
class Indexes:
    setting: str | None = None
    """`index`, which comes before all others."""
    needs: Requirements = field(default_factory=Requirements)

    @property
    def default(self) -> str | None:
        own = self.needs.default_index
        return os.path.expandvars(own) if own and not is_same_index(own, PYPI) else default_index()

    @property
    def others(self) -> list[str]:
        of_pip = pip_settings().get("extra-index-url", "").split()
        urls = filter(None, [self.setting, *map(os.path.expandvars, self.needs.indexes), *of_pip])
        return [url for url in urls if not is_same_index(url, PYPI)]

    def arguments(self, only: str | None = None) -> list[str]:
        """For uv. `only` is the source of all that it is asked for."""
        pip = pip_settings()
        others = [only] if only else self.others
        return [
            *(f"--index={url}" for url in others if url != self.default),
            *([f"--default-index={self.default}"] if self.default else []),
            *(f"--find-links={place}" for place in pip.get("find-links", "").split()),
            *(f"--allow-insecure-host={host}" for host in pip.get("trusted-host", "").split()),
            *(["--no-index"] if self._has_only_folders else []),
            *map(os.path.expandvars, self.needs.options),
        ]

    @property
    def _has_only_folders(self) -> bool:
        is_off = pip_settings().get("no-index", "").lower() in ("1", "true", "yes", "on")
        return is_off and not (self.setting or os.environ.get("UV_DEFAULT_INDEX"))

    def sources(self, names: Iterable[str]) -> dict[str, str]:
        """For those that uv must not simply take from the first index that has them."""
        wanted = sorted(set(filter(None, names)))
        with ThreadPoolExecutor(8) as pool:
            found = zip(wanted, pool.map(self._source, wanted), strict=True)
        return {name: source for name, source in found if source}

    def releases(self, package: str, python: str) -> list[Version]:
        """In order. Those that are yanked, not final, or not for this Python are left out."""
        name = canonicalize_name(package)
        first = (url for url in self.others if files_on(url, name))
        index = self._source(name) or next(first, self.default or PYPI)
        return sorted(
            version
            for version, files in by_version(files_on(index, name) or []).items()
            if not version.is_prerelease and any(_supports(file, python) for file in files)
        )

    def _source(self, name: str) -> str | None:
        is_chosen_otherwise = is_torchs(name) and bool(self.setting or torch_backend())
        if name in self.needs.sources and not is_chosen_otherwise:
            return os.path.expandvars(self.needs.sources[name])
        if name in RUNNER and self.needs.default_index and files_on(str(self.default), name) == []:
            return default_index() or PYPI
        pages = [files_on(url, name) for url in self.others]
        if None in pages or not any(pages):
            return None
        default = self.default or PYPI
        public = {file.digests.get("sha256") for file in files_on(default, name) or []} - {None}
        own = {file.digests.get("sha256") for page in pages for file in page or []}
        return default if own <= public else None


def _supports(file: DistributionPackage, python: str) -> bool:
    try:
        return python in SpecifierSet(file.requires_python or "")
    except ValueError:
        return False
