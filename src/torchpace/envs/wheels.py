"""What a wheel says about itself."""

from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import Path as ZipPath

from packaging.utils import canonicalize_name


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
