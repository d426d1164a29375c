"""Virtualenvs keyed by the packages that they hold, so equal dependencies share one install."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from .._util.errors import BuildError
from .._util.files import path_of
from .._util.text import digest, plural
from ..config import Config
from ..processes.target import Target
from .cache import Cache, Lease, kept_copies, memoized
from .distributions import (
    Distribution,
    copy_scripts,
    distributions,
    link_sites,
    wheel_name,
    wheel_requirements,
)
from .installer import RUNNER, Indexes, Installer, torch_backend
from .interpreters import Interpreter
from .overrides import TIED_TO_TORCH, Overrides, Package
from .requirements import Requirements, is_met, requirement_name, unpinned, versions_of, without
from .resolution import Resolution, mismatch, other_build, this_gpu

logger = logging.getLogger(__name__)

PINS = "torchpace-pins.txt"


class Environments:
    def __init__(
        self,
        config: Config,
        python: str,
        overrides: Overrides | None = None,
        base: Interpreter | None = None,
    ) -> None:
        """What `base` has is used as it is, where it will do."""
        self.settings = settings = config.settings
        self.python, self.base = python, base
        self.needs_cuda = config.needs_cuda
        self.cache = Cache(config.cache_dir, settings.cache_size)
        downloads = config.cache_dir / "downloads"
        self.installer = Installer(downloads, Indexes(settings.index), config.install_timeout)
        self.overrides = self._exact(overrides or Overrides())

    def obtain(self, needs: Requirements, label: str, local: Sequence[Path] = ()) -> Lease:
        """Lease an environment for a revision, with what the settings and asv need.

        It gets what the `local` wheels need, but neither them nor other packages of their names.
        """
        runner = [f"{RUNNER[0]}=={version(RUNNER[0])}", *RUNNER[1:]]
        needs |= Requirements(requirements=[*self.settings.requirements, *runner])
        return self._obtain(needs, label, local, compiled=True)

    def obtain_overrides(self, label: str, needs: Requirements) -> Lease:
        """Lease one with nothing else but `needs`. Its bytecode is kept with that of the base."""
        tied = [name for name in TIED_TO_TORCH if name in self._installed]
        return self._obtain(needs | Requirements(requirements=tied), label, (), compiled=False)

    def entry(self, key: str, build: Callable[[Path], None]) -> Lease:
        return self.cache.obtain(key, build, self._forget_downloads)

    def key(self, *parts: object) -> str:
        base = [self.base.packages, list(map(str, self.base.sites))] if self.base else []
        return digest(json.dumps([self.python, self.settings.index, *base, *parts]))

    @cached_property
    def _installed(self) -> dict[str, Distribution]:
        return distributions(self.base.sites) if self.base else {}

    def _exact(self, overrides: Overrides) -> Overrides:
        """What a wheel's path, a branch or `latest` stands for may differ from the last time."""
        if (package := overrides.package) is None or package.is_release:
            return overrides
        if package.version.startswith("file:"):
            wheel = path_of(package.version)
            exact = (kept_copies([wheel], self.cache.root) / wheel.name).as_uri()
        else:
            pin = self.installer.newest(self.python, package.requirement)
            exact = pin.partition(" @ ")[2] or pin.partition("==")[2]
        return replace(overrides, package=replace(package, version=exact))

    def _obtain(
        self, needs: Requirements, label: str, local: Sequence[Path], compiled: bool
    ) -> Lease:
        def build(path: Path) -> None:
            if pins:
                count = plural(len(pins), "package")
                logger.info(f"Installing {count} for {label}; they are kept for later runs")
            installer.create_virtualenv(self.python, path)
            (path / PINS).write_text("\n".join(pins))
            installer.install(path / "bin" / "python", pins, backend, compiled)
            if self.base:
                link_sites(path, self.base.sites)
                copy_scripts(path, [self.base.python.parent])

        installer = self.installer.for_requirements(needs)
        pins, backend = self._fitting_pins(needs, local)
        hashes = [needs.hashes[pin] for pin in pins if pin in needs.hashes]
        others = installer.indexes.others
        origins = [hashes, needs.sources, others, needs.default_index, needs.options]
        uncompiled = [] if compiled else [False]
        return self.entry(self.key(pins, *filter(None, origins), *uncompiled), build)

    def _fitting_pins(
        self, needs: Requirements, local: Sequence[Path]
    ) -> tuple[list[str], str | None]:
        """The default index's torch, unless the GPU can't run it. Resolving downloads no wheel."""
        pins, gpu = self._pins(needs, local), this_gpu(self.settings.gpu)
        if not (gpu and (problem := mismatch(pins, gpu))):
            return pins, None

        def resolve(torch: str, backend: str) -> list[str]:
            return self._pins(needs | Requirements(requirements=[torch]), local, backend)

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
        self, needs: Requirements, local: Sequence[Path], backend: str | None = None
    ) -> list[str]:
        """Resolved once and remembered: a rerun gets the same packages, and needs no network."""
        conditions, package = self.settings.requirements_when, self.overrides.package
        chosen = {requirement_name(r) for r in self.overrides.requirements if r != unpinned(r)}
        if own_code := sorted(chosen.intersection(map(wheel_name, local))):
            raise BuildError(
                f"{own_code[0]} is part of the revision, so no other version can take its place. "
                "To compare its versions, name two revisions."
            )
        described = [(wheel.name, wheel_requirements(wheel)) for wheel in local]
        asked = [needs.model_dump(exclude={"local", "hashes"}), self.overrides.requirements]
        origins = self.installer.indexes.others, backend or torch_backend()

        def resolve() -> str:
            names = set(map(wheel_name, local))
            own = Requirements(
                locked=[f"{wheel_name(wheel)} @ {wheel.as_uri()}" for wheel in local]
            )
            # torch finds its libraries only beside itself, so a new one brings them all.
            versions = {name: one.version for name, one in self._installed.items()}
            lines = (line for line in needs.requirements if requirement_name(line) == "torch")
            moved = [package] if package else []
            moved += [Package("torch", line) for line in lines if not is_met(line, versions)]
            installed = [
                d for n, d in self._installed.items() if not any(p.moves(n) for p in moved)
            ]
            installer = self.installer.for_requirements(needs)
            resolution = Resolution(
                installer, self.python, self.overrides, conditions, installed, backend
            )
            return "\n".join(without(resolution.pins(needs | own), names))

        key = self.key(asked, conditions, described, origins)
        return memoized(self.cache.root, key, resolve).splitlines()

    def _forget_downloads(self, evicted: Path) -> None:
        kept = {pin for entry in self.cache.complete_entries() for pin in pins_of(entry)}
        self.installer.forget(list(versions_of([p for p in pins_of(evicted) if p not in kept])))


def pins_of(environment: Path) -> list[str]:
    path = environment / PINS
    return path.read_text().splitlines() if path.exists() else []


def in_virtualenv(target: Target, path: Path) -> Target:
    """With that one's Python and programs, and its own cache of compiled models."""
    return replace(
        target,
        python=path / "bin" / "python",
        variables={**target.variables, "TORCHINDUCTOR_CACHE_DIR": str(path / "inductor")},
        programs=[path / "bin", *target.programs],
    )
