"""The suite as it was last discovered: asv's benchmarks.json, and beside it what asv can't run."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .._util.errors import TorchpaceError
from .._util.files import write_atomically
from .._util.masking import masked
from ..protocol.cases import Benchmark
from ..protocol.commands import COMMAND, MASKED_VERSION, TESTS, UNMASKED_VERSION

ASV_FORMAT = 2
PROGRAMS = "benchmarks.programs"
"""The cases of commands and of pytest suites. Not .json, which asv would read as results."""
SUITE = re.compile(rb'"param_names"|\A(\{\s*"version": \d+\s*\})?\s*\Z')
"""In a benchmarks.json of asv's, even one that is damaged or has no benchmarks."""


def save_suite(results_dir: Path, benchmarks: Mapping[str, Benchmark]) -> None:
    """A command or a test that is no longer named stays, with its results."""
    path = results_dir / "benchmarks.json"
    if path.exists() and not SUITE.search(path.read_bytes()):
        raise TorchpaceError(f'{path} is not asv\'s. Move it, or change "results_dir".')
    benchmarks = masked(dict(benchmarks))
    programs = {name: one for name, one in benchmarks.items() if COMMAND in one or TESTS in one}
    own = {name: one for name, one in benchmarks.items() if name not in programs}
    text = json.dumps({**own, "version": ASV_FORMAT}, indent=1, sort_keys=True)
    write_atomically(path, text)
    if programs:
        stored = {"format": 1, "benchmarks": read_programs(results_dir) | programs}
        write_atomically(results_dir / PROGRAMS, json.dumps(stored, indent=1, sort_keys=True))


def with_stored_versions(results_dir: Path, benchmarks: Iterable[Benchmark]) -> list[Benchmark]:
    """A command with a secret keeps the version under which its series began."""
    programs = read_programs(results_dir)
    found = [dict(benchmark) for benchmark in benchmarks]
    for benchmark in found:
        stored = programs.get(benchmark["name"], {})
        if (unmasked := benchmark.pop(UNMASKED_VERSION, None)) and (
            stored.get("version") == unmasked or stored.get(MASKED_VERSION) == benchmark["version"]
        ):
            benchmark["version"] = stored["version"]
    return list(found)


def read_programs(results_dir: Path) -> dict[str, Any]:
    if not (path := results_dir / PROGRAMS).exists():
        return {}
    try:
        return masked(dict(json.loads(path.read_bytes())["benchmarks"]))
    except (ValueError, LookupError, TypeError):
        raise TorchpaceError(
            f"{path} is damaged. Remove it, and `torchpace run` writes it again."
        ) from None
