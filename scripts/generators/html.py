"""Publish the recorded history into html/, whose front page is committed."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    subprocess.run([sys.executable, "-m", "torchpace", "publish"], cwd=ROOT, check=True)
