"""The cases of a suite, and why some can't run here."""

from dataclasses import dataclass

from ..plan.project import Project
from ..plan.request import CommonOptions
from ..plan.selection import select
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
    with Project(options) as project:
        runner, presets = project.runner, project.config.settings.presets
        chosen = project.revision(project.repo.resolve(revision)) if revision else project.newest()
        benchmarks = runner.discover(side := project.side(project.entry, chosen))
        runner.survey([side], cases := project.select(benchmarks))
    return Listing(
        side.label,
        {case: runner.why_not(side, case) for case in cases},
        {name: len(select(benchmarks, [name], presets)) for name in presets},
        not project.planner.patterns and "default" in presets,
    )
