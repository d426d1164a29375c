"""Whether a quicker program still computes the same, and the numbers that it ships on."""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..lab import TORCH, Targets, virtualenv
from .generation import generation
from .server import server
from .speed_ups import cost, speed_ups

PACKAGES = [f"torch=={TORCH}", "numpy", "transformers", "fastapi", "uvicorn"]


def main(parser: argparse.ArgumentParser) -> Targets:
    parts = ["speed-ups", "generation", "server", "cost"]
    parser.add_argument("--part", action="append", choices=parts, help="by default all but cost")
    parser.add_argument("--environment", type=Path, help="made there if it is missing, and kept")
    parser.add_argument("--only", default="", metavar="REGEX", help="some of the speed-ups")
    parser.add_argument(
        "--against",
        type=Path,
        metavar="PYTHON",
        help="for cost, a torchpace that checks no outputs",
    )
    options = parser.parse_args()
    if "cost" in (options.part or ()) and not options.against:
        parser.error("--part cost needs --against")
    measure: dict[str, Callable[[], Targets]] = {
        "speed-ups": lambda: speed_ups(options.only),
        "generation": generation,
        "server": server,
        "cost": lambda: cost(options.against),
    }
    targets: Targets = {}
    with tempfile.TemporaryDirectory(prefix="torchpace-lab-") as folder:
        path = (options.environment or Path(folder, "environment")).absolute()
        os.environ.update(virtualenv(path, PACKAGES, "--compile-bytecode"))
        for part in options.part or parts[:-1]:
            targets |= measure[part]()
    return targets
