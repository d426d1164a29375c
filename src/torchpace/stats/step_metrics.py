"""From the events of one process of a program to the metrics of its steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from ..protocol.commands import (
    NOT_APPLICABLE,
    OF_STEPS,
    OPTIMIZER,
    PROMPT,
    TOKEN,
    VALUES,
    FirstStep,
    GpuUse,
    Role,
)
from ..protocol.metrics import STEP_GROWTH, growth_floor
from ..protocol.outputs import Output
from .verdicts import SAME_PAIRS

FREQUENT = 0.2
"""Of the most calls that a module got. The largest with this many makes the steps."""
STEADY = 0.1
"""First steps within this share of the later ones may stand for all."""
QUARTERS, MIN_LOOKS = 4, 8
TOO_SHORT = "the steps take too little time to show whether memory grows"

Input = tuple[tuple[int, ...], Role]
"""The shape of what a model is called with, and what that is."""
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
    inputs: dict[str, list[Input]] = field(default_factory=lambda: defaultdict(list))
    """Of each step."""
    next_inputs: dict[str, Input] = field(default_factory=dict)
    generations: list[float] = field(default_factory=list)
    """When `generate` was called."""
    output: Output = field(default_factory=Output)
    rank: str | None = None
    """Set if its outputs are recorded."""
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
            self.inputs[details[0]].append(self.next_inputs.get(details[0], ((), VALUES)))
            if details[1]:
                self.evaluations[details[0]].append(time)
        elif word == "waited" and (last := self.count(details[0]) - 1) in self.queued[details[0]]:
            self.queued[details[0]].remove(last)  # the GPU has only now done that step
            self.steps[details[0]][last] = time
        elif word == "input":
            self.next_inputs[details[0]] = tuple(details[1]), details[2]
        elif word == "generate":
            self.generations.append(time)
        elif word == "output":
            self.output.update(**details[0])
        elif word == "not finite" and not self.output.not_finite:
            self.output.update(not_finite=details[0], finite_calls=self.count(self.model_kind()))
        elif word == "draws":
            self.output.last_draws = [details[0]]
        elif word == "rank":
            self.rank = details[0]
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
        return OPTIMIZER if self.count(OPTIMIZER) else self.model_kind()

    def model_kind(self) -> str | None:
        kinds = [kind for kind in self.steps if kind != OPTIMIZER]
        most = max(map(self.count, kinds), default=0)
        frequent = (kind for kind in kinds if self.count(kind) >= FREQUENT * most)
        return max(frequent, key=lambda kind: self.sizes.get(kind, 0), default=None)

    def generates(self, kind: str | None) -> bool:
        """Whether most of these steps are further tokens of a text."""
        roles = [role for _, role in self.inputs.get(kind or "", ())]
        return 2 * roles.count(TOKEN) > len(roles)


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
    if log.generates(kind):
        found["first_token"] = _first_token(log, kind, own, len(times))
        # The time after a text's last call holds whatever the script does with the text.
        is_token = np.array([role == TOKEN for _, role in log.inputs[kind][: len(times)]])
        is_further = (is_token[:-1] & is_token[1:])[places[0] : places[-1]]
        usual = np.logical_and.reduceat(is_further, np.array(places[:-1]) - places[0])
    usual |= not usual.any()
    found["step_time"] = step = float(lengths[usual].sum() / counts[usual].sum())
    extra = (lengths - step * counts)[~usual].sum() if kind == OPTIMIZER else 0
    found["evaluation"] = max(0.0, float(extra / counts.sum()))
    if log.data:
        starts, ends = np.array(log.data).T
        waited = np.histogram(ends, edges, weights=own(ends) - own(starts))[0]
        found["data_share"] = float(waited[usual].sum() / lengths[usual].sum())
    looks = [look for look in log.memory[kind] if skipped < look[0] < most]
    found["step_growth"] = _growth(looks, growth_floor(STEP_GROWTH, step))
    return found


def _first_token(log: StepLog, kind: str, own: OwnClock, count: int) -> float | str:
    """The mean of all prompts. Of several, the first is left out: it starts the model up."""
    times, seconds = log.steps[kind], []
    for at, (now, following) in enumerate(pairwise(log.inputs[kind][:count])):
        if (now[1], following[1]) == (PROMPT, TOKEN):
            earlier = times[at - 1] if at else -np.inf
            start = max((t for t in log.generations if earlier < t <= times[at]), default=times[at])
            seconds.append(float(np.diff(own([start, times[at + 1]]))[0]))
    return float(np.mean(seconds[1:] or seconds)) if seconds else NOT_APPLICABLE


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
