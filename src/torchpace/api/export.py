"""Stored results, in their history's order."""

from dataclasses import dataclass

from .._util.errors import TorchpaceError
from .._util.text import shown
from ..analysis.relative import RelativePoint
from ..config.load import load_config
from ..project.options import CommonOptions
from ..project.planning import Planner
from ..store.asv_format import result_paths
from ..store.entries import Entry, read_entries, swept_entries
from ..store.sweeps import sweep_paths
from ..vcs.ranges import oldest_first
from ..vcs.repository import open_repository


@dataclass(frozen=True)
class StoredResults:
    entries: list[Entry]
    swept: list[tuple[Entry, RelativePoint | None]]
    """The cases of sweeps, each with its ratio to the earlier revision."""
    labels: dict[str, str]
    """By commit, oldest first."""


def stored_results(options: CommonOptions) -> StoredResults:
    config = load_config(options.config)
    planner, repo = Planner(config, options), open_repository(config)
    if not (any(result_paths(config.results_dir)) or sweep_paths(config.results_dir)):
        folder = shown(config.results_dir)
        raise TorchpaceError(f"There are no results in {folder}/. `run` makes some.")
    entries = list(read_entries(config.results_dir))
    swept = list(swept_entries(config.results_dir))
    if planner.patterns and (every := [*entries, *(entry for entry, _ in swept)]):
        benchmarks = {entry.case.benchmark["name"]: entry.case.benchmark for entry in every}
        wanted = set(planner.select(list(benchmarks.values()), whole_suite=False))
        entries = [entry for entry in entries if entry.case in wanted]
        swept = [one for one in swept if one[0].case in wanted]
    if not (every := [*entries, *(entry for entry, _ in swept)]):
        raise TorchpaceError("None of these cases has a result. `torchpace run` measures them.")

    dates = {entry.commit: entry.header["date"] for entry in every}
    known = repo.existing(list(dates))
    lost = sorted(dates.keys() - known, key=dates.__getitem__)  # by a rebase, or a shallow clone
    labels = {commit: commit[:8] for commit in lost}
    labels |= {
        commit: repo.label(commit) for commit in (oldest_first(repo, known) if known else [])
    }
    return StoredResults(entries, swept, labels)
