"""Packages as their metadata describes them: installed in a folder, or in a wheel."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from email.parser import HeaderParser
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import Path as ZipPath

from packaging.utils import canonicalize_name

from .._util.files import write_atomically

LINKS = "zz-torchpace-base.pth"
"""Named to be read last."""
_SHEBANG = re.compile(rb"#!.*python.*\n|#!/bin/sh\n'''exec' .*\n' '''\n")
"""Installers write the second for a path that is long or has spaces."""


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    info: Path
    """Its .dist-info or .egg-info."""

    @property
    def site(self) -> Path:
        return self.info.parent

    @cached_property
    def requires(self) -> list[str]:
        return PathDistribution(self.info).requires or []

    @cached_property
    def files(self) -> dict[str, str]:
        """In its site, with their hashes. Where none are listed, its top-level names."""
        own = PathDistribution(self.info)
        listed = {str(file): file.hash.value if file.hash else "" for file in own.files or []}
        if self.info.suffix != ".dist-info" or not listed:
            names = (own.read_text("top_level.txt") or self.name.replace("-", "_")).split()
            listed = dict.fromkeys([*names, *(f"{name}.py" for name in names)], "")
        inside = {f: h for f, h in listed.items() if not f.startswith(("..", "/", self.info.name))}
        return {file: hashed for file, hashed in inside.items() if not file.endswith(".pyc")}

    def read(self, name: str) -> str:
        """A file of its metadata. Empty if it has none."""
        return PathDistribution(self.info).read_text(name) or ""

    def differs_from(self, other: "Distribution") -> bool:
        """In its version or its files."""
        if self.version != other.version:
            return True
        return self.info != other.info and self.files != other.files

    @property
    def is_compiled(self) -> bool:
        """For one version of Python."""
        return any(".cpython-" in file for file in self.files)


def site_of(virtualenv: Path) -> Path:
    return next(virtualenv.glob("lib/*/site-packages"))


def distributions(sites: Iterable[Path]) -> dict[str, Distribution]:
    """Of two copies of a package, the first is the one that is imported."""
    found: dict[str, Distribution] = {}
    for info in (path for site in sites for path in sorted(site.glob("*.*-info"))):
        name, _, version = info.stem.partition("-")
        if info.suffix != ".dist-info" or not version:
            described = PathDistribution(info)
            text = described.read_text("PKG-INFO") or described.read_text("") or ""
            metadata = HeaderParser().parsestr(text)
            name, version = metadata.get("Name", ""), metadata.get("Version", "")
        if name and version:
            own = Distribution(canonicalize_name(name), version, info)
            found.setdefault(own.name, own)
    return found


def installed_versions(sites: Iterable[Path]) -> dict[str, str]:
    return {name: one.version for name, one in distributions(sites).items()}


def write_metadata(installed: Iterable[Distribution], virtualenv: Path) -> None:
    """To an installer, they then seem to be there. What they need is taken to be there too."""
    for one in installed:
        info = site_of(virtualenv) / f"{one.name.replace('-', '_')}-{one.version}.dist-info"
        info.mkdir()
        extras = (f"Requires-Dist: {line}\n" for line in one.requires if "extra" in line)
        head = f"Metadata-Version: 2.1\nName: {one.name}\nVersion: {one.version}\n"
        (info / "METADATA").write_text(head + "".join(extras))


def link_sites(virtualenv: Path, sites: Iterable[Path]) -> None:
    """Put them on its path, after its own site."""
    path = site_of(virtualenv) / LINKS
    text = "".join(f"import site; site.addsitedir({str(site)!a})\n" for site in sites)
    if not path.exists() or path.read_text() != text:
        write_atomically(path, text)


def copy_scripts(virtualenv: Path, folders: Iterable[Path]) -> None:
    """Such as `torchrun`, which would otherwise start the Python that it was installed with."""
    python = shlex.quote(str(virtualenv / "bin" / "python"))
    for script in (path for folder in folders for path in folder.iterdir()):
        copy = virtualenv / "bin" / script.name
        if os.path.lexists(copy) or not (script.is_file() and os.access(script, os.R_OK | os.X_OK)):
            continue
        with script.open("rb") as file:
            head = _SHEBANG.match(file.read(4096))
        if head:
            code = script.read_bytes()[head.end() :].decode(errors="replace")
            write_atomically(copy, f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n{code}")
            copy.chmod(0o755)


def wheel_name(wheel: Path) -> str:
    return canonicalize_name(wheel.name.split("-")[0])


def wheel_requirements(wheel: Path) -> list[str]:
    """With those of its extras."""
    return _metadata(wheel).requires or []


def wheel_extras(wheel: Path) -> set[str]:
    return set(map(canonicalize_name, _metadata(wheel).metadata.get_all("Provides-Extra") or []))


def _metadata(wheel: Path) -> PathDistribution:
    info = next(path for path in ZipPath(wheel).iterdir() if path.name.endswith(".dist-info"))
    return PathDistribution(info)  # type: ignore[arg-type, unused-ignore]
