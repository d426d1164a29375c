"""asv's own files: the results, seen case by case, the suite and the machine.

asv stores the whole product of a benchmark's parameters, thousands of cases of which a preset
measures a few. This writes only the parameter values in use, which asv matches up by name.
"""

import itertools
import json
import logging
import math
import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil
from asv import util
from asv.machine import Machine, MachineCollection
from asv.results import get_filename

from .._util.errors import TorchpaceError
from .._util.files import set_aside, write_atomically
from .._util.masking import masked, remember
from ..envs.matrix import masked_environment
from ..machine.gpus import gpu_facts
from ..protocol.cases import Benchmark
from ..protocol.commands import COMMAND, MASKED_VERSION, TESTS, UNMASKED_VERSION
from ..protocol.harness import is_current

logger = logging.getLogger(__name__)

ASV_FORMAT = 2
STATS = ["ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat"]
COLUMNS = [
    *["result", "params", "version", "started_at", "duration"],
    *[f"stats_{name}" for name in STATS],
    *["samples", "profile"],
]
PROGRAMS = "benchmarks.programs"
"""The cases of commands and of pytest suites. Not .json, which asv would read as results."""
SUITE = re.compile(rb'"param_names"|\A(\{\s*"version": \d+\s*\})?\s*\Z')
"""In a benchmarks.json of asv's, even one that is damaged or has no benchmarks."""

Params = tuple[str, ...]
T = TypeVar("T")


class Damaged(Exception):
    """A file that is not what its name promises."""


class NewerFormat(TorchpaceError):
    """A side file that a later release wrote. It is never set aside."""


def read_or_skip(path: Path, read: Callable[[Path], T]) -> T | None:
    """For a command that changes nothing. None if the file is missing or damaged."""
    return _read_or(path, read, lambda: "It is left out.")


def read_or_set_aside(path: Path, read: Callable[[Path], T]) -> T | None:
    """For a command that may write the file anew."""
    return _read_or(path, read, lambda: f"It is kept as {set_aside(path).name}.")


def _read_or(path: Path, read: Callable[[Path], T], on_damage: Callable[[], str]) -> T | None:
    try:
        return read(path) if path.exists() else None
    except Damaged as damage:
        logger.warning(f"{path} is damaged ({damage}). {on_damage()}")
        return None


class Cell(NamedTuple):
    value: float | None
    """None if the case failed, NaN if it was skipped."""
    stats: dict[str, Any] | None = None
    samples: list[float] | None = None

    @property
    def skipped(self) -> bool:
        return isinstance(self.value, float) and math.isnan(self.value)

    @property
    def measured(self) -> bool:
        return self.value is not None and not math.isnan(self.value)

    @property
    def counts(self) -> bool:
        """`asv run --quick` leaves one cold call, which doesn't."""
        return self.measured and (self.stats or {}).get("repeat") != 1


NOT_RUN = Cell(math.nan)


@dataclass
class BenchmarkRow:
    """One benchmark. It holds no cell for a case that was skipped or never run."""

    version: str | None
    cells: dict[Params, Cell] = field(default_factory=dict)
    started_at: int | None = None
    duration: float | None = None
    profile: str | None = None

    def put(self, params: Params, cell: Cell) -> None:
        if cell.skipped:
            self.cells.pop(params, None)
        else:
            self.cells[params] = cell

    def current(self, version: str | None) -> dict[Params, Cell]:
        """The cells that still stand if the benchmark now has this version."""
        if self.version in (None, version):
            return self.cells
        return {p: cell for p, cell in self.cells.items() if is_current(self.version, version, p)}


@dataclass
class ResultFile:
    header: dict[str, Any]
    """commit_hash, env_name, date, params, python, requirements, env_vars and durations."""
    rows: dict[str, BenchmarkRow] = field(default_factory=dict)

    def cell(self, benchmark: Benchmark, params: Params) -> Cell | None:
        row = self.rows.get(benchmark["name"])
        return row.current(benchmark.get("version")).get(params) if row else None

    def row_for(self, benchmark: Benchmark) -> BenchmarkRow:
        """The row to add to, rid of cases whose code has changed since they were measured."""
        version = benchmark["version"]
        row = self.rows.setdefault(benchmark["name"], BenchmarkRow(version))
        axes = len(benchmark["params"])
        row.cells = {p: cell for p, cell in row.current(version).items() if len(p) == axes}
        row.version = version
        return row

    def dumps(self) -> str:
        results = {name: _encode(row) for name, row in sorted(self.rows.items()) if row.cells}
        data = {**self.header, "result_columns": COLUMNS, "results": results, "version": ASV_FORMAT}
        return json.dumps(data, separators=(",", ":"))


def read_results(path: Path) -> ResultFile:
    try:
        data = json.loads(path.read_bytes())
        if data["version"] != ASV_FORMAT:
            remedy = "Run `asv update`." if data["version"] < ASV_FORMAT else "Upgrade torchpace."
            raise TorchpaceError(f"{path} is in asv's format {data['version']}. {remedy}")
        columns = data.pop("result_columns")
        stored = {
            n: dict(zip(columns, row, strict=False)) for n, row in data.pop("results").items()
        }
        axes = masked({name: {"params": row.get("params")} for name, row in stored.items()})
        rows = {n: _decode(row | axes[n]) for n, row in zip(axes, stored.values(), strict=True)}
        for key in ("commit_hash", "env_name", "date", "params", "python", "requirements"):
            data[key]
        data = masked_header(data)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Damaged(f"{type(error).__name__}: {error}") from None
    del data["version"]
    return ResultFile(data, rows)


def masked_header(header: dict[str, Any]) -> dict[str, Any]:
    parts = header["requirements"], header.get("env_vars") or {}
    remember(parts)  # the notes may quote a token that the config no longer has
    return masked(header | {"env_name": masked_environment(header["env_name"], *parts)})


def former_names(machine_dir: Path) -> dict[str, str]:
    """The environments that an earlier release named with a secret, and their present names."""
    names = {}
    for path in {path.name[9:]: path for path in machine_dir.glob("????????-*.json")}.values():
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # damaged
            header = json.loads(path.read_bytes()) | {"results": None}
            names[header["env_name"]] = masked_header(header)["env_name"]
    return {old: new for old, new in names.items() if old != new}


def result_paths(results_dir: Path, machine: str | None = None) -> Iterator[Path]:
    for machine_file in sorted(results_dir.glob("*/machine.json")):
        if machine in (None, machine_file.parent.name):
            yield from sorted(p for p in machine_file.parent.glob("*.json") if p != machine_file)


def stored_prefixes(results_dir: Path, machine: str, environment: str) -> list[str]:
    """The start of the hash of each commit that has a result file."""
    prefixes = (path.name[:8] for path in result_paths(results_dir, machine))
    return [
        prefix
        for prefix in dict.fromkeys(prefixes)
        if (results_dir / get_filename(machine, prefix, environment)).exists()
    ]


def _decode(columns: dict[str, Any]) -> BenchmarkRow:
    row = BenchmarkRow(
        columns.get("version"),
        started_at=columns.get("started_at"),
        duration=columns.get("duration"),
        profile=columns.get("profile"),
    )
    values, samples = columns.get("result"), columns.get("samples")
    present = [(name, own) for name in STATS if (own := columns.get(f"stats_{name}"))]
    for index, params in enumerate(itertools.product(*columns.get("params") or [])):
        value = values[index] if values else None
        if value == value:  # not NaN
            stats = {name: own[index] for name, own in present if own[index] is not None}
            row.cells[params] = Cell(value, stats or None, samples[index] if samples else None)
    return row


def _encode(row: BenchmarkRow) -> list[Any]:
    axes = [list(dict.fromkeys(values)) for values in zip(*row.cells, strict=True)]
    cells = [row.cells.get(params, NOT_RUN) for params in itertools.product(*axes)]

    def column(values: list[Any]) -> list[Any] | None:
        return values if any(value is not None for value in values) else None

    def rounded(number: Any) -> Any:
        return float(f"{number:.5g}") if isinstance(number, float) else number

    values = [
        column([cell.value for cell in cells]),
        *(axes, row.version, row.started_at, rounded(row.duration)),
        *(column([rounded((c.stats or {}).get(name)) for c in cells]) for name in STATS),
        column([cell.samples for cell in cells]),
        row.profile,
    ]
    while values[-1] is None:
        values.pop()
    return values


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


def read_suite(path: Path) -> dict[str, Any]:
    try:
        suite: dict[str, Any] = json.loads(path.read_bytes())
        del suite["version"]
    except (OSError, ValueError, LookupError, TypeError):
        raise TorchpaceError(
            f"{path} is missing or damaged. `asv run -b just-discover` writes it again."
        ) from None
    return masked(suite) | read_programs(path.parent)


def read_programs(results_dir: Path) -> dict[str, Any]:
    if not (path := results_dir / PROGRAMS).exists():
        return {}
    try:
        return masked(dict(json.loads(path.read_bytes())["benchmarks"]))
    except (ValueError, LookupError, TypeError):
        raise TorchpaceError(
            f"{path} is damaged. Remove it, and `torchpace run` writes it again."
        ) from None


def machine_name() -> str:
    """The name under which this machine's results go, unless a command line gives one."""
    if name := os.environ.get("TORCHPACE_MACHINE"):
        return name
    host = str(Machine.get_unique_machine_name())
    with suppress(util.UserError):
        return str(MachineCollection.load(host)["machine"])
    return host


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[^/.][^/]*", name):
        raise TorchpaceError(f"The machine name {name!r} can't name a folder. Choose another.")
    return name


def this_machine(name: str | None = None, machine_file: str | None = None) -> dict[str, Any]:
    """The record that `asv machine` stored, or else a new one, which is stored in its place."""
    name = checked_name(name or machine_name())
    with suppress(util.UserError):
        return dict(MachineCollection.load(name, _path=machine_file))
    # Each field is part of a series' identity, so leave out what updates and reboots change.
    machine = {
        "machine": name,
        "os": platform.system(),
        "arch": platform.machine(),
        "cpu": util.get_cpu_info(),
        "num_cpu": str(os.cpu_count()),
        "ram": f"{round(psutil.virtual_memory().total / 2**30)}GB",
    }
    if gpus := gpu_facts()["gpus"]:
        machine["gpu"] = ", ".join(dict.fromkeys(gpus))
    with suppress(OSError):  # with a read-only home, the same record is made again next time
        MachineCollection.save(name, machine, _path=machine_file)
    return machine


def save_machine(results_dir: Path, machine: dict[str, Any]) -> None:
    text = json.dumps({**machine, "version": Machine.api_version}, indent=4, sort_keys=True)
    write_atomically(results_dir / machine["machine"] / "machine.json", text)
