"""Finding a package's new releases on a package index."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import date

import requests
from packaging.version import InvalidVersion, Version
from pypi_simple import (
    PYPI_SIMPLE_ENDPOINT,
    DistributionPackage,
    NoSuchProjectError,
    PyPISimple,
    UnsupportedContentTypeError,
)
from remotezip import RemoteZip, RemoteZipError

from .._util.errors import TorchpaceError
from .._util.indexes import default_index
from .releases import Release, ReleaseList

TIMEOUT = 30


def new_releases(
    listed: ReleaseList, index: str | None, since: Version | None
) -> Iterator[Release]:
    """Those that the list lacks, in version order, from `since` or else from its oldest on."""
    url = index or default_index() or PYPI_SIMPLE_ENDPOINT
    known = {Version(release.version) for release in listed.releases}
    try:
        with PyPISimple(url) as client:
            page = client.get_project_page(listed.package, timeout=TIMEOUT)
        wheels = _wheels_by_version(page.packages, bool(listed.nightly))
        for version in sorted(wheels.keys() - known):
            if version >= (since or min(known, default=version)):
                yield _describe(listed.package, version, wheels[version])
    except NoSuchProjectError:
        raise TorchpaceError(
            f"{url} has no package {listed.package!r}. "
            'Check "package" in the release list and the `index` setting.'
        ) from None
    except (requests.RequestException, RemoteZipError, UnsupportedContentTypeError) as error:
        raise TorchpaceError(
            f"Could not read {url} ({type(error).__name__}). "
            "Check the network and the `index` setting. The release list is unchanged."
        ) from None


def _wheels_by_version(
    files: list[DistributionPackage], nightly: bool
) -> dict[Version, list[DistributionPackage]]:
    wheels = defaultdict(list)
    for file in files:
        try:
            version = Version(Version(file.version or "").public)  # 2.5.1+cpu is 2.5.1
        except InvalidVersion:
            continue
        wanted = version.is_devrelease if nightly else not version.is_prerelease
        if file.package_type == "wheel" and not file.is_yanked and wanted:
            wheels[version].append(file)
    return wheels


def _describe(package: str, version: Version, wheels: list[DistributionPackage]) -> Release:
    # Linux wheels come from the release's own commit; others are sometimes rebuilt later.
    wheel = min(wheels, key=lambda w: ("linux" not in w.filename, "x86_64" not in w.filename))
    uploads = [w.upload_time.date() for w in wheels if w.upload_time]
    with RemoteZip(wheel.url, timeout=TIMEOUT, support_suffix_range=False) as archive:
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
