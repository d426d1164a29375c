"""What `run` stores beside asv's results: the ranks of each model's modes, and sweeps."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from .._util.limits import OutOfTime
from .._util.text import plural
from ..history.side_files import AmongModes, StoredSweep, read_sweeps, save_sweep
from ..history.store import ResultStore
from ..processes.failures import UNMEASURED
from ..profilers.worker_profiler import operator_shares
from ..protocol.cases import Benchmark, Case, cases_of
from ..stats.comparison import Comparison, Report, Revision
from ..vcs.git import oldest_first, steps_to
from .rank import ranking_jobs, variants_of
from .record_revisions import Revisions
from .sweep import sweep

logger = logging.getLogger(__name__)

WHOLE_PASSES = (".time_inference", ".time_train_step")
LEAST_SHARE = 0.005
"""Of a model's time, for an operator to count as one that it uses."""

Commits = tuple[str, str]


def record_ranks(revisions: Revisions, cases: Sequence[Case]) -> None:
    """On the newest revision alone, as it takes about as long as a further one."""
    project, store, runner = revisions.project, revisions.store, revisions.project.runner
    for commit in revisions.usable[-1:]:
        models = _unranked_modes(store, commit, cases)
        if not (models and (side := revisions.sides([commit]).get(commit))):
            return
        logger.info(f"Ranking the modes of {plural(len(models), 'case')}")
        variants = {
            first: [replace(side, label=case.variant_name, params=case.variant) for case in own]
            for first, own in models.items()
        }
        policies = project.planner.policies(list(models), runner, [side])
        jobs = ranking_jobs(runner, variants, policies, project.sampling)
        for result in runner.measure(
            [replace(j, home=store.home(commit, j.case)) for j in jobs], None
        ):
            rotation = uuid.uuid4().hex[:12]
            named = {case.variant_name: case for case in models[result.case]}
            for variant in (one for one in variants_of(result) if one.place):
                case = named[variant.variant]
                place = variant.model_dump(include=set(AmongModes.model_fields))
                results = store.for_writing(store.home(commit, case) or str(result.machine))
                results.put_among_modes(commit, case, AmongModes(rotation=rotation, **place))


def _unranked_modes(
    store: ResultStore, commit: str, cases: Sequence[Case]
) -> dict[Case, list[Case]]:
    """Cases that differ in nothing but how they run, by their baseline."""
    models = defaultdict(list)
    for case in cases:
        if case.variant and case.timed and not case.check and store.get(commit, case).measured:
            models[case.function, case.work].append(case)
    found = {}
    for modes in models.values():
        notes = (store.get(commit, case).note for case in modes)
        rotations = {note.modes.rotation if note and note.modes else None for note in notes}
        if len(modes) > 1 and (len(rotations) > 1 or None in rotations):
            ordered = sorted(modes, key=lambda case: "eager" not in case.variant_name.split())
            found[ordered[0]] = ordered
    return found


def record_sweeps(
    revisions: Revisions,
    thresholds: Mapping[Case, float],
    benchmarks: Sequence[Benchmark],
    keep_done: bool,
) -> list[Report]:
    """Each revision against the one before it."""
    stored, repo, reports = _stored_sweeps(revisions), revisions.project.repo, []
    if not (steps := _steps(revisions, stored)):
        logger.warning("A sweep compares two revisions. Name an earlier one too.")
    with suppress(OutOfTime):
        for step in steps:
            had = [one for own in stored[step] for one in own.cases] if keep_done else []
            found = {one.name: one for one in had if one.verdict != "failed"}
            if todo := {case: one for case, one in thresholds.items() if case.name not in found}:
                found |= {one.name: one for one in _sweep(revisions, step, todo)}
            before, after = (Revision(label=repo.label(c), commit=c) for c in step)
            if cases := [found[case.name] for case in thresholds if case.name in found]:
                reports.append(Report(before=before, after=after, cases=cases))
        for newest in _stored_sweeps(revisions)[steps[-1]][:1] if steps else ():
            known = newest.uses if keep_done else {}
            _add_uses(
                revisions,
                newest,
                [c for c in _models(revisions, benchmarks) if c.name not in known],
            )
    return reports


def _stored_sweeps(revisions: Revisions) -> defaultdict[Commits, list[StoredSweep]]:
    """One for each machine that took part."""
    store, found = revisions.store, defaultdict(list)
    for one in read_sweeps(store.results_dir):
        if one.environment == revisions.entry.name and one.machine in store.machines:
            found[one.commits].append(one)
    return found


def _steps(revisions: Revisions, stored: Collection[Commits]) -> list[Commits]:
    """Also from one of these to a later revision that was swept, or a gap would open there."""
    repo, commits = revisions.project.repo, revisions.usable
    earlier = repo.existing(sorted({commit for step in stored for commit in step}))
    known = oldest_first(repo, list({*commits, *earlier}))
    return [
        step
        for step in steps_to(repo, known, set(known))
        if step[1] in commits or (step[0] in commits and step not in stored)
    ]


def _sweep(
    revisions: Revisions, step: Commits, thresholds: Mapping[Case, float]
) -> list[Comparison]:
    runner, store = revisions.project.runner, revisions.store
    if len(sides := list(revisions.sides(step).values())) < len(step):
        return []
    logger.info(f"Sweeping {sides[1].label} against {sides[0].label}")
    old, new = ({"packages": dict(target.packages)} for target in runner.start(sides))
    cases = sweep(runner, sides, thresholds, revisions.project.sampling)
    cases = [case for case in cases if case.reason != UNMEASURED]
    for machine in dict.fromkeys(case.machine for case in cases if case.machine):
        store.for_writing(machine)
        headers = store.header(machine, step[0]), store.header(machine, step[1])
        own = [case for case in cases if case.machine == machine]
        save_sweep(
            store.results_dir, StoredSweep(headers=headers, environments=(old, new), cases=own)
        )
    return cases


def _models(revisions: Revisions, benchmarks: Sequence[Benchmark]) -> list[Case]:
    """The eager passes that the newest stored revision has a number for."""
    store = revisions.store
    newest = [commit for commit in revisions.order if store.has(commit)][-1:]
    passes = (one for one in benchmarks if one["name"].endswith(WHOLE_PASSES))
    cases = (case for one in passes for case in cases_of(one) if case.self_contained)
    eager = (case for case in cases if case.values.get("mode") == "eager")
    return [case for case in eager if any(store.get(commit, case).measured for commit in newest)]


def _add_uses(revisions: Revisions, stored: StoredSweep, models: Sequence[Case]) -> None:
    project, runner = revisions.project, revisions.project.runner
    if not (models and (sides := list(revisions.sides(stored.commits[1:]).values()))):
        return
    logger.info("Profiling the stored models, to learn which operators they use")
    jobs = runner.jobs(project.planner.policies(models, runner, sides), sides, project.sampling)
    stored.uses = {
        job.case.name: {name: share for name, share in done.value.items() if share >= LEAST_SHARE}
        for job, done in runner.perform(operator_shares, jobs)
    }
    save_sweep(revisions.store.results_dir, stored)
