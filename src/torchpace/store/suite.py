"""asv's benchmarks.json: the suite as it was last discovered."""

import json
from collections.abc import Mapping
from pathlib import Path

from .._util.files import write_atomically
from ..protocol.cases import Benchmark

ASV_FORMAT = 2


def save_suite(results_dir: Path, benchmarks: Mapping[str, Benchmark]) -> None:
    text = json.dumps({**benchmarks, "version": ASV_FORMAT}, indent=1, sort_keys=True)
    write_atomically(results_dir / "benchmarks.json", text)
