"""Whether people's own scripts and pytest suites get right verdicts. Run nothing else meanwhile."""

import argparse
import os
import tempfile
from pathlib import Path

from ..lab import TORCH, Targets, virtualenv
from .frameworks import frameworks
from .hyperfine import beside_hyperfine
from .public import bisect_nanogpt, kornia, nanogpt
from .soon import soon

PACKAGES = [f"torch=={TORCH}", "numpy", "lightning", "transformers", "accelerate"]


def main(parser: argparse.ArgumentParser) -> Targets:
    parts = ["soon", "nanogpt", "bisect", "frameworks", "kornia", "hyperfine"]
    parser.add_argument("--part", action="append", choices=parts, help="by default all")
    parser.add_argument("--environment", type=Path, help="made there if it is missing, and kept")
    parser.add_argument("--nanogpt", default="https://github.com/karpathy/nanoGPT", metavar="URL")
    parser.add_argument("--kornia", default="https://github.com/kornia/kornia", metavar="URL")
    parser.add_argument(
        "--against", type=Path, metavar="PYTHON", help="another torchpace, for soon and bisect"
    )
    options = parser.parse_args()
    measure = {
        "soon": lambda: soon(options.against),
        "nanogpt": lambda: nanogpt(options.nanogpt),
        "bisect": lambda: bisect_nanogpt(options.nanogpt, options.against),
        "frameworks": frameworks,
        "kornia": lambda: kornia(options.kornia),
        "hyperfine": beside_hyperfine,
    }
    targets: Targets = {}
    with tempfile.TemporaryDirectory(prefix="torchpace-lab-") as folder:
        path = (options.environment or Path(folder, "environment")).absolute()
        os.environ.update(virtualenv(path, PACKAGES, "--compile-bytecode"))
        for part in options.part or parts:
            targets |= measure[part]()
    return targets
