"""A sweep: screening many cases, and then fresh pairs for the suspects."""

import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from .._util.text import plural
from ..engine.interfaces import Job, SamplingOptions, SideSpec
from ..engine.policies import Policy, ScreeningPolicy, SuspectPolicy
from ..engine.runner import Result, Runner
from ..profilers.worker_profiler import profile_batch
from ..protocol.cases import Case
from ..stats.comparison import CHANGED, Comparison, log_ratios
from ..stats.sweep_screen import PROFILER_SECONDS, Screening, cause_of, is_overhead, shared_change
from ..stats.verdicts import DecisionRule

logger = logging.getLogger(__name__)

OPEN = "select it by itself with -b to settle it"


def sweep(
    runner: Runner,
    sides: Sequence[SideSpec],
    thresholds: Mapping[Case, float],
    options: SamplingOptions,
) -> list[Comparison]:
    options = replace(options, batched=True)

    def measure(policies: Mapping[Case, Policy], doing: str, noun: str) -> dict[Case, Result]:
        if not (jobs := runner.jobs(policies, sides, options)):
            return {}
        logger.info(f"{doing} {plural(len(policies), noun)}")
        with runner.reporting(jobs, hurry=False):
            return {result.case: result for result in runner.measure(jobs)}

    screens = {case: ScreeningPolicy(DecisionRule(own)) for case, own in thresholds.items()}
    screened = measure(screens, "Screening", "case")
    ran = {case: one.measured.sides for case, one in screened.items() if one.measured.is_whole}
    suspects = [case for case in thresholds if case in ran and not screens[case].clears(ran[case])]
    # What made them suspects is thrown away, so only they share the error rate.
    rules = {case: DecisionRule(thresholds[case], len(suspects), case.metric) for case in suspects}
    confirmed = measure(
        {c: SuspectPolicy(rule) for c, rule in rules.items()}, "Confirming", "suspect"
    )
    found = {}
    for case in thresholds:
        result = confirmed.get(case, screened[case])
        found[case] = compared = (
            _cleared(result) if case in ran and case not in rules else result.compared
        )
        if compared.verdict == "unsure":
            compared.reason, compared.budget_needed = OPEN, None
        compared.screening = Screening(params=case.values, suspected=case in rules)
    _blame_overhead(found)
    if all("torch" in runner.install(side).packages for side in sides):
        _blame_operators(runner, confirmed.values())
    return list(found.values())


def _cleared(result: Result) -> Comparison:
    """The screen gives no interval."""
    (before, after), rule = result.measured.sides, result.job.policies[result.case].rule
    ratio, seconds = math.exp(statistics.fmean(log_ratios(before, after, rule))), min(before.values)
    return Comparison(
        name=result.case.name,
        verdict="same",
        threshold=rule.threshold,
        ratio=ratio,
        before=seconds,
        after=seconds * ratio,
        pairs=len(before.values),
        machine=result.machine,
    )


def _blame_overhead(found: Mapping[Case, Comparison]) -> None:
    """A backward pass has an overhead of its own, so each method goes by itself."""
    by_method: dict[str, list[tuple[Comparison, Screening]]] = defaultdict(list)
    for case, one in found.items():
        if one.ratio and one.screening:
            by_method[case.method].append((one, one.screening))
    for method, own in by_method.items():
        shared = shared_change(
            (screening.own_operator(one.name), one.before or 0, _change(one))
            for one, screening in own
        )
        for one, screening in own:
            if one.verdict in CHANGED and is_overhead(_change(one), shared):
                screening.operator = f"the overhead of a call in {method}"


def _blame_operators(runner: Runner, results: Iterable[Result]) -> None:
    unexplained: dict[Job, dict[Case, Comparison]] = defaultdict(dict)
    for result in results:
        one = result.compared
        is_large = one.verdict in CHANGED and abs(_change(one)) >= PROFILER_SECONDS
        if is_large and one.screening and not one.screening.operator:
            unexplained[result.job][result.case] = one
    if not (jobs := {job.only(own): own for job, own in unexplained.items()}):
        return
    logger.info(f"Profiling {plural(sum(map(len, jobs.values())), 'changed case')}")
    for job, done in runner.perform(profile_batch, list(jobs)):
        for case, profiles in done.value.items():
            if screening := (one := jobs[job][case]).screening:
                screening.operator = cause_of(profiles, _change(one))


def _change(compared: Comparison) -> float:
    """In seconds."""
    return (compared.before or 0) * ((compared.ratio or 1) - 1)
