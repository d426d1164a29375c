"""From one run of each side to the values of a command's cases."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from typing import cast

from ..engine.interfaces import one_value
from ..processes.command_run import CommandRun
from ..processes.failures import CaseFailed
from ..processes.sandboxed import ProgramSide, WarmUpRun
from ..protocol.commands import (
    ENDED_EARLY,
    NEVER,
    NOT_APPLICABLE,
    OF_FORKS,
    OF_STEPS,
    OPTIMIZER,
    WHOLE_RUN,
    Head,
)
from ..protocol.metrics import STEP_GROWTH, growth_floor
from ..stats.comparison import APART
from ..stats.samples import SideSamples
from ..stats.step_metrics import metrics_of_steps
from .command_turns import Runs
from .run_plan import OWN_CLOCK, RunPlan

OWN_NOISE, START_NOISE = 0.2, 2
"""One start of each side is all that is known, and two cores of a VM may differ by a half."""
FEW_COLLECTIONS = 20
MORE_MEMORY, MORE_BYTES = 1.02, 5e6
AT_LEAST = "it was ended after {:,} steps, more than the other side has, so it needs at least this"
NO_STEP = (
    "it builds an optimizer and makes no step, as a run does that resumes from its last "
    "checkpoint. Have it start afresh, or measure the rest with -b wall_time"
)
OTHER_STEPS = "the sides have no steps of one kind: {}"

Values = Mapping[str, float | str | CaseFailed]


def differ_in_memory(sizes: Collection[float]) -> bool:
    return max(sizes) > max(MORE_MEMORY * min(sizes), min(sizes) + MORE_BYTES)


def why_heads_differ(
    heads: Sequence[Head], warm_ups: Collection[WarmUpRun], threshold: float
) -> str | None:
    """None if what forks leave out, their head and Python's exit, can't matter to a verdict."""
    seconds, own = [head.seconds for head in heads], [head.own_seconds for head in heads]
    exits = [one.exit_seconds for one in warm_ups if one.finished] or [0.0]
    collections = [head.collections for head in heads]
    if len({head.checksum for head in heads}) > 1:
        return "import other packages, or set other variables"
    if max(own) - (1 - OWN_NOISE) * min(own) > threshold / 2 * min(seconds):
        return "may spend another time on the project's own imports"
    if any(
        differ_in_memory(sizes) for sizes in ([h.resident for h in heads], [h.peak for h in heads])
    ):
        return "hold other amounts of memory after their imports"
    collects_more = max(collections) > (1 + threshold) * min(collections) + FEW_COLLECTIONS
    if collects_more or max(seconds) > START_NOISE * min(seconds):
        return "take another time to import the same packages"
    if max(exits) > START_NOISE * min(exits) + threshold * min(seconds):
        return "take another time to exit"
    return None


def left_out_of(forks: Collection[CommandRun]) -> dict[str, float]:
    """What a real start has beyond a fork, by metric. It is the same for all sides."""
    head = min((run.head for run in forks if run.head), key=lambda head: head.seconds)
    exit_seconds = max(0.0, min(run.program.known.exit_seconds - run.exit_seconds for run in forks))
    untouched = min(run.program.known.peak - run.peak for run in forks)
    return {
        "first_step": head.seconds,
        "wall_time": head.seconds + exit_seconds,
        "cpu_time": head.cpu_seconds + exit_seconds,
        "peak_memory": min(max(0, untouched), head.peak),
    }


def values_of(runs: Runs, limit: int, left_out: Mapping[str, float]) -> dict[ProgramSide, Values]:
    """Of the runs that have not failed. A text says why there is no number.

    A fork has values of its start-up only if `left_out` is given.
    """
    whole = max((run.steps for run in runs.values() if not run.was_ended), default=NEVER)
    has_whole_runs = all(run.steps > whole for run in runs.values() if run.was_ended)
    kinds = dict.fromkeys(run.kind for run in runs.values())
    found = {
        side: metrics_of_steps(run.log, run.kind, run.clock.own, limit)
        for side, run in runs.items()
        if not run.failure
    }
    evaluates = any(values["evaluation"] not in (0, NOT_APPLICABLE) for values in found.values())
    for side, values in found.items():
        run = runs[side]
        if not evaluates:
            values["evaluation"] = NOT_APPLICABLE
        if len({kind and kind == OPTIMIZER for kind in kinds}) > 1:
            values |= dict.fromkeys(OF_STEPS, NOT_APPLICABLE)
            values["step_time"] = OTHER_STEPS.format(", and ".join(k or "none" for k in kinds))
        if any(one.gpu for one in runs.values()):
            values["gpu_memory"] = float(run.gpu.peak if run.gpu else 0)
        values |= dict.fromkeys(WHOLE_RUN, ENDED_EARLY)
        if has_whole_runs and run.outcome:
            whole_run = run.seconds, run.outcome["cpu_seconds"], float(run.peak)
            values.update(zip(WHOLE_RUN, whole_run, strict=True))
        for name in (OF_STEPS | WHOLE_RUN).keys() - OF_FORKS if run.fork else ():
            if isinstance(value := values.pop(name), str) or left_out:
                values[name] = value if isinstance(value, str) else value + left_out[name]
        side.processes.keep(values)
    return {**found}


def samples_of(metric: str, run: CommandRun, values: Values, plan: RunPlan) -> SideSamples:
    problem, program = run.failure, run.program
    if metric == "step_time" and not run.kind and any(g.has_optimizer for g in run.logs.values()):
        problem = problem or CaseFailed(NO_STEP)
    samples = one_value(problem or values[metric])
    samples.command = program.command.text
    if samples.status != "ok":
        return samples
    notes = [APART.format(plan.why_apart)] if plan.why_apart not in (None, OWN_CLOCK) else []
    at_least = [AT_LEAST.format(run.steps)] if run.was_ended and metric in WHOLE_RUN else []
    samples.notes = [*notes, *program.sandbox.notes(), *at_least]
    samples.is_partial, samples.servers = program.known.is_partial, [run.origin]
    if run.kind:
        samples.steps, samples.step = run.steps, run.kind
    if metric == "step_time" and "data_share" in values:
        samples.data_share = statistics.fmean(program.history["data_share"])
    if metric == "step_time" and program.known.gpu_seconds is not None:
        samples.gpu_seconds = [program.known.gpu_seconds]
    if metric == "step_growth":
        samples.floor = growth_floor(STEP_GROWTH, cast(float, values["step_time"]))
    costs = {
        "first_call": program.history["first_step"],
        "peak_memory": program.history["peak_memory"],
    }
    samples.costs = {name: statistics.median(own) for name, own in costs.items() if own}
    return samples
