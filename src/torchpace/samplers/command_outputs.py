"""What a command computes: from its warm-up, its first two pairs and, if need be, further runs."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import combinations

from ..engine.interfaces import Job
from ..processes.command_run import CommandRun, Fork
from ..processes.sandboxed import ProgramSide
from ..protocol.commands import OPTIMIZER
from ..protocol.outputs import OBSERVED_STEPS, SAMPLES, SEED, VALUES, Look, Output, Outputs
from ..stats.outputs import in_disagreement, takes_other_samples
from ..stats.printed import lasting_lines
from ..stats.step_amounts import amounts_of
from .command_turns import Runs, can_fork, forking, run_freely, runs_of
from .run_plan import RunPlan

logger = logging.getLogger(__name__)

SEEDED_PAIRS = 2
"""They have the warm-up's seed. What differs between them is no result."""


class CommandOutputs:
    def __init__(self, job: Job, timeout: float) -> None:
        self._job, self._timeout = job, timeout
        self.found: dict[ProgramSide, Outputs] = {}
        self._printed: dict[ProgramSide, str] = {}
        self._by_sample = False

    def add(self, runs: Runs, sides: Sequence[ProgramSide], plan: RunPlan, tuned: bool) -> None:
        """Each of the seeded pairs, once no run of it has failed."""
        if not self.found:
            for side, run in runs.items():
                first = replace(side.processes.known.output or Output())
                first.update(amounts=amounts_of(run.log, run.kind, plan.limit, not run.was_ended))
                self.found[side] = {"first": first}
            self._look_again(sides, plan, tuned)
            twos = combinations((self.found[side] for side in sides), 2)
            has_samples = all(one["first"].amounts.get(SAMPLES) for one in self.found.values())
            self._by_sample = has_samples and any(takes_other_samples(*two) for two in twos)
        words = [set(run.program.command.text.split()) for run in runs.values()]
        metrics = {name for side in sides for name in side.source.metrics}
        for (side, run), own in zip(runs.items(), words, strict=True):
            if side in self._printed and side in self.found and not run.was_ended:
                labels = own - set.intersection(*words)
                first = self.found[side]["first"]
                both = self._printed[side], run.printed
                first.printed, first.prints_at_random = lasting_lines(both, labels, metrics)
            elif not run.was_ended:
                self._printed[side] = run.printed

    def size_of_a_step(self, run: CommandRun, most: int) -> float | None:
        """What its time is divided by. None unless the sides' samples differ."""
        amounts = amounts_of(run.log, run.kind, most, False) if self._by_sample else {}
        if not amounts.get(SAMPLES):
            return None
        by_values = all(VALUES in one["first"].amounts for one in self.found.values())
        return amounts[VALUES if by_values else SAMPLES]

    def _look_again(self, sides: Sequence[ProgramSide], plan: RunPlan, tuned: bool) -> None:
        found = self.found
        again = in_disagreement(sides, found)
        if not (again and self._job.options.outputs):
            return
        logger.info("The first outputs disagree. Finding out whether that is only rounding")
        steady = " steady" if any(found[side]["first"].is_random for side in again) else ""
        looks: list[Look] = ["second", "jittered"]
        for look in looks:
            for group in [[side] for side in again] if plan.why_apart else [again]:
                self._look(group, look, steady, plan, tuned)

    def _look(
        self, sides: Sequence[ProgramSide], look: Look, steady: str, plan: RunPlan, tuned: bool
    ) -> None:
        has_servers = can_fork(sides) and all(s.processes.pools[tuned].servers for s in sides)
        fork = Fork(0, SEED) if has_servers else None
        trains = all(side.processes.known.kind == OPTIMIZER for side in sides)
        with (
            forking(sides) if fork else nullcontext(),
            runs_of(sides, self._timeout, tuned, fork=fork, look=f"{look}{steady}") as runs,
        ):
            run_freely(list(runs.values()), OBSERVED_STEPS + 1 if trains else plan.limit)
            for side, run in runs.items():
                if not run.failure:
                    self.found[side][look] = run.output
        if fork and not can_fork(sides):
            self._look(sides, look, steady, plan, tuned)
