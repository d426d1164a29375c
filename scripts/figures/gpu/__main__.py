"""Whether torchpace works on this machine's GPU, with the torch that this Python has.

It needs torch, torchvision, NumPy, SciPy, pytest, git and g++, and no network. For torchpace's
other dependencies, run --prepare first on a machine that has one, and bring .asv/gpu along.
"""

import argparse
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from . import wheels


def main() -> None:
    parser = argparse.ArgumentParser("scripts/gpu", description=__doc__)
    parser.add_argument(
        "--prepare",
        nargs="?",
        const="3.12",
        metavar="PYTHON",
        help="only download the wheels, for this version of Python (3.12)",
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--report", type=Path, default=wheels.FOLDER / "report.md")
    args = parser.parse_args()
    if args.prepare:
        sys.exit(wheels.download(args.prepare))
    missing = [m for m in ("torch", "torchvision", "numpy", "scipy", "pytest") if not find_spec(m)]
    missing += [program for program in ("git", "g++") if not shutil.which(program)]
    if missing:
        parser.error(
            f"{', '.join(missing)} not found for {sys.executable}. Install what is missing."
        )
    with tempfile.TemporaryDirectory(prefix="torchpace-wheels-") as site:
        search_path = wheels.unpack(Path(site))
        sys.path[:0] = search_path
        if not (find_spec("asv") and find_spec("pydantic")):
            version = "{}.{}".format(*sys.version_info)
            parser.error(f"asv is missing. With a network, run `scripts/gpu --prepare {version}`.")
        from .parts import run_all

        sys.exit(run_all(args.device, search_path, args.report))


if __name__ == "__main__":
    main()
