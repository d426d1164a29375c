"""Which operators account for a change, from profiles that two revisions took in turns."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtrit

MIN_SHARE = 0.05
"""Of the change. Any change stirs the caches, and so moves other operators a little."""
CHANCE = 0.01
"""That an operator which hasn't changed passes for one that has, before its share is looked at."""
MAX_SITES = 3
TRIM = 0.25
"""The share dropped at each end of a profile's rounds: those in which something hit one side."""


class ProfileRow(NamedTuple):
    kind: str
    """`operator` or `kernel`."""
    name: str
    inputs: str
    caller: str
    module: str
    line: str
    seconds: float
    calls: float


class Profile(BaseModel):
    """One turn. Its numbers are those of one call."""

    seconds: float
    rows: list[ProfileRow]

    @property
    def outside(self) -> float:
        return self.seconds - sum(row.seconds for row in self.rows if row.kind == "operator")


Pairs = Sequence[Sequence[tuple[Profile, Profile]]]
"""For each pair of processes, for each round, the profiles before and after."""

ChangeKind = Literal[
    "new", "gone", "called more often", "called less often", "slower per call", "faster per call"
]


class Site(BaseModel):
    """Where an operator is called. Lines move between revisions, so modules tell sites apart."""

    module: str
    line: str
    caller: str
    inputs_before: str | None
    inputs_after: str | None
    delta_seconds: float


class Operator(BaseModel):
    name: str
    delta_seconds: float
    share: float
    change: ChangeKind
    before_seconds: float
    after_seconds: float
    calls_before: float
    calls_after: float
    sites: list[Site]


def changed_operators(pairs: Pairs, change: float, kind: str = "operator") -> list[Operator]:
    """Largest change first. `change` is the unprofiled one, in seconds a call."""
    found = []
    for name, seconds in _table(pairs, kind, lambda row: row.name, "seconds").items():
        deltas = _deltas(seconds)
        delta = statistics.fmean(deltas)
        if abs(delta) >= MIN_SHARE * abs(change) and abs(delta) > _margin(deltas):
            found.append(_describe(pairs, kind, str(name), seconds, delta, change))
    return sorted(found, key=lambda operator: -abs(operator.delta_seconds))


def change_outside_operators(pairs: Pairs) -> float:
    return statistics.fmean(
        _trimmed_mean([after.outside - before.outside for before, after in rounds])
        for rounds in pairs
    )


def _table(
    pairs: Pairs, kind: str, key: Callable[[ProfileRow], Hashable], column: str
) -> dict[Hashable, list[np.ndarray]]:
    """For each key and each pair, an array of rounds by sides."""
    table: dict[Hashable, list[np.ndarray]] = defaultdict(
        lambda: [np.zeros((len(rounds), 2)) for rounds in pairs]
    )
    for pair, rounds in enumerate(pairs):
        for number, profiles in enumerate(rounds):
            for side, profile in enumerate(profiles):
                for row in profile.rows:
                    if row.kind == kind and (name := key(row)) is not None:
                        table[name][pair][number, side] += getattr(row, column)
    return table


def _deltas(by_pair: list[np.ndarray]) -> list[float]:
    return [_trimmed_mean(rounds[:, 1] - rounds[:, 0]) for rounds in by_pair]


def _trimmed_mean(rounds: Sequence[float] | np.ndarray) -> float:
    cut = int(TRIM * len(rounds))
    return float(np.sort(rounds)[cut : len(rounds) - cut].mean())


def _margin(deltas: list[float]) -> float:
    quantile = -float(stdtrit(len(deltas) - 1, CHANCE / 2))
    return quantile * statistics.stdev(deltas) / float(np.sqrt(len(deltas)))


def _typical(by_pair: list[np.ndarray]) -> list[float]:
    return [float(value) for value in np.median(np.concatenate(by_pair), axis=0)]


def _describe(
    pairs: Pairs, kind: str, name: str, seconds: list[np.ndarray], delta: float, change: float
) -> Operator:
    before, after = _typical(seconds)
    counts = _table(pairs, kind, lambda row: name if row.name == name else None, "calls")[name]
    calls_before, calls_after = (round(count, 2) for count in _typical(counts))
    return Operator(
        name=name,
        delta_seconds=delta,
        share=delta / change,
        change=_kind_of_change(delta, calls_before, calls_after),
        before_seconds=before,
        after_seconds=after,
        calls_before=calls_before,
        calls_after=calls_after,
        sites=_sites(pairs, name, delta) if kind == "operator" else [],
    )


def _kind_of_change(delta: float, calls_before: float, calls_after: float) -> ChangeKind:
    if bool(calls_before) != bool(calls_after):
        return "new" if calls_after else "gone"
    if delta > 0:
        return "called more often" if calls_after > calls_before else "slower per call"
    return "called less often" if calls_after < calls_before else "faster per call"


def _sites(pairs: Pairs, name: str, delta: float) -> list[Site]:
    def key(row: ProfileRow) -> Hashable:
        return (row.module, row.caller) if row.name == name else None

    sites = []
    for site, seconds in _table(pairs, "operator", key, "seconds").items():
        own = statistics.fmean(_deltas(seconds))
        rows = [[row for row in profile.rows if key(row) == site] for profile in pairs[0][-1]]
        if own / delta >= MIN_SHARE and any(rows):
            before, after = _most_changed(rows[0], rows[1], delta > 0)
            shown = after or before
            assert shown is not None
            sites.append(
                Site(
                    module=shown.module,
                    line=shown.line,
                    caller=shown.caller,
                    inputs_before=before and before.inputs,
                    inputs_after=after and after.inputs,
                    delta_seconds=own,
                )
            )
    return sorted(sites, key=lambda site: -abs(site.delta_seconds))[:MAX_SITES]


def _most_changed(
    before: list[ProfileRow], after: list[ProfileRow], grew: bool
) -> tuple[ProfileRow | None, ProfileRow | None]:
    """A site's row that has grown most, and the other side's with its inputs, or else largest."""
    larger, smaller = (after, before) if grew else (before, after)

    def twin(row: ProfileRow) -> ProfileRow | None:
        return next((other for other in smaller if other.inputs == row.inputs), None)

    def growth(row: ProfileRow) -> float:
        other = twin(row)
        return row.seconds - (other.seconds if other else 0)

    chosen = max(larger, key=growth, default=None)
    other = (chosen and twin(chosen)) or max(smaller, key=lambda row: row.seconds, default=None)
    return (other, chosen) if grew else (chosen, other)
