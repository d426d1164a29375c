"""Profiling a case on two sides, in turns and over several pairs of processes."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..analysis.operators import Profile
from ..protocol.cases import Case
from .pairs import PairRunner
from .sides import Side

PAIRS = 6
SECONDS_PER_PAIR = 1.0
MIN_ROUNDS, MAX_ROUNDS = 4, 24
TURN_SECONDS, MAX_CALLS = 0.01, 20


@dataclass
class Profiles:
    pairs: list[list[tuple[Profile, Profile]]] = field(default_factory=list)
    """Empty if the benchmark doesn't use torch."""
    counts: list[dict[str, int]] = field(default_factory=list)
    facts: list[dict[str, Any]] = field(default_factory=list)


class Profiling:
    """Every method raises SideFailed if a process does."""

    def __init__(self, case: Case, sides: Sequence[Side], timeout: float) -> None:
        self.sides = list(sides)
        self.rng = random.Random()
        self.pairs = PairRunner(case, timeout, self.rng, 0)

    def profiles(self, seconds_per_call: float) -> Profiles:
        calls = max(1, min(MAX_CALLS, round(TURN_SECONDS / max(seconds_per_call, 1e-9))))
        found = Profiles()
        for _ in range(PAIRS):
            with self.pairs.live(self.sides) as ask:
                if not all(ask(side, "locate")["uses_torch"] for side in self.sides):
                    break
                rounds: list[tuple[Profile, Profile]] = []
                end = time.monotonic() + SECONDS_PER_PAIR
                while len(rounds) < (MAX_ROUNDS if time.monotonic() < end else MIN_ROUNDS):
                    order = self.rng.sample(self.sides, 2)
                    turns = {side: Profile(**ask(side, "profile", calls=calls)) for side in order}
                    rounds.append((turns[self.sides[0]], turns[self.sides[1]]))
                found.pairs.append(rounds)
                if not found.counts:
                    replies = [ask(side, "describe") for side in self.sides]
                    found.counts = [reply["counts"] for reply in replies]
                    found.facts = [reply["facts"] for reply in replies]
        return found

    def recipes(self, side: Side, name: str, inputs: str) -> list[dict[str, Any]]:
        with self.pairs.live([side]) as ask:
            return list(ask(side, "recipes", name=name, inputs=inputs)["recipes"])

    def export(self, side: Side, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.pairs.live([side]) as ask:
            ask(side, "export", path=str(path))
