"""Ranking modes, precisions, thread counts, batch sizes or commands on one revision."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from .._util.errors import TorchpaceError
from ..history.asv_files import machine_name
from ..measure.commands.sampling import MAIN
from ..measure.servers import RestartPolicy
from ..measure.sides import Side
from ..project.options import CommonOptions, CompareArgs, RankArgs
from ..project.project import Project
from ..project.variants import VariantSpec, baselines, check_variants, first_variables, variants_of
from ..protocol.cases import Case
from ..protocol.commands import ENDED_EARLY, NOT_APPLICABLE
from ..stats.standings import Ranking, Variant
from .ranking import rank_case, ranking_of


def rank(options: CommonOptions, args: RankArgs) -> Ranking:
    check_variants(args)
    differs = CompareArgs(a=args.revision, commands=args.commands or None)
    with closing(Project(replace(options, checks=False), differs)) as project, ExitStack() as stack:
        variants, restarts = _Sides(project, args, stack), RestartPolicy()
        first = variants.open(VariantSpec("", variables=first_variables(args)))
        cases = baselines(args, _worth_ranking(project.planner.select(first.discover()), options))
        cases = project.planner.limit_cases(cases, [] if args.modes or args.precisions else [first])
        sides = {case: variants.of(case) for case in cases}
        ranked: list[Variant] = []
        for case, stopping in zip(
            cases, project.planner.stopping_rules(cases, [first]), strict=True
        ):
            if pools := [pool for side in sides[case] for pool in side.first_pools()]:
                restarts.before_pair(pools, new_servers=False)
            for side in sides[case]:
                side.survey([case])
            stopping = replace(stopping, rule=replace(stopping.rule, comparisons=len(cases)))
            found = rank_case(case, sides[case], stopping, restarts, bool(args.batch_sizes))
            is_absent = any(one.reason in (NOT_APPLICABLE, ENDED_EARLY) for one in found)
            if found[0].place or not (case.command and is_absent):
                ranked += found
    if not ranked:
        raise TorchpaceError("The commands have no such figure. Leave out -b.")
    for variant in ranked:
        variant.machine = machine_name()
    return ranking_of(ranked, sides[cases[0]])


class _Sides:
    """Variants that differ only in a parameter share their fork servers."""

    def __init__(self, project: Project, args: RankArgs, stack: ExitStack) -> None:
        self.project, self.args, self.stack, self.entry = project, args, stack, project.entry()
        as_it_is = args.commands and self.entry.interpreter
        self.revision = None if as_it_is else project.newest(self.entry)
        if args.revision:
            self.revision = project.revision(args.revision)
        if args.threads:
            project.set_threads_of_programs()
        self._open: dict[object, Side] = {}

    def open(self, spec: VariantSpec) -> Side:
        if (key := (spec.command, *spec.variables.items())) not in self._open:
            entry = replace(self.entry, variables={**self.entry.variables, **spec.variables})
            side = self.project.side(entry, self.revision, at=spec.command)
            self._open[key] = self.stack.enter_context(closing(side))
        return self._open[key]

    def of(self, case: Case) -> list[Side]:
        sides = []
        for spec in variants_of(self.args, case):
            side = self.open(spec).part_for(case)
            side = side.as_variant("", {case: spec.resolve(case)}) if spec.params else side
            side.label = spec.label
            sides.append(side)
        return sides


def _worth_ranking(cases: Sequence[Case], options: CommonOptions) -> list[Case]:
    """Times, unless `-b` asks for something else."""
    times = [case for case in cases if case.timed or case.figure in MAIN]
    if not (times or options.bench):
        raise TorchpaceError("No selected case is timed. Name the one to rank with -b.")
    return times or list(cases)
