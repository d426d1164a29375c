"""Profiling a case on two sides, in turns and over several pairs of processes."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._util.files import write_atomically
from ..causes.operators import Profile
from ..causes.python_functions import StackSamples
from ..protocol.cases import Case
from .pairs import PairRunner
from .screening import own_seconds
from .sides import Side
from .stacks import Sources, sampled, within_call
from .workers import SideFailed

PAIRS = 6
SECONDS_PER_PAIR = 1.0
MIN_ROUNDS, MAX_ROUNDS = 4, 24
SAMPLED_SECONDS = 2.0
TURN_SECONDS, MAX_CALLS = 0.01, 20


@dataclass
class Profiles:
    pairs: list[list[tuple[Profile, Profile]]] = field(default_factory=list)
    """Empty if the benchmark doesn't use torch."""
    counts: list[dict[str, int]] = field(default_factory=lambda: [{}, {}])
    facts: list[dict[str, Any]] = field(default_factory=lambda: [{}, {}])


class Profiling:
    """Every method raises SideFailed if a process does."""

    def __init__(
        self, case: Case, sides: Sequence[Side], timeout: float, steady: bool = True
    ) -> None:
        self.sides = list(sides)
        self.rng = random.Random()
        self.pairs = PairRunner(case, timeout, self.rng, 0, steady and all(s.steady for s in sides))

    def profiles(self, seconds_per_call: float) -> Profiles:
        calls = max(1, min(MAX_CALLS, round(TURN_SECONDS / max(seconds_per_call, 1e-9))))
        found = Profiles()
        for _ in range(PAIRS):
            if not self.pairs.one_at_a_time:
                try:
                    turns = self._turns(self.sides, calls, found)
                except SideFailed as failure:
                    if not failure.may_be_crowded:
                        raise
                    self.pairs.one_at_a_time = True
            if self.pairs.one_at_a_time:
                order = self.rng.sample(self.sides, 2)
                turns = {side: self._turns([side], calls, found)[side] for side in order}
            if not all(turns.values()):
                break
            found.pairs.append(list(zip(*map(turns.__getitem__, self.sides), strict=False)))
        return found

    def _turns(self, sides: list[Side], calls: int, found: Profiles) -> dict[Side, list[Profile]]:
        """Empty for a benchmark that doesn't use torch."""
        turns: dict[Side, list[Profile]] = {side: [] for side in sides}
        with self.pairs.live(sides) as ask:
            if not all(ask(side, "locate")["uses_torch"] for side in sides):
                return turns
            end = time.monotonic() + SECONDS_PER_PAIR
            while len(turns[sides[0]]) < (MAX_ROUNDS if time.monotonic() < end else MIN_ROUNDS):
                for side in self.rng.sample(sides, len(sides)):
                    turns[side].append(Profile(**ask(side, "profile", calls=calls)))
            for side in [] if found.pairs else sides:
                reply, at = ask(side, "describe"), self.sides.index(side)
                found.counts[at], found.facts[at] = reply["counts"], reply["facts"]
        return turns

    def shares(self) -> dict[str, float]:
        """Each operator's, of a call on the last side."""
        with self.pairs.live(self.sides[-1:]) as ask:
            profile = Profile(**ask(self.sides[-1], "profile", calls=1))
        return {name: own / profile.seconds for name, own in own_seconds(profile).items()}

    def samples(self) -> list[StackSamples]:
        """Of Python's stacks. Each side is alone, in the order A, B, B, A."""
        found = {side: StackSamples() for side in self.sides}
        for side in (*self.sides, *reversed(self.sides)):
            python, variables = side.target.python, side.target.variables
            root = variables.get("TORCHPACE_CHECKOUT", f"{python.parents[1]}/project")
            with self.pairs.live([side]) as ask:
                pid = ask(side, "be_sampled", seconds=0)["pid"]
                with sampled(pid, Sources(root, *side.layers), within_call) as samples:
                    ask(side, "be_sampled", seconds=SAMPLED_SECONDS)
            found[side].add(samples)
        return list(found.values())

    def recipes(self, side: Side, name: str, inputs: str) -> list[dict[str, Any]]:
        with self.pairs.live([side]) as ask:
            return list(ask(side, "recipes", name=name, inputs=inputs)["recipes"])

    def export(self, side: Side, path: Path) -> None:
        with self.pairs.live([side]) as ask:
            write_atomically(path, ask(side, "export")["trace"])
