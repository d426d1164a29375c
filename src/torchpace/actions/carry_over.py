"""Carrying a stored result over the commits that can't affect its case."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from ..protocol.cases import Case
from ..vcs.git import steps_to
from .record_revisions import Revisions

MOST_TRIES = 2
"""A case that left its later commits without a result so often is measured on each."""


class Origin(NamedTuple):
    commit: str
    """The one on which the result is measured."""
    checksum: str | None


class CarryOver:
    def __init__(self, revisions: Revisions) -> None:
        self.revisions, self.store, project = revisions, revisions.store, revisions.project
        steps = steps_to(project.repo, revisions.wanted, {*revisions.wanted, *revisions.stored})
        self._parents = {commit: parent for parent, commit in steps}
        self._impact = project.impact(revisions.entry)
        self._origins: dict[tuple[str, Case], Origin] = {}
        self.waiting: dict[str, set[Case]] = defaultdict(set)
        """By commit, the cases whose origin has yet to be measured."""
        self._skip_when_traced: set[Case] = set()
        self._tries = Counter[Case]()

    def to_measure(self, commit: str, cases: Collection[Case]) -> set[Case]:
        """The others wait for `store_carried`. What was measured on a commit is measured again."""
        side, found = self.revisions.side(commit), set()
        for case in sorted(cases, key=lambda case: case.name):
            own = Origin(commit, self._impact.checksum(case, side))
            if own.checksum and self._impact.skips_itself(case, side):
                self._skip_when_traced.add(case)
            stored, origin = self.store.get(commit, case), self._origin_before(commit, case)
            is_own = stored.measured and not stored.carried_from
            may_take = own.checksum and not is_own and self._tries[case] < MOST_TRIES
            if may_take and origin and origin.checksum == own.checksum:
                self.take(commit, case, origin)
            else:
                self._origins[commit, case] = own
                found.add(case)
        return found

    def take(self, commit: str, case: Case, origin: Origin) -> None:
        self._origins[commit, case] = origin
        self.waiting[commit].add(case)

    def checksum(self, commit: str, case: Case) -> str | None:
        return self._origins.get((commit, case), Origin(commit, None)).checksum

    def stored_origin(self, commit: str, case: Case) -> Origin | None:
        commit = self.store.origin(commit, case)
        stored = self.store.get(commit, case)
        # A trace that ended in a skip says nothing of a case that gives a number.
        is_traced = not (stored.measured and case in self._skip_when_traced)
        if stored.note and stored.done and is_traced and not stored.carried_from:
            return Origin(commit, stored.note.checksum)
        return None

    def store_carried(self, unmeasured: Iterable[tuple[str, Case]]) -> list[tuple[str, Case]]:
        """Those whose origin has a result, and is not among the `unmeasured`. Returns them."""
        stored, to_come = [], set(unmeasured)
        for commit, cases in self.waiting.items():
            origins = {case: self._origins[commit, case].commit for case in cases}
            ready = {
                case: origin
                for case, origin in origins.items()
                if (origin, case) not in to_come and self.stored_origin(origin, case)
            }
            self.store.carry(commit, ready, self._parents.get(commit))
            cases.difference_update(ready)
            stored += [(commit, case) for case in ready]
        return stored

    def give_up(self, applies: Callable[[str, Case], bool]) -> dict[str, set[Case]]:
        """The cases that apply, and whose origin has turned out to have no result for them."""
        left, self.waiting = self.waiting, defaultdict(set)
        again = defaultdict(set)
        for commit, cases in left.items():
            for case in cases:
                if origin := self._origins.pop((commit, case), None):
                    self._origins.pop((origin.commit, case), None)
                if applies(commit, case):
                    again[commit].add(case)
        self._tries.update(set().union(*again.values()))
        return again

    def _origin_before(self, commit: str, case: Case) -> Origin | None:
        if (parent := self._parents.get(commit)) is None:
            return None
        return self._origins.get((parent, case)) or self.stored_origin(parent, case)
