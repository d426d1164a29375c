"""torchpace's dependencies as wheels, for a machine without a network."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FOLDER = ROOT / ".asv" / "gpu"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LIMIT_MIB = 40
PLATFORMS = ["manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64"]


def download(python: str) -> int:
    """Returns an exit code. NumPy and SciPy are left out: they are large, and come with torch."""
    shutil.rmtree(FOLDER / python, ignore_errors=True)
    wanted = [line for line in PROJECT["dependencies"] if not line.startswith(("numpy", "scipy"))]
    options = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
    options += [f"--python-version={python}", f"--dest={FOLDER / python}"]
    options += [f"--platform={name}" for name in PLATFORMS]
    if subprocess.run([sys.executable, "-m", "pip", "download", *options, *wanted]).returncode:
        return 2
    sizes = [path.stat().st_size / 2**20 for path in (FOLDER / python).iterdir()]
    print(f"{len(sizes)} wheels in .asv/gpu/{python}: {sum(sizes):.1f} MiB, of {LIMIT_MIB} at most")
    return sum(sizes) > LIMIT_MIB


def unpack(site: Path) -> list[str]:
    """Returns the folders from which torchpace and its dependencies can then be imported."""
    for path in (FOLDER / "{}.{}".format(*sys.version_info)).glob("*.whl"):
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(site)
    (info := site / f"torchpace-{PROJECT['version']}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: torchpace\nVersion: {PROJECT['version']}\n")
    return [str(ROOT / "src"), str(site)]
