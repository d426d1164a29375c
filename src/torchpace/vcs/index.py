"""Reading a package index: the files of a package, and the releases that a list lacks."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import cache
from typing import cast

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pypi_simple import (
    DistributionPackage,
    NoSuchProjectError,
    ProjectPage,
    PyPISimple,
    UnsupportedContentTypeError,
)
from remotezip import RemoteZip, RemoteZipError

from .._util.errors import TorchpaceError
from .._util.files import path_of
from .._util.tools import PYPI, default_index, pip_settings
from .release_history import Release, ReleaseList

TIMEOUT = 30
_ABSENT = (FileNotFoundError, NoSuchProjectError)
_UNREADABLE = (OSError, ValueError, UnsupportedContentTypeError, RemoteZipError, zipfile.BadZipFile)
"""The errors of requests are OSErrors."""


@cache
def files_on(index: str, name: str) -> list[DistributionPackage] | None:
    """None if the index gives no answer. `name` is normalized."""
    try:
        return _read_page(index, name)
    except _ABSENT:
        return []
    except _UNREADABLE:
        return None


def by_version(files: list[DistributionPackage]) -> dict[Version, list[DistributionPackage]]:
    """Without those that are yanked. 2.5.1+cpu is 2.5.1."""
    versions = defaultdict(list)
    for file in files:
        with suppress(InvalidVersion):
            if not file.is_yanked:
                versions[Version(Version(file.version or "").public)].append(file)
    return versions


def new_releases(
    listed: ReleaseList, index: str | None, since: Version | None
) -> Iterator[Release]:
    """Those that the list lacks, in version order, from `since` or else from its oldest on."""
    url = index or default_index() or PYPI
    known = {Version(release.version) for release in listed.releases}
    try:
        files = _read_page(url, canonicalize_name(listed.package))
        wheels = by_version([file for file in files if file.package_type == "wheel"])
        for version in sorted(wheels.keys() - known):
            is_wanted = version.is_devrelease if listed.nightly else not version.is_prerelease
            if is_wanted and version >= (since or min(known, default=version)):
                yield _describe(listed.package, version, wheels[version])
    except _ABSENT:
        raise TorchpaceError(
            f"{url} has no package {listed.package!r}. "
            'Check "package" in the release list and the `index` setting.'
        ) from None
    except _UNREADABLE as error:
        raise TorchpaceError(
            f"Could not read {url} ({type(error).__name__}). "
            "Check the network and the `index` setting. The release list is unchanged."
        ) from None


def _read_page(index: str, name: str) -> list[DistributionPackage]:
    if index.startswith("file:"):
        page = path_of(index) / name / "index.html"
        return ProjectPage.from_html(name, page.read_bytes(), page.as_uri()).packages
    with PyPISimple(index) as client:
        client.s.verify = _certificates()
        return client.get_project_page(name, timeout=TIMEOUT).packages


def _open_wheel(url: str) -> zipfile.ZipFile:
    """Of a remote one, only the parts that are read are downloaded."""
    if url.startswith("file:"):
        return zipfile.ZipFile(path_of(url))
    remote = RemoteZip(url, timeout=TIMEOUT, support_suffix_range=False, verify=_certificates())
    return cast(zipfile.ZipFile, remote)


def _certificates() -> str | bool:
    return os.environ.get("SSL_CERT_FILE") or pip_settings().get("cert", True)


def _describe(package: str, version: Version, wheels: list[DistributionPackage]) -> Release:
    # Linux wheels come from the release's own commit; others are sometimes rebuilt later.
    wheel = min(wheels, key=lambda w: ("linux" not in w.filename, "x86_64" not in w.filename))
    uploads = [w.upload_time.date() for w in wheels if w.upload_time]
    with _open_wheel(wheel.url) as archive:
        commit = _commit_in(archive, package)
        built = date(*max(entry.date_time for entry in archive.infolist())[:3])
    day = _day_of_nightly(version) or min(uploads, default=built)
    return Release(version=str(version), date=day, commit=commit)


def _day_of_nightly(version: Version) -> date | None:
    try:
        return date.fromisoformat(str(version.dev)) if len(str(version.dev)) == 8 else None
    except ValueError:
        return None


def _commit_in(archive: zipfile.ZipFile, package: str) -> str | None:
    try:
        text = archive.read(f"{package.replace('-', '_')}/version.py").decode()
    except KeyError:
        return None
    match = re.search(r"git_\w+[^=\n]*= *['\"]([0-9a-f]{40})['\"]", text)
    return match[1] if match else None
