"""How often verdicts are wrong, and how soon they come. Run nothing else meanwhile."""

import argparse
import tempfile
import time
from pathlib import Path

from ..lab import Targets
from .lone import lone
from .parts import Calibration
from .simulated import simulated

PARTS = ["cost", "identical", "planted", "small", "stalls", "lone", "simulated"]


def main(parser: argparse.ArgumentParser) -> Targets:
    parser.add_argument("--part", action="append", choices=PARTS, help="by default all")
    parser.add_argument("--reports", type=int, default=5, help="a project and load, if identical")
    parser.add_argument("--alone", action="store_true", help="without stock asv")
    parser.add_argument(
        "--against",
        type=Path,
        metavar="PYTHON",
        help="a Python with another torchpace installed, which then makes every report too",
    )
    options = parser.parse_args()
    targets: Targets = {}
    with tempfile.TemporaryDirectory(prefix="torchpace-lab-") as name:
        calibration = Calibration(Path(name), options.reports, options.alone, options.against)
        apart = {"lone": lambda: lone(Path(name)), "simulated": simulated}
        for part in options.part or PARTS:
            start = time.monotonic()
            targets |= (apart.get(part) or getattr(calibration, part))()
            print(f"`{part}` took {(time.monotonic() - start) / 60:.1f} minutes.\n", flush=True)
    return targets
