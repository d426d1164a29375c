"""Identical code, planted slowdowns and stalls: a part prints a table, and returns its targets."""

import math
import random
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from scipy.stats import binom, fisher_exact, mannwhitneyu

from ..lab import Lab, Targets, neighbour, table
from . import projects
from .tools import StockAsv, Tally, Torchpace

Visit = tuple[Lab, bool]
"""A project, and whether the neighbour runs."""
Tallies = dict[tuple[str, str, bool], Tally]
"""By tool, project and neighbour."""

LONG_CALLS = "r3d_18|resnet18|dlrm|attention|convolutions"
"""The cases whose calls may take over 20 ms."""


class Calibration:
    def __init__(self, folder: Path, reports: int, alone: bool, against: Path | None) -> None:
        self.folder, self.reports, self.today = folder, reports, Torchpace()
        self.asv = None if alone else StockAsv()
        self.other = Torchpace("the other torchpace", str(against.absolute())) if against else None

    @cached_property
    def both(self) -> list[Lab]:
        return [projects.bundled(self.folder), projects.plain(self.folder, "plain")]

    def identical(self) -> Targets:
        own, plain = self.both
        beside = [(own, False), (plain, True)]
        tallies = self._measure("same", 3, self._visits(self.reports), beside)
        self._table("identical code at 3%", tallies, 1)
        ours = self._total(tallies)
        count, verdicts = len(ours.cases), ours.verdicts
        misses = count - (ours.covering(1) or 0)
        claimed = statistics.fmean(1 - case["confidence"] for case in ours.cases)
        return {
            "at least 200 cases": count >= 200,
            "identical code is never slower or faster": not verdicts["slower"] + verdicts["faster"],
            "at most 3% unsure": verdicts["unsure"] <= 0.03 * count,
            "intervals cover as they claim": binom.sf(misses - 1, count, claimed) > 0.05,
            **self._no_worse(tallies, "same", 1),
        }

    def planted(self) -> Targets:
        own, plain = self.both
        visits = self._visits(math.ceil(self.reports / 2))
        tallies = self._measure("plus5", 3, visits, [(own, True), (plain, False)])
        self._table("5% slower, at 3%", tallies, 1.05)
        ours = self._total(tallies)
        return {
            "5% is slower in 98%": ours.verdicts["slower"] >= 0.98 * len(ours.cases),
            **self._no_worse(tallies, "slower", 1.05),
        }

    def small(self) -> Targets:
        tallies: Tallies = {}
        for place in self.both:
            preset = "default:" * ("plugins" in place.config)
            more = ["--budget", "20s", "-b", f"{preset}^(?!.*'({LONG_CALLS})')"]
            tallies |= self._measure("plus1", 0.5, [(place, False)], [], more)
        self._table("1% slower, at 0.5%", tallies, 1.01)
        cases = self._total(tallies).cases
        found = sum(case["verdict"] == "slower" and case["seconds"] <= 20.5 for case in cases)
        return {
            f"1% is slower within 20 s in 80% ({found} of {len(cases)})": found >= 0.8 * len(cases)
        }

    def cost(self) -> Targets:
        tallies = self._measure("same", 5, self._visits(1), self._visits(1))
        self._table("identical code at 5%", tallies, 1)
        ours = self._total(tallies)
        share = sum(case["timed_seconds"] for case in ours.cases) / ours.seconds
        return {f"65% of the wall time is in timed calls ({share:.0%})": share >= 0.65}

    def stalls(self) -> Targets:
        place = projects.plain(self.folder, "stalls")
        tallies = self._measure("plus20", 5, [(place, False), (place, True)], [(place, False)])
        self._table("stalls that add 20%", tallies, 1.2)
        rows = [
            [
                *re.findall(r"\w[\w ]*", case["name"].partition("(")[2]),
                *("yes" if busy else "no", case["verdict"]),
                "{ratio:.2f} ({low:.2f} to {high:.2f})".format(**case),
                *("yes" if case["in_tail"] else "no", f"{case['seconds']:.0f} s"),
            ]
            for (tool, _, busy), tally in tallies.items()
            for case in tally.cases
            if tool == self.today.name
        ]
        table(
            ["one in", "when", "how", "neighbour", "verdict", "ratio", "in the tail", "time"], rows
        )
        ours = self._total(tallies)
        met = ours.verdicts["slower"] == ours.covering(1.2) == len(ours.cases)
        return {"each stall is slower, with an interval that covers 1.2": met}

    def _visits(self, times: int) -> list[Visit]:
        return [(place, busy) for place in self.both for busy in (False, True)] * times

    def _measure(
        self,
        after: str,
        percent: float,
        visits: Sequence[Visit],
        beside: Sequence[Visit],
        more: Sequence[str] = (),
    ) -> Tallies:
        """Stock asv joins the first visit to each of `beside`."""
        tallies: Tallies = defaultdict(Tally)
        for at, (place, busy) in enumerate(visits):
            tools: list[Torchpace | StockAsv] = [self.today]
            if self.other:
                tools.append(self.other)
                random.shuffle(tools)  # so that neither gains from going first
            if self.asv and (place, busy) in beside and (place, busy) not in visits[:at]:
                tools.append(self.asv)
            for tool in tools:
                tool.install(place, after)
                with neighbour(busy):
                    tally = tool.compare(place, after, percent, more)
                tallies[tool.name, place.path.name, busy] += tally
        return tallies

    def _no_worse(self, tallies: Tallies, verdict: str, truth: float) -> Targets:
        """Whether this torchpace is no worse than the other one, in one-sided tests at 5%."""
        if not self.other:
            return {}
        both = [self._total(tallies), self._total(tallies, self.other.name)]
        counts = [[one.verdicts[verdict], len(one.cases) - one.verdicts[verdict]] for one in both]
        fewer = fisher_exact(counts, alternative="less").pvalue
        larger = mannwhitneyu(*(one.errors(truth) for one in both), alternative="greater").pvalue
        right = f"{counts[0][0]} against {counts[1][0]}"
        return {
            f"no fewer cases are {verdict} than with {self.other.name} ({right})": fewer > 0.05,
            f"the ratios of {verdict} cases are no further off than its ratios": larger > 0.05,
        }

    def _total(self, tallies: Tallies, tool: str | None = None) -> Tally:
        return sum(
            (t for key, t in tallies.items() if key[0] == (tool or self.today.name)), Tally()
        )

    def _table(self, title: str, tallies: Tallies, truth: float) -> None:
        rows = []
        for tool in dict.fromkeys(key[0] for key in tallies):
            own = {key[1:]: tally for key, tally in tallies.items() if key[0] == tool}
            parts = {f"{name}{', neighbour' * busy}": tally for (name, busy), tally in own.items()}
            for label, tally in (parts | {"all": self._total(tallies, tool)}).items():
                errors = tally.errors(truth)
                timed = sum(case.get("timed_seconds", 0) for case in tally.cases) / tally.seconds
                row = [tool, label, len(errors)]
                row += [tally.verdicts[one] for one in ("slower", "faster", "unsure")]
                row += ["" if (covering := tally.covering(truth)) is None else covering]
                row += [f"{math.sqrt(statistics.fmean(error**2 for error in errors)):.1%}"]
                rows.append([*row, f"{tally.a_case:.1f} s", f"{timed:.0%}" if timed else ""])
        head = [title, "project", "cases", "slower", "faster", "unsure", f"cover {truth:g}"]
        table([*head, "error, rms", "a case", "in timed calls"], rows)
