"""The one loop: pair after pair of fresh processes, until each case of a job is done."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import combinations
from statistics import fmean
from typing import Any

from .._util.limits import TimeUp
from .._util.text import plural
from ..processes.failures import UNMEASURED, without_number
from ..processes.side import Side, SideFailed
from ..protocol.cases import Case
from ..stats.comparison import log_ratios
from ..stats.outputs import not_finite
from ..stats.samples import Measurement, SideSamples
from ..stats.verdicts import CHECKPOINTS
from .interfaces import Context, Job, Sampler, source_of
from .policies import Time

Wanted = dict[Case, list[int]]
"""The cases that need another pair, each with the indices of its sides in play."""


class Interrupted(KeyboardInterrupt):
    def __init__(self, job: Job, found: Mapping[Case, Measurement]) -> None:
        """`found` has the cases with enough pairs for an interval."""
        self.job, self.found = job, found


def sample_until_done(
    job: Job, sides: Sequence[Side[Any]], context: Context
) -> dict[Case, Measurement]:
    with closing(source_of(job).sampler(job, sides, context)) as sampler:
        return _Loop(job, sampler, context).run()


def unmeasured(job: Job) -> dict[Case, Measurement]:
    """Of a job for which there was no time. It starts no process."""
    found = before_any_pair(job)
    _give_up(job, found, {c: job.policies[c].in_play(one.sides) for c, one in found.items()})
    return found


class _Loop:
    """A case is judged on the pairs that it had when it stopped, or error rates wouldn't hold."""

    def __init__(self, job: Job, sampler: Sampler[Any], context: Context) -> None:
        self.job, self.sampler, self.context, self.sides = job, sampler, context, sampler.sides
        self.found = before_any_pair(job)
        self.allowed = job.seconds_allowed()

    def run(self) -> dict[Case, Measurement]:
        wanted = self._wanted(self.found)
        try:
            while wanted:
                if time.time() >= self.job.deadline:
                    raise TimeUp
                self._add_pair(wanted)
                wanted = self._wanted(wanted)
            if time.time() < self.job.deadline:
                self.sampler.finish()
        except TimeUp:
            _give_up(self.job, self.found, wanted)
        except KeyboardInterrupt:
            known = {case: one for case, one in self.found.items() if _has_an_interval(one)}
            raise Interrupted(self.job, known) from None
        self._pass_on_unused_time()
        for measured in self.found.values():
            if measured.gpu and (warning := measured.gpu.warning()):
                for side in measured.sides:
                    side.notes.append(warning)
        return self.found

    def _wanted(self, cases: Iterable[Case]) -> Wanted:
        wanted = {}
        for case in cases:
            policy, measured = self.job.policies[case], self.found[case]
            if playing := policy.in_play(measured.sides):
                insists = self.sampler.review(case, measured, judged := policy.judged(playing))
                samples = [measured.sides[at] for at in judged]
                spent = Time(measured.seconds, self.allowed, self.context.spare_seconds)
                if insists or not policy.is_done(samples, measured.timed, spent):
                    wanted[case] = playing
        return wanted

    def _add_pair(self, wanted: Wanted) -> None:
        playing, start = sorted(set().union(*wanted.values())), self.context.clock()
        if (pair := self._sample(playing, wanted)) is None:
            can_go_on = any(self.job.policies[c].in_play(self.found[c].sides) for c in wanted)
            if not (can_go_on or self.sampler.count):
                self._try_each_alone(playing, wanted)
            return
        self.sampler.count += 1
        for case, new in pair.items():
            measured = self.found[case]
            for at, samples in zip(playing, new.sides, strict=True):
                if at in wanted[case]:
                    measured.sides[at] = _extended(measured.sides[at], samples)
            measured.seconds += new.seconds or self.context.clock() - start
            measured.timed_seconds += new.timed_seconds
            measured.method, measured.gpu = new.method, new.gpu
            measured.one_at_a_time = new.one_at_a_time
            if any(side.outputs for side in new.sides):
                _fail_if_not_finite(measured.sides)

    def _sample(self, playing: list[int], wanted: Wanted) -> dict[Case, Measurement] | None:
        try:
            return self.sampler.sample([self.sides[at] for at in playing], list(wanted))
        except SideFailed as failure:
            for case in wanted:
                self.found[case].sides[self.sides.index(failure.side)] = without_number(
                    failure.problem
                )
            return None

    def _try_each_alone(self, playing: list[int], wanted: Wanted) -> None:
        """Whether a case fails on one side or on both decides who has to mend it."""
        for at in playing:
            if self.found[next(iter(wanted))].sides[at].status == "ok":
                self._sample([at], wanted)

    def _pass_on_unused_time(self) -> None:
        """The cases of a job share their seconds, so only the longest one counts."""
        case = max(self.found, key=lambda case: self.found[case].seconds)
        measured, policy = self.found[case], self.job.policies[case]
        samples = [side for side in measured.sides if side.status == "ok"]
        if samples and min(len(side.values) for side in samples) >= CHECKPOINTS[0]:
            unused = policy.unused_seconds(samples, measured.timed, measured.seconds)
            self.context.spare_seconds = max(0.0, self.context.spare_seconds + unused)


def before_any_pair(job: Job) -> dict[Case, Measurement]:
    def samples(reason: str | None) -> SideSamples:
        return SideSamples(status="skipped", reason=reason) if reason else SideSamples()

    return {
        case: Measurement(
            sides=[samples(job.skipped.get((case, at))) for at in range(len(job.sides))],
            timed=case.timed,
        )
        for case in job.policies
    }


def _fail_if_not_finite(sides: Sequence[SideSamples]) -> None:
    for before, after in combinations(sides, 2):
        if after.status == "ok" and (reason := not_finite(before.outputs, after.outputs)):
            after.status, after.reason = "failed", reason


def _give_up(job: Job, found: Mapping[Case, Measurement], wanted: Wanted) -> None:
    """A case with too few pairs for a change fails, as `unsure` would pass a gate."""
    for case, playing in wanted.items():
        sides = found[case].sides
        if any(len(sides[at].values) < job.policies[case].rule.min_pairs for at in playing):
            notes = _so_far(case, job, [sides[at] for at in playing])
            for at in playing:
                sides[at] = SideSamples(status="failed", reason=UNMEASURED, notes=notes)


def _so_far(case: Case, job: Job, sides: Sequence[SideSamples]) -> list[str]:
    if len(sides) != 2 or not len(sides[0].values) == len(sides[1].values) > 0:
        return []
    changes = log_ratios(sides[0], sides[1], job.policies[case].rule)
    return [f"the ratio was {math.exp(fmean(changes)):.2f} after {plural(len(changes), 'pair')}"]


def _has_an_interval(measured: Measurement) -> bool:
    counts = {len(side.values) for side in measured.sides}
    return measured.is_whole and len(counts) == 1 and min(counts) > 1


def _extended(samples: SideSamples, pair: SideSamples) -> SideSamples:
    """Lists and dicts grow, and anything else is the newest pair's."""
    if pair.status != "ok":
        return pair
    for name in pair.model_fields_set:
        old, new = getattr(samples, name), getattr(pair, name)
        if isinstance(new, list | dict):
            new = old + new if isinstance(new, list) else old | new
        setattr(samples, name, new)
    samples.notes = list(dict.fromkeys(samples.notes))
    return samples
