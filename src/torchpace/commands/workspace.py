"""What the commands that run a suite have in common: the config, its history and its cases."""

from collections.abc import Sequence
from pathlib import Path

from ..cases import Benchmark, Case, select
from ..config import load_config
from ..errors import TorchpaceError, suggestion
from ..history.revisions import MatrixEntry, Revisions
from ..measure.sides import Side
from ..plugin.environment import matrix_entries
from ..plugin.repo import open_repository
from ..report.console import say
from ..settings import settings_of


class Workspace:
    def __init__(self, config: Path) -> None:
        self.conf = load_config(config)
        self.settings = settings_of(self.conf)
        self.repository = open_repository(self.conf)
        self.repository.pull()
        self.history = self.repository.history
        self.results_dir = Path(self.conf.results_dir)
        self.suite = Path(self.conf.benchmark_dir).absolute()
        if not (self.suite / "__init__.py").is_file():
            raise TorchpaceError(
                f"There is no {self.conf.benchmark_dir}/__init__.py. "
                'Add it, or correct "benchmark_dir".'
            )

    def heads(self) -> list[str]:
        """The newest commit of each configured branch."""
        fallback = self.history.find(self.repository.get_branch_name()) or "HEAD"
        names = [name or fallback for name in self.conf.branches]
        return list(dict.fromkeys(map(self.history.resolve, names)))

    def entries(self, name: str | None = None) -> list[MatrixEntry]:
        entries = matrix_entries(self.conf)
        if name is None:
            return entries
        if chosen := [entry for entry in entries if entry.name == name]:
            return chosen
        remedy = suggestion(name, [entry.name for entry in entries])
        raise TorchpaceError(f"There is no environment {name!r}. {remedy}")

    def side(self, entry: MatrixEntry, commit: str, label: str | None = None) -> Side:
        installation = Revisions(self.conf, entry, say).install(self.history, commit)
        return Side(label or self.history.label(commit), installation, self.suite)

    def patterns(self, bench: Sequence[str], preset: str | None) -> list[str]:
        """`--preset` narrows what `-b` finds."""
        if preset is None:
            return list(bench)
        if preset not in self.settings.presets:
            remedy = suggestion(preset, self.settings.presets)
            raise TorchpaceError(f"asv.conf.json has no preset {preset!r}. {remedy}")
        return [f"{preset}:{pattern}" for pattern in bench] or [preset]

    def select(self, benchmarks: Sequence[Benchmark], patterns: Sequence[str]) -> list[Case]:
        if not benchmarks:
            raise TorchpaceError(
                f"{self.conf.benchmark_dir}/ holds no benchmark. Add a function named time_*."
            )
        return select(benchmarks, patterns, self.settings.presets)
