"""Putting any number of sides in order."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from .._util.errors import BuildError, TorchpaceError
from .._util.masking import masked
from ..engine.interfaces import Job, SamplingOptions, SideSpec
from ..engine.policies import Policy, RankingPolicy
from ..engine.runner import Progress, Result, Runner, no_progress
from ..plan.project import Project
from ..plan.request import ALL, CommonOptions, SideArgs
from ..plan.selection import with_value
from ..plan.side_specs import sides_of
from ..protocol.cases import Benchmark, Case
from ..protocol.commands import ENDED_EARLY, NOT_APPLICABLE
from ..stats.comparison import Comparison, Revision, compare
from ..stats.outputs import has_only_larger_batches, take_as_many_samples
from ..stats.samples import SideSamples
from ..stats.standings import Ranking, Variant, break_even_calls, in_step, per_sample, standings

logger = logging.getLogger(__name__)


def rank(options: CommonOptions, args: SideArgs, progress: Progress = no_progress) -> Ranking:
    _check_variants(args)
    with Project(replace(options, checks=False), args, progress) as project:
        runner, planner = project.runner, project.planner
        _require_revisions(project, args)
        every = sides_of(project, replace(args, modes=(), precisions=()), True)
        broken = _broken(runner, every)
        runner.start(plain := [side for side in every if side.key not in broken])
        cases = _worth_ranking(project.select(_discover(runner, plain)), options)
        cases = _baselines(args, cases)
        has_params = bool(args.modes or args.precisions)  # with which it may run after all
        cases = planner.limit_cases(
            cases, runner, plain, can_run=lambda own: has_params or any(own)
        )
        sides = {case: sides_of(project, _for_case(args, case), True) for case in cases}
        variants = {case: [s for s in own if s.key not in broken] for case, own in sides.items()}
        policies = planner.policies(cases, runner, plain)
        sampling = replace(project.sampling, first_use=True)
        jobs = ranking_jobs(runner, variants, policies, sampling, bool(args.batch_sizes))
        ranking = ranking_of(runner, jobs)
    for case, own in sides.items():
        failed = Comparison.without_samples(case.name, policies[case].rule, case.check)
        common = dict(failed) | {"verdict": "failed", "group": case.name}
        ranking.cases += [
            Variant.model_validate(common | {"variant": side.label, "reason": broken[side.key]})
            for side in own
            if side.key in broken
        ]
    return ranking


def _broken(runner: Runner, sides: Sequence[SideSpec]) -> dict[str, str]:
    """Why some can't be installed, by their keys."""
    reasons = {}
    for side in sides:
        try:
            runner.install(side)
        except BuildError as error:
            reasons[side.key] = masked(str(error))
            if len(reasons) == len(sides):
                raise
    return reasons


def _discover(runner: Runner, sides: Sequence[SideSpec]) -> list[Benchmark]:
    """On the last that can import them."""
    for side in sides[:0:-1]:
        with suppress(BuildError):
            return runner.discover(side)
    return runner.discover(sides[0])


def ranking_jobs(
    runner: Runner,
    variants: Mapping[Case, Sequence[SideSpec]],
    policies: Mapping[Case, Policy],
    options: SamplingOptions,
    by_sample: bool = False,
) -> list[Job]:
    by_sides: dict[Sequence[SideSpec], list[Case]] = defaultdict(list)
    for case, sides in variants.items():
        by_sides[tuple(sides)].append(case)
    jobs = []
    for sides, cases in by_sides.items():
        runner.survey(sides, cases)
        ranked = {}
        for case in cases:
            usual, count = policies[case], sum(not runner.why_not(side, case) for side in sides)
            # Which of them end up as neighbours depends on the data, so every two count.
            comparisons = usual.rule.comparisons * max(1, math.comb(count, 2))
            rule = replace(usual.rule, comparisons=comparisons)
            ranked[case] = RankingPolicy(rule, usual.budget, usual.precision, count, by_sample)
        jobs += runner.jobs(ranked, sides, replace(options, outputs=not by_sample))
    return jobs


def ranking_of(runner: Runner, jobs: Sequence[Job]) -> Ranking:
    with runner.reporting(jobs):
        results = {result.case: result for result in runner.measure(jobs)}
    found = {case: variants_of(result) for case, result in results.items()}
    groups: dict[Case, list[Variant]] = {}
    for case in (case for job in jobs for case in job.policies):
        is_absent = any(one.reason in (NOT_APPLICABLE, ENDED_EARLY) for one in found[case])
        groups |= {case: found[case]} if found[case][0].place or not is_absent else {}
    _name_one_winner(groups, results)
    in_order = sorted(groups.values(), key=lambda own: not own[0].decides)
    ranked = [variant for own in in_order for variant in own]
    if not ranked:
        raise TorchpaceError("The commands have no such metric. Leave out -b.")
    sides = {side.label: side for job in jobs for side in job.sides}
    before, after = (
        Revision(label=label, commit=target.commit, versions=target.versions)
        for label in (ranked[0].baseline or jobs[0].sides[0].label, ranked[0].variant)
        for target in [runner.install(sides[label])]
    )
    return masked(Ranking(before=before, after=after, cases=ranked))


def _name_one_winner(groups: Mapping[Case, list[Variant]], results: Mapping[Case, Result]) -> None:
    """Of a command: by what it prints, or else by its steps, unless the same work ends sooner."""

    def firsts(case: Case) -> set[str]:
        return {one.variant for one in groups[case] if one.place == 1}

    for command in {case.command for case in groups if case.command}:
        own = [case for case in groups if case.command == command]
        named = {case.method: case for case in own if not case.printed}
        steps, whole = named.get("step_time"), named.get("wall_time")
        if steps and whole and firsts(steps).isdisjoint(firsts(whole)):
            outputs = (side.outputs for side in results[whole].measured.sides)
            steps = None if take_as_many_samples(outputs) or not firsts(steps) else steps
        decisive = next((case for case in own if case.printed), steps or whole or own[0])
        for case in own:
            for variant in groups[case]:
                variant.decides = case == decisive


def variants_of(result: Result) -> list[Variant]:
    """Best first, and last those without a number. The first side with one is the baseline."""
    case, measured, policy = result.case, result.measured, result.job.policies[result.case]
    assert isinstance(policy, RankingPolicy)
    every = list(zip(result.job.sides, measured.sides, strict=True))
    working = [(side, samples) for side, samples in every if samples.status == "ok"]
    by_sample = policy.by_sample and all(samples.batch for _, samples in working)
    own = [per_sample(samples) if by_sample else samples for _, samples in working]

    def variant(side: SideSpec, baseline: SideSamples, samples: SideSamples) -> Variant:
        # What is noted of the baseline stands in its own row.
        pair = [baseline.model_copy(update={"notes": samples.notes}), samples]
        both, name = measured.model_copy(update={"sides": pair}), case.with_values(side.params).name
        compared = compare(name, both, ("", ""), policy.rule, case.check)
        compared.machine = result.machine
        return Variant(**dict(compared), variant=side.label, group=case.name).model_copy(
            update=samples.costs
        )

    ranked = {at: variant(working[at][0], *in_step(own[0], one)) for at, one in enumerate(own)}
    for at, found in ranked.items():
        # Another batch size is what such variants are for.
        if policy.by_sample or has_only_larger_batches(own[0].outputs, own[at].outputs):
            found.output_differs = found.difference = found.output_distance = None
            found.verdict = "faster" if found.verdict == "different" else found.verdict
            found.notes = [note for note in found.notes if note in own[at].notes]
        found.baseline, found.per_sample = working[0][0].label, by_sample or found.per_sample
        if own[at].is_per_sample and found.before and found.after:
            found.before, found.after = (
                found.before / (own[0].batch or 1),
                found.after / (own[at].batch or 1),
            )
        if at == 0:
            found.verdict, found.ratio, found.low, found.high = "same", 1.0, 1.0, 1.0
            found.reason = found.confidence = found.budget_needed = found.output_distance = None
    unplaced = [at for at, one in ranked.items() if _is_other_work(one)]
    for one in standings(own, policy.rule, True, unplaced) if own else ():
        found = ranked[one.side] = ranked.pop(one.side)
        found.place = one.place
        if (judged := one.against_leader) and judged.verdict != "slower":
            found.tie = "same" if judged.verdict == "same" else "unsure"
    ranked |= {at: ranked.pop(at) for at in unplaced}
    for found in ranked.values():
        found.break_even_calls = break_even_calls(found, ranked[0])
    others = (variant(side, one, one) for side, one in every if one.status != "ok")
    return [*ranked.values(), *sorted(others, key=lambda one: one.verdict)]


def _is_other_work(variant: Variant) -> bool:
    """Then it takes no place, unless it is slower all the same."""
    return (
        bool(variant.output_differs) and variant.verdict != "slower" and not variant.metric.is_score
    )


def _check_variants(args: SideArgs) -> None:
    """Before anything is installed."""
    lists = {"--modes": args.modes, "--precisions": args.precisions, "--threads": args.threads}
    lists |= {"--batch-sizes": args.batch_sizes, "The list of revisions": args.revisions}
    for option, values in lists.items():
        if len({value.lower() for value in values}) < len(values):
            raise TorchpaceError(f"{option} has a value twice. Name each once.")
        is_count = option in ("--threads", "--batch-sizes")
        if wrong := [v for v in values if is_count and not (v.isdecimal() and int(v) > 0)]:
            raise TorchpaceError(f"{option}: {wrong[0]!r} is no count. Write it like 1,2,4.")
    named = [args.revisions, args.pythons, args.torch, args.package[1:], args.commands]
    if not any(len(values) > 1 or list(values) == [ALL] for values in [*lists.values(), *named]):
        raise TorchpaceError(
            "Name two or more variants: revisions, or a list such as --modes eager,freeze,compile. "
            "There are also --precisions, --threads, --batch-sizes, --commands, --pythons and "
            "--package."
        )


def _require_revisions(project: Project, args: SideArgs) -> None:
    """In `--modes eager compile`, the second is taken for a revision."""
    lists = args.modes, args.precisions, args.threads, args.batch_sizes
    if any(len(values) == 1 and list(values) != [ALL] for values in lists):
        for word in (word for word in args.revisions if not project.repo.find(word)):
            raise TorchpaceError(
                f"{word!r} is no revision. Put commas between variants: --modes eager,compile."
            )


def _worth_ranking(cases: Sequence[Case], options: CommonOptions) -> list[Case]:
    """Times, unless `-b` asks for something else."""
    times = [case for case in cases if case.timed or case.role == "main"]
    if not (times or options.bench):
        raise TorchpaceError("No selected case is timed. Name the one to rank with -b.")
    return times or list(cases)


def _baselines(args: SideArgs, cases: list[Case]) -> list[Case]:
    """Each case once, with the first of each parameter that differs."""
    for axis, typed in (("mode", args.modes), ("precision", args.precisions)):
        for value in reversed(typed):
            own = (case for case in cases if axis in case.values)
            cases = with_value(
                cases, axis, next((_values(c, axis, [value])[0] for c in own), value)
            )
    return cases


def _for_case(args: SideArgs, case: Case) -> SideArgs:
    if args.batch_sizes and not case.self_contained:
        raise TorchpaceError(
            f"--batch-sizes needs a ModelBenchmark, and {case.name} is none. Choose one with -b."
        )
    modes, precisions = (
        _values(case, "mode", args.modes),
        _values(case, "precision", args.precisions),
    )
    return replace(args, modes=modes, precisions=precisions)


def _values(case: Case, axis: str, typed: Sequence[str]) -> Sequence[str]:
    return case.values_of(axis) if list(typed) == [ALL] else typed
