"""What a wheel says about itself."""

from importlib.metadata import PathDistribution
from pathlib import Path
from zipfile import Path as ZipPath

from packaging.utils import canonicalize_name


def wheel_name(wheel: Path) -> str:
    return canonicalize_name(wheel.name.split("-")[0])


def wheel_requirements(wheel: Path) -> list[str]:
    """With those of its extras."""
    info = next(path for path in ZipPath(wheel).iterdir() if path.name.endswith(".dist-info"))
    return PathDistribution(info).requires or []  # type: ignore[arg-type, unused-ignore]
