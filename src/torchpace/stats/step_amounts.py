"""How much work the steps of a run have done, by the shapes of its model's inputs."""

import math
from bisect import bisect_right

from ..protocol import commands
from ..protocol.commands import OPTIMIZER
from ..protocol.outputs import (
    ALL_SAMPLES,
    ALL_VALUES,
    EVALUATED,
    GENERATED,
    SAMPLES,
    STEPS,
    TOKENS,
    VALUES,
)
from .step_metrics import StepLog, warm_up_steps


def amounts_of(log: StepLog, kind: str | None, most: int, is_whole: bool) -> dict[str, float]:
    """Of its first `most` steps. Only a run that `is_whole` has totals."""
    steps, model = log.steps.get(kind or "", [])[:most], log.model_kind()
    trains = kind == OPTIMIZER
    found: dict[str, float] = {STEPS: len(steps)} if trains and is_whole else {}
    calls = zip(log.steps.get(model or "", ()), log.inputs.get(model or "", ()), strict=False)
    known = [(time, shape, role) for time, (shape, role) in calls if shape]
    if not (steps and known):
        return found
    evaluations = set(log.evaluations[model or ""]) if trains else set()
    evaluations = set() if len(evaluations) == len(known) else evaluations  # as a frozen model's
    own = [call for call in known if call[0] not in evaluations]
    skipped = min(warm_up_steps(len(steps)), len(steps) - 1)
    times = [time for time, _, _ in own]
    start = bisect_right(times, steps[skipped - 1]) if skipped else 0
    shapes = [shape for _, shape, _ in own[start : bisect_right(times, steps[-1])]]
    found[SAMPLES] = sum(map(_samples, shapes)) / (len(steps) - skipped)
    if not (generates := log.generates(kind)):
        name = VALUES if own[0][2] == commands.VALUES else TOKENS
        found[name] = sum(map(math.prod, shapes)) / (len(steps) - skipped)
    if is_whole:
        found[ALL_SAMPLES] = sum(_samples(shape) for _, shape, _ in own)
        found[ALL_VALUES] = sum(math.prod(shape) for _, shape, _ in own)
        found[EVALUATED] = sum(_samples(shape) for time, shape, _ in known if time in evaluations)
    if is_whole and generates:
        found[GENERATED] = found[ALL_SAMPLES]
    return found


def _samples(shape: tuple[int, ...]) -> int:
    return shape[0] if len(shape) > 1 else 1
