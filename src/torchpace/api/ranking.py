"""Ranking the variants of one case, whatever they come from."""

import logging
import math
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._util.files import TemporaryFolder
from .._util.masking import masked
from .._util.text import plural
from ..measure.outcomes import CaseError, without_number
from ..measure.ranking import RankingRule, first_use
from ..measure.sampling import measure
from ..measure.servers import RestartPolicy
from ..measure.sides import Side
from ..measure.stopping import StoppingRule
from ..protocol.cases import Case
from ..stats.comparison import Revision, compare
from ..stats.samples import Measurement, SideSamples, output_distance
from ..stats.standings import Ranking, Variant, break_even_calls, in_step, per_sample, standings

logger = logging.getLogger(__name__)

Costs = dict[str, Any]
"""`first_call` and `peak_memory`, as far as they are known."""


def rank_case(
    case: Case,
    sides: Sequence[Side],
    stopping: StoppingRule,
    restarts: RestartPolicy,
    by_sample: bool = False,
    first_calls: bool = True,
) -> list[Variant]:
    """Best first, and last those without a number. The first side with one is the baseline."""
    samples, costs = dict[Side, SideSamples](), dict[Side, Costs]()
    with TemporaryFolder() as caches:
        for side in sides:
            if reason := side.why_not(case):
                samples[side] = SideSamples(status="skipped", reason=reason)
            elif first_calls and case.timed and not case.check:
                logger.info(f"The first call with {side.label}")
                side.compile_cache = tempfile.mkdtemp(dir=caches)
                if isinstance(found := first_use(case, side, stopping.timeout), CaseError):
                    samples[side] = without_number(found)
                else:
                    costs[side] = {key: found[key] for key in ("first_call", "peak_memory")}
        playing = [side for side in sides if side not in samples]
        # Which of them end up as neighbours depends on the data, so every two count.
        count = stopping.rule.comparisons * max(1, math.comb(len(playing), 2))
        own = vars(replace(stopping, rule=replace(stopping.rule, comparisons=count)))
        rule = RankingRule(**own, by_sample=by_sample, variants=len(playing))
        measured = Measurement(sides=[])
        if playing:
            logger.info(f"Ranking {plural(len(playing), 'variant')} in {case.name}")
            measured = measure(case, playing, rule, restarts)
    samples |= zip(playing, measured.sides, strict=True)
    costs |= {side: _costs_of_command(side) for side in playing if case.command}
    return _in_order(case, {side: samples[side] for side in sides}, measured, costs, rule)


def ranking_of(variants: list[Variant], sides: Sequence[Side]) -> Ranking:
    commit, first = sides[0].target.commit, variants[0]
    before, after = (
        Revision(label=label, commit=commit)
        for label in (first.baseline or sides[0].label, first.variant)
    )
    return masked(Ranking(before=before, after=after, cases=variants))


def _in_order(
    case: Case,
    samples: dict[Side, SideSamples],
    measured: Measurement,
    costs: dict[Side, Costs],
    rule: RankingRule,
) -> list[Variant]:
    working = [side for side in samples if samples[side].status == "ok"]
    by_sample = rule.by_sample and all(samples[side].batch for side in working)
    own = [per_sample(samples[side]) if by_sample else samples[side] for side in working]

    def variant(side: Side, pair: Sequence[SideSamples]) -> Variant:
        # What is noted of the baseline stands in its own row.
        pair = [pair[0].model_copy(update={"notes": pair[1].notes}), pair[1]]
        both = measured.model_copy(update={"sides": pair})
        compared = compare(side.resolve_case(case).name, both, ("", ""), rule.rule, case.check)
        return Variant(**dict(compared), variant=side.label, group=case.name)

    ranked = {}
    for one in standings(own, rule.rule, True) if own else ():
        side, judged = working[one.side], one.against_leader
        found = variant(side, in_step(own[0], own[one.side]))
        update = {"place": one.place, "baseline": working[0].label, "per_sample": by_sample}
        ranked[one.side] = found = found.model_copy(update=update | costs.get(side, {}))
        if judged and judged.verdict != "slower":
            found.tie = "same" if judged.verdict == "same" else "unsure"
        if one.side == 0:
            found.verdict, found.ratio, found.low, found.high = "same", 1.0, 1.0, 1.0
            found.reason = found.confidence = found.budget_needed = None
        else:
            found.output_distance = output_distance(own[0].signatures, own[one.side].signatures)
        # Other shapes, or another type of number, are what such variants are for.
        found.output_differs &= found.output_distance is None and not rule.by_sample
    for found in ranked.values():
        found.break_even_calls = break_even_calls(found, ranked[0])
    others = (variant(side, [one, one]) for side, one in samples.items() if side not in working)
    return [*ranked.values(), *sorted(others, key=lambda one: one.verdict)]


def _costs_of_command(side: Side) -> Costs:
    costs = {}
    for key, figure in (("first_call", "first_step"), ("peak_memory", "peak_memory")):
        values = (reading.value(side, figure) for reading in side.readings["command", None])
        if numbers := [value for value in values if isinstance(value, float)]:
            costs[key] = statistics.median(numbers)
    return costs
