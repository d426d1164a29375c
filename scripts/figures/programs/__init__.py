"""Whether people's own scripts and pytest suites get right verdicts. Run nothing else meanwhile."""

import argparse
import os
import tempfile
from pathlib import Path

from ..lab import TORCH, Targets, virtualenv
from .frameworks import frameworks
from .hyperfine import beside_hyperfine
from .public import kornia, nanogpt

PACKAGES = [f"torch=={TORCH}", "numpy", "lightning", "transformers", "accelerate"]


def main(parser: argparse.ArgumentParser) -> Targets:
    parts = ["nanogpt", "frameworks", "kornia", "hyperfine"]
    parser.add_argument("--part", action="append", choices=parts, help="by default all")
    parser.add_argument("--environment", type=Path, help="made there if it is missing, and kept")
    parser.add_argument("--nanogpt", default="https://github.com/karpathy/nanoGPT", metavar="URL")
    parser.add_argument("--kornia", default="https://github.com/kornia/kornia", metavar="URL")
    options = parser.parse_args()
    measure = {
        "nanogpt": lambda: nanogpt(options.nanogpt),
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
