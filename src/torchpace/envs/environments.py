"""Virtualenvs keyed by the packages that they hold, so equal dependencies share one install."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from .._util.errors import BuildError
from .._util.files import write_atomically
from ..config import Config
from .cache import Cache, Lease
from .cuda_builds import mismatch, other_build, this_gpu
from .installer import Installer
from .overrides import requirement_name, with_torch
from .wheels import wheel_name, wheel_requirements

logger = logging.getLogger(__name__)

PINS = "torchpace-pins.txt"


class Environments:
    def __init__(self, config: Config, python: str, torch: str | None = None) -> None:
        self.torch = torch
        self.settings = settings = config.settings
        self.python = python
        self.needs_cuda = config.needs_cuda
        self.cache = Cache(config.cache_dir, settings.cache_size)
        downloads = config.cache_dir / "downloads"
        self.installer = Installer(downloads, settings.index, config.install_timeout)

    def obtain(self, requirements: Sequence[str], label: str, local: Sequence[Path] = ()) -> Lease:
        """Lease an environment that meets `requirements` and those of the settings.

        It gets what the `local` wheels need, but neither them nor other packages of their names.
        """

        def build(path: Path) -> None:
            logger.info(
                f"Installing {len(pins)} packages for {label}; they are kept for later runs"
            )
            self.installer.create_virtualenv(self.python, path)
            (path / PINS).write_text("\n".join(pins))
            self.installer.install(path / "bin" / "python", pins, backend)

        pins, backend = self._fitting_pins(requirements, local)
        return self.entry(self.key(pins), build)

    def entry(self, key: str, build: Callable[[Path], None]) -> Lease:
        return self.cache.obtain(key, build, self._forget_downloads)

    def key(self, *parts: object) -> str:
        text = json.dumps([self.python, self.settings.index, *parts])
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _fitting_pins(
        self, requirements: Sequence[str], local: Sequence[Path]
    ) -> tuple[list[str], str | None]:
        """The default index's torch, unless the GPU can't run it. Resolving downloads no wheel."""
        pins, gpu = self._pins(requirements, local), this_gpu(self.settings.gpu)
        if not (gpu and (problem := mismatch(pins, gpu))):
            return pins, None

        def resolve(torch: str, backend: str) -> list[str]:
            return self._pins([*requirements, torch], local, backend)

        if not self.settings.index and (other := other_build(pins, gpu, resolve)):
            logger.info(f"{problem}. Taking its build {other[1]} from PyTorch's index")
            return other
        remedy = "Update the driver, or choose another torch or `index`."
        if self.needs_cuda:
            raise BuildError(f"{problem}, and no other build was found. {remedy}")
        logger.warning(
            f"{problem}, and no other build was found. Cases on the GPU will fail. {remedy}"
        )
        return pins, None

    def _pins(
        self, requirements: Sequence[str], local: Sequence[Path], backend: str | None = None
    ) -> list[str]:
        """Resolved once and remembered: a rerun gets the same packages, and needs no network."""
        runner = f"asv-runner=={version('asv-runner')}"
        wanted = [*requirements, *self.settings.requirements, runner, "pympler"]  # for mem_*
        wanted = with_torch(wanted, self.torch)
        described = [(wheel.name, wheel_requirements(wheel)) for wheel in local]
        key = self.key(
            wanted, self.settings.requirements_when, *described, *filter(None, [backend])
        )
        if not (memo := self.cache.root / "pins" / key).exists():
            wanted += [f"{wheel_name(wheel)} @ {wheel.as_uri()}" for wheel in local]
            # Exact pins are known up front, and a condition may be what makes them resolvable.
            extra = self._conditional(wanted)
            pins = self.installer.resolve(self.python, [*wanted, *extra], backend)
            if (found := self._conditional(pins)) != extra:
                pins = self.installer.resolve(self.python, [*wanted, *found], backend)
            names = set(map(wheel_name, local))
            write_atomically(memo, "\n".join(p for p in pins if requirement_name(p) not in names))
        return memo.read_text().splitlines()

    def _conditional(self, pins: Sequence[str]) -> list[str]:
        versions = versions_of(pins)
        extra = []
        for condition, requirements in self.settings.requirements_when.items():
            when = Requirement(condition)
            installed = versions.get(canonicalize_name(when.name))
            if installed and when.specifier.contains(installed, prereleases=True):
                extra += requirements
        return extra

    def _forget_downloads(self, evicted: Path) -> None:
        kept = {pin for entry in self.cache.complete_entries() for pin in pins_of(entry)}
        self.installer.forget(list(versions_of([p for p in pins_of(evicted) if p not in kept])))


def pins_of(environment: Path) -> list[str]:
    path = environment / PINS
    return path.read_text().splitlines() if path.exists() else []


def versions_of(lines: Sequence[str]) -> dict[str, str]:
    """From package name to version, for the lines that pin exactly."""
    versions: dict[str, str] = {}
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        for specifier in requirement.specifier:
            if specifier.operator == "==" and "*" not in specifier.version:
                versions[canonicalize_name(requirement.name)] = specifier.version
    return versions
