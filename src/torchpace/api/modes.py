"""Ranking the modes of each model on a revision that `run` has stored, for the dashboard."""

import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ..history.side_files import AmongModes
from ..history.store import ResultStore
from ..measure.executor import Task
from ..measure.servers import RestartPolicy
from ..measure.sides import Side
from ..measure.stopping import StoppingRule
from ..project.project import Project
from ..protocol.cases import Case
from ..stats.standings import Variant
from .ranking import rank_case

Modes = dict[str, Case]
"""Cases that differ in nothing but their mode."""


def unranked_modes(store: ResultStore, commit: str, cases: Sequence[Case]) -> list[Modes]:
    """Eager comes first in each, as the baseline."""
    models: dict[object, Modes] = defaultdict(dict)
    for case in cases:
        values = {name.lower(): value for name, value in case.values.items()}
        mode = values.pop("mode", None) or values.pop("jit", None)
        if mode and case.timed and not case.check and store.get(commit, case).measured:
            models[case.benchmark["name"], *values.values()][mode] = case

    def is_ranked(modes: Modes) -> bool:
        notes = (store.get(commit, case).note for case in modes.values())
        rotations = {note.modes.rotation if note and note.modes else None for note in notes}
        return len(rotations) == 1 and None not in rotations

    return [
        dict(sorted(modes.items(), key=lambda item: item[0] != "eager"))
        for modes in models.values()
        if len(modes) > 1 and not is_ranked(modes)
    ]


def store_ranks(
    project: Project, store: ResultStore, commit: str, side: Side, models: Sequence[Modes]
) -> None:
    firsts = {next(iter(modes.values())): modes for modes in models}
    rules = project.planner.stopping_rules(list(firsts), [side])
    tasks = [
        Task(case, [side], replace(stopping, checks=()), store.home(commit, case))
        for case, stopping in zip(firsts, rules, strict=True)
    ]
    for task, done in project.executor.perform(partial(_rank, firsts), tasks, lambda _: None):
        rotation = uuid.uuid4().hex[:12]
        for variant in (one for one in done.value if one.place):
            case = firsts[task.case][variant.variant]
            ranked = AmongModes.model_validate(
                {"rotation": rotation, **variant.model_dump(include=set(AmongModes.model_fields))}
            )
            home = store.home(commit, case) or done.machine
            store.for_writing(home).put_among_modes(commit, case, ranked)


def _rank(
    models: Mapping[Case, Modes],
    case: Case,
    sides: Sequence[Side],
    stopping: StoppingRule,
    restarts: RestartPolicy,
) -> list[Variant]:
    variants = [sides[0].as_variant(mode, {case: own}) for mode, own in models[case].items()]
    return rank_case(case, variants, stopping, restarts, first_calls=False)
