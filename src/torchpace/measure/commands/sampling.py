"""Measuring one figure of a command. All its figures come from the same runs."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from ...protocol.cases import Case
from ...protocol.commands import WHOLE_RUN
from ...stats.samples import Measurement, Method, SideSamples
from ..from_readings import collect
from ..readings import Reading, Reply
from ..sides import Side
from ..stopping import StoppingRule
from .pairs import CommandRunner
from .sides import CommandSide

MAIN = ("wall_time", "step_time")
"""The other figures get half of the budget."""


def measure_command(case: Case, sides: Sequence[Side], stopping: StoppingRule) -> Measurement:
    runner = CommandRunner(stopping)

    def take(alive: list[Side]) -> Reading:
        return runner.read(cast(list[CommandSide], alive))

    own_rule = stopping if case.figure in MAIN else replace(stopping, budget=stopping.budget / 2)
    found = collect(case, case.figure, ("command", None), sides, own_rule, take)
    last: Reply = {}
    for side, samples in found.samples.items():
        samples.command = cast(CommandSide, side).command.text
        if samples.status == "ok":
            own_readings = found.readings[: len(samples.values)]
            replies = cast(list[Reply], [reading.replies[side] for reading in own_readings])
            _describe(samples, case.figure, replies)
            last = replies[-1] if replies else last
    own = any(side.has_own_allocator for side in sides)
    allocator = "own" if own else "steadied" if last.get("steady") else "default"
    return Measurement(
        sides=list(found.samples.values()),
        timed=False,
        method=Method(statistic="value", turns=last.get("turns"), allocator=allocator),
        seconds=sum(reading.seconds for reading in found.readings),
    )


def _describe(samples: SideSamples, figure: str, replies: list[Reply]) -> None:
    notes = [note for reply in replies for note in reply["notes"]]
    notes += [reply["at_least"] for reply in replies if reply["at_least"] and figure in WHOLE_RUN]
    samples.notes = list(dict.fromkeys(notes))
    if replies and replies[-1]["step"]:
        samples.steps, samples.step = replies[-1]["steps"], replies[-1]["step"]
    shares = [reply["values"].get("data_share") for reply in replies]
    if figure == "step_time" and shares and None not in shares:
        samples.data_share = statistics.fmean(shares)
