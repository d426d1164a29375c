"""asv's Results, saved atomically and case by case, with notes, and versioned model by model."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import asv.results
from asv.runner import BenchmarkResult

from .._util.masking import masked
from ..history.asv_files import NOT_RUN, Cell, Params, masked_header
from ..history.side_files import CaseNote, RevisionFiles
from ..processes.failures import failure_reason
from ..protocol.cases import Benchmark, case_name
from ..protocol.harness import case_version, is_current

TABLES = ("_results", "_samples", "_stats", "_benchmark_params", "_benchmark_version")
"""The attributes of asv's Results that publishing reads, by the benchmark's name."""


def install() -> None:
    asv.results.Results = CaseResults


class AnnotatedResult(BenchmarkResult):
    """A benchmark's result, with what its processes said, by parameter index."""

    notes: dict[int, CaseNote]
    facts: dict[str, Any]


@dataclass
class _Fresh:
    benchmark: Benchmark
    outcomes: dict[Params, tuple[Cell, CaseNote]] = field(default_factory=dict)


class CaseResults(asv.results.Results):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        for key, value in masked_header(self._header()).items():
            setattr(self, f"_{key}", value)
        self.fresh: dict[str, _Fresh] = {}
        """What this process measured. Only that is saved, into the file as it is by then."""
        self.environment: dict[str, Any] = {}
        self.provisional = False
        """`--quick`: its single cold calls must not replace real results."""
        self.attempted: dict[str, CaseNote] | None = None
        """When set, a benchmark counts as done only if all its selected cases are in here."""

    @classmethod
    def load(cls, path: str, machine_name: str | None = None) -> Any:
        """The cases of an earlier release's file may have secrets in their names."""
        results = super().load(path, machine_name)
        if masked(results._benchmark_params, is_name=True) != results._benchmark_params:
            for table in TABLES:
                setattr(results, table, masked(getattr(results, table), is_name=True))
        return results

    def load_data(self, result_dir: str) -> None:
        self.record(result_dir).read()  # sets a damaged file aside
        super().load_data(result_dir)

    def record(self, result_dir: str) -> RevisionFiles:
        return RevisionFiles(Path(result_dir), self._header())

    def _header(self) -> dict[str, Any]:
        keys = ("commit_hash", "env_name", "date", "params", "python", "requirements", "env_vars")
        return {key: getattr(self, f"_{key}") for key in keys}

    def add_result(
        self,
        benchmark: Benchmark,
        result: Any,
        selected_idx: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().add_result(benchmark, result, **kwargs)
        name, axes = benchmark["name"], benchmark["params"]
        values = super().get_result_value(name, axes)
        stats, samples = self.get_result_stats(name, axes), self.get_result_samples(name, axes)
        self.environment.update(getattr(result, "facts", {}))
        earlier = self.fresh.get(name, _Fresh(benchmark)).outcomes
        fresh = self.fresh[name] = _Fresh(benchmark)
        combinations = list(itertools.product(*axes))
        for index in range(len(values)) if selected_idx is None else selected_idx:
            params = combinations[index]
            cell = Cell(values[index], stats[index], samples[index])
            note = getattr(result, "notes", {}).get(index) or CaseNote(
                status="failed", reason=failure_reason(result.stderr or "", 1)
            )
            if cell.measured:
                note.status, note.reason = "ok", None
            elif cell.value is None and note.status != "failed":
                note.status, note.reason = "failed", "the benchmark returned no number"
            note.version = case_version(benchmark["version"], params)
            failed_before = params in earlier and earlier[params][0].value is None
            fresh.outcomes[params] = earlier[params] if failed_before else (cell, note)
        if any(cell.value is None for cell, _ in fresh.outcomes.values()):
            self.errcode[name] = self.errcode[name] or 1  # also when only an earlier round failed

    def remove_samples(self, key: str, selected_idx: object = None) -> None:
        """Saving replaces a case's samples anyway."""

    def save(self, result_dir: str) -> None:
        if not self.fresh:
            return
        with self.record(result_dir).edit() as (file, notes):
            notes.environment.update(self.environment)
            totals = {key: value for key, value in self.duration.items() if key.startswith("<")}
            file.header.setdefault("durations", {}).update(totals)
            for name, fresh in self.fresh.items():
                row = file.row_for(fresh.benchmark)
                row.started_at, row.duration = self.started_at[name], self.duration.get(name)
                row.profile = self._profiles.get(name)
                for params, (cell, note) in fresh.outcomes.items():
                    if not (self.provisional and row.cells.get(params, NOT_RUN).counts):
                        row.put(params, cell)
                        notes.cases[case_name(name, params)] = note

    def get_result_keys(self, benchmarks: Any) -> set[str]:
        for name in self._results.keys() & benchmarks.keys():
            self._keep_unchanged_models(name, benchmarks[name].get("version"))
        keys: set[str] = super().get_result_keys(benchmarks)
        return {key for key in keys if self._is_complete(key, benchmarks)}

    def get_result_value(self, key: str, params: list[list[str]]) -> list[Any]:
        if key in self.fresh:  # `asv find` ignores None, and must ignore what wasn't selected
            outcomes = self.fresh[key].outcomes
            cells = (outcomes[p][0] if p in outcomes else None for p in itertools.product(*params))
            return [cell.value if cell and cell.measured else None for cell in cells]
        stored: dict[Params, Any] = {}
        if key in self._results:
            combinations = itertools.product(*self.get_result_params(key))
            stored = dict(zip(combinations, self._results[key] or itertools.repeat(None)))  # noqa: B905
        values = (stored.get(combination, math.nan) for combination in itertools.product(*params))
        # On an infinite value, asv's step detection never ends.
        return [None if value in (math.inf, -math.inf) else value for value in values]

    def get_result_stats(self, key: str, params: list[list[str]]) -> Any:
        return super().get_result_stats(key, params) if key in self._results else None

    def get_result_samples(self, key: str, params: list[list[str]]) -> Any:
        return super().get_result_samples(key, params) if key in self._results else None

    def _keep_unchanged_models(self, name: str, version: str | None) -> None:
        old = self.benchmark_version.get(name)
        if old in (None, version):
            return
        combinations = list(itertools.product(*self.get_result_params(name)))
        kept = [is_current(old, version, params) for params in combinations]
        if any(kept):
            for table, gone in (
                (self._results, math.nan),
                (self._stats, None),
                (self._samples, None),
            ):
                values = table[name] or [None] * len(kept)
                table[name] = [v if keep else gone for v, keep in zip(values, kept, strict=True)]
            self.benchmark_version[name] = version

    def _is_complete(self, name: str, benchmarks: Any) -> bool:
        if self.attempted is None or not benchmarks[name]["params"]:
            return True
        axes = benchmarks[name]["params"]
        combinations, values = list(itertools.product(*axes)), self.get_result_value(name, axes)
        return all(
            not Cell(values[index]).skipped
            or (
                (note := self.attempted.get(case_name(name, combinations[index]))) is not None
                and note.status == "skipped"
            )
            for index in benchmarks.benchmark_selection[name]
        )
