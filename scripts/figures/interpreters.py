"""Whether `--pythons` finds and explains a known regression, and leaves the environments alone.

It makes ordinary virtualenvs with torch 2.6.0 and 2.7.0, and with micromamba on the PATH a conda
environment with conda-forge's newest torch. They take 12 GB. Run nothing else meanwhile.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from .lab import conclude, lab, table

SUITE = """
import torch

class Sampling:
    def setup(self):
        self.probabilities = torch.randn(32, 50257).softmax(-1)

    def time_multinomial(self):
        torch.multinomial(self.probabilities, 1)
"""


def make_environments(folder: Path) -> list[Path]:
    made = []
    for version in ("2.6.0", "2.7.0"):
        made.append(path := folder / f"torch-{version}")
        subprocess.run([sys.executable, "-m", "venv", path], check=True)
        install = ["pip", "install", "--quiet", "--python", str(path), f"torch=={version}", "numpy"]
        subprocess.run([find_uv_bin(), *install], check=True)
    if shutil.which("micromamba"):
        made.append(path := folder / "conda")
        create = ["create", "--quiet", "--yes", "--prefix", str(path), "--channel", "conda-forge"]
        subprocess.run(["micromamba", *create, "python=3.12", "numpy", "pytorch-cpu"], check=True)
    return made


def digest(folder: Path) -> str:
    """Of every name, time of change and byte."""
    whole = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        whole.update(f"{path} {path.lstat().st_mtime_ns}".encode())
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def main() -> None:
    argparse.ArgumentParser("scripts/interpreters", description=__doc__).parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # which would hide a write
    rows, found = [], []
    with lab() as place:
        old, *others = environments = make_environments(place.path)
        (place.path / "asv.conf.json").unlink()
        place.write("benchmarks/__init__.py", "")
        place.write("benchmarks/sampling.py", SUITE)
        before = list(map(digest, environments))
        for new in others:
            sides = ["--pythons", old.name, new.name, "--no-checks"]
            report, compared = place.report("compare", *sides)
            (case,) = place.report("explain", *sides)[0]["cases"]
            operator, ratio = case["operators"][0]["name"], report["cases"][0]["ratio"]
            torch = report["after"]["packages"]["torch"]
            rows.append([new.name, torch, compared.code, f"{ratio:.1f}", f"`{operator}`"])
            found.append(compared.code == 1 and operator == "aten::exponential_")
        unchanged = list(map(digest, environments)) == before
    table([f"against {old.name}", "torch", "exit code", "ratio", "first operator"], rows)
    conclude({"found and explained": all(found), "unchanged, byte for byte": unchanged})


if __name__ == "__main__":
    main()
