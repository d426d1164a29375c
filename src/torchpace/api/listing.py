"""The cases of a suite, and why some can't run here."""

from contextlib import closing
from dataclasses import dataclass

from ..project.options import CommonOptions
from ..project.project import Project
from ..project.selection import select
from ..protocol.cases import Case


@dataclass(frozen=True)
class Listing:
    label: str
    cases: dict[Case, str | None]
    """Each with the reason why it can't run."""
    presets: dict[str, int]
    """With their sizes."""
    is_default: bool
    """Whether the cases are those of the config's own preset `default`."""


def list_cases(options: CommonOptions, revision: str | None = None) -> Listing:
    project = Project(options)
    entry, presets = project.entry(), project.config.settings.presets
    chosen = project.revision(project.repo.resolve(revision)) if revision else project.newest(entry)
    with closing(project.side(entry, chosen)) as side:
        benchmarks = side.discover()
        cases = project.planner.select(benchmarks)
        side.survey(cases)
    return Listing(
        side.label,
        {case: side.why_not(case) for case in cases},
        {name: len(select(benchmarks, [name], presets)) for name in presets},
        not project.planner.patterns and "default" in presets,
    )
