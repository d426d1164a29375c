"""From the events of one process of a program to the metrics of its steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from ..protocol.commands import NOT_APPLICABLE, OF_STEPS, OPTIMIZER, FirstStep, GpuUse
from ..protocol.metrics import STEP_GROWTH, growth_floor
from .verdicts import SAME_PAIRS

FREQUENT = 0.2
"""Of the most calls that a module got. The largest with this many makes the steps."""
STEADY = 0.1
"""First steps within this share of the later ones may stand for all."""
QUARTERS, MIN_LOOKS = 4, 8
TOO_SHORT = "the steps take too little time to show whether memory grows"

OwnClock = Callable[[Any], np.ndarray]
"""From times of day to the seconds for which a side had run by then."""


@dataclass
class StepLog:
    steps: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """The times, by kind of step."""
    evaluations: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Those of them that were calls without gradients, or in evaluation mode."""
    queued: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """The places of those at which a GPU may still have had earlier steps to do."""
    memory: dict[str, list[tuple[int, float]]] = field(default_factory=lambda: defaultdict(list))
    """Some steps' numbers, with the bytes in use."""
    sizes: dict[str, int] = field(default_factory=dict)
    data: list[tuple[float, float]] = field(default_factory=list)
    """When it waited for a DataLoader."""
    first: FirstStep | None = None
    has_torch: bool = False
    has_optimizer: bool = False
    compiles: bool = False
    gpu: GpuUse | None = None
    """With the most of each number."""
    busy: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """The GPU's own time in some steps."""
    exited: float | None = None
    """When Python began to end."""

    def add(self, time: float, word: str, *details: Any) -> None:
        if word == "step":
            if any(details[3:]):
                self.queued[details[0]].add(self.count(details[0]))
            self.steps[details[0]].append(time)
            if details[1]:
                self.evaluations[details[0]].append(time)
        elif word == "waited" and (last := self.count(details[0]) - 1) in self.queued[details[0]]:
            self.queued[details[0]].remove(last)  # the GPU has only now done that step
            self.steps[details[0]][last] = time
        elif word == "data":
            self.data.append((details[0], time))
        elif word == "first":  # of each kind
            self.first = FirstStep(self.first.line if self.first else details[0], details[1])
        elif word == "kind":
            self.sizes[details[0]] = details[1]
        elif word == "torch":
            self.has_torch = True
        elif word == "compile":
            self.compiles = True
        elif word == "exit":
            self.exited = time
        elif word == "gpu":
            self.gpu = most_of([GpuUse(*details), self.gpu])
        elif word == "busy" and details[1] is not None:
            self.busy[details[0]].append(details[1])
        elif word == "optimizer":
            self.has_optimizer = True
        elif word == "state":
            kind, in_use, self.has_optimizer = details
            self.memory[kind].append((self.count(kind), in_use))

    def count(self, kind: str | None) -> int:
        return len(self.steps.get(kind or "", ()))

    def main_kind(self) -> str | None:
        if self.count(OPTIMIZER):
            return OPTIMIZER
        most = max(map(self.count, self.steps), default=0)
        frequent = (kind for kind in self.steps if self.count(kind) >= FREQUENT * most)
        return max(frequent, key=lambda kind: self.sizes.get(kind, 0), default=None)


def most_of(uses: Iterable[GpuUse | None]) -> GpuUse | None:
    if not (known := list(filter(None, uses))):
        return None
    return GpuUse(known[0].card, *map(max, zip(*(one[1:] for one in known), strict=True)))


def first_steps_suffice(pairs: Sequence[Sequence[float]], threshold: float) -> bool:
    """Each pair has for each side the log of the time of its first steps over that of all."""
    if len(pairs) < SAME_PAIRS:
        return False
    apart = np.array(pairs) - np.array(pairs)[:, :1]
    most = np.abs(apart.mean(axis=0)) + 2 * apart.std(axis=0, ddof=1) / len(pairs) ** 0.5
    return bool(most.max() <= threshold / 2 and np.abs(np.mean(pairs, axis=0)).max() <= STEADY)


def steps_to_start(kind: str | None) -> int:
    """An optimizer is called after the model. A model's first call ends where its second begins."""
    return 1 if kind == OPTIMIZER else 2


def warm_up_steps(count: int) -> int:
    """The first ones compile, allocate the optimizer's state and start the loader's workers."""
    return max(count // 10, 2 if count >= 6 else 1)


def metrics_of_steps(
    log: StepLog, kind: str | None, own: OwnClock, most: int
) -> dict[str, float | str]:
    """Of the first `most` steps. A text says why there is no number."""
    found: dict[str, float | str] = dict.fromkeys(OF_STEPS, NOT_APPLICABLE)
    if kind is None or not (times := log.steps.get(kind, [])[:most]):
        return found
    found["first_step"] = float(own(times[: steps_to_start(kind)][-1]))
    skipped = warm_up_steps(len(times))
    places = [at for at in range(skipped, len(times)) if at not in log.queued[kind]]
    if len(places) < 2:
        return found
    edges, counts = np.array(times)[places], np.diff(places)
    lengths = np.diff(own(edges))
    evaluates = _evaluating(log, np.array(times[places[0] : places[-1] + 1])) & (kind == OPTIMIZER)
    usual = ~np.logical_or.reduceat(evaluates, np.array(places[:-1]) - places[0])
    usual |= not usual.any()
    found["step_time"] = step = float(lengths[usual].sum() / counts[usual].sum())
    found["evaluation"] = max(0.0, float((lengths - step * counts)[~usual].sum() / counts.sum()))
    if log.data:
        starts, ends = np.array(log.data).T
        waited = np.histogram(ends, edges, weights=own(ends) - own(starts))[0]
        found["data_share"] = float(waited[usual].sum() / lengths[usual].sum())
    looks = [look for look in log.memory[kind] if skipped < look[0] < most]
    found["step_growth"] = _growth(looks, growth_floor(STEP_GROWTH, step))
    return found


def _evaluating(log: StepLog, edges: np.ndarray) -> np.ndarray:
    """For each step. What most steps have, such as a teacher's calls, is part of a step."""
    calls = np.histogram([time for own in log.evaluations.values() for time in own], edges)[0]
    return np.asarray(calls > np.median(calls))


def _growth(looks: list[tuple[int, float]], floor: float) -> float | str:
    """The least from one quarter of the steps to the next, so what ends or comes once reads 0."""
    if len(looks) < MIN_LOOKS:
        return TOO_SHORT
    lows = [part[part[:, 1].argmin()] for part in np.array_split(np.array(looks), QUARTERS)]
    rate = min(float((new[1] - old[1]) / (new[0] - old[0])) for old, new in pairwise(lows))
    return rate if rate >= floor / 4 else 0.0
