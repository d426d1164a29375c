"""Folders of links that offer torchpace to another Python, without what is installed beside it."""

from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from .._util.digests import digest

PRIVATE_RUNNER = "_torchpace_asv_runner"
"""Our asv_runner, under a name that hides nobody's."""


def harness_path(cache: Path) -> Path:
    own = Path(__file__).resolve().parents[1]
    return _links(cache, {own.name: own, PRIVATE_RUNNER: _folder_of("asv_runner")})


def fallback_path(cache: Path) -> Path:
    """What an asv suite may expect of any environment. `mem_` benchmarks need pympler."""
    return _links(cache, {name: _folder_of(name) for name in ("asv_runner", "pympler")})


def _folder_of(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).resolve().parent


def _links(cache: Path, packages: Mapping[str, Path]) -> Path:
    folder = cache / "harness" / digest(ascii(packages), length=12)
    folder.mkdir(parents=True, exist_ok=True)
    for name, path in packages.items():
        with suppress(FileExistsError):
            (folder / name).symlink_to(path)
    return folder
