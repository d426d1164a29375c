"""Starting the runs of a command, and having them go: in turns, or freely."""

import logging
import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from ..processes.command_run import MEMORY_SECONDS, CommandRun, Fork
from ..processes.failures import CaseError
from ..processes.sandboxed import ProgramSide
from ..processes.side import SideFailed
from ..protocol.commands import ANY_CORE, NEVER
from ..protocol.outputs import SEED
from .run_plan import RunPlan

logger = logging.getLogger(__name__)

LONGEST_TURN = 4
"""In slices. Steps that take longer than this are sliced."""
BLOCKED_SECONDS = 0.5

Runs = dict[ProgramSide, CommandRun]


@contextmanager
def runs_of(
    sides: Sequence[ProgramSide],
    timeout: float,
    tuned: bool = False,
    sampled: bool = False,
    fork: Fork | None = None,
    seed: int = SEED,
    look: str = "",
) -> Iterator[Runs]:
    with ExitStack() as stack:
        made = (
            CommandRun(side.processes, timeout, tuned, sampled, False, fork, seed, look)
            for side in sides
        )
        yield {
            side: stack.enter_context(closing(run)) for side, run in zip(sides, made, strict=True)
        }


def take_turns(
    runs: Sequence[CommandRun], plan: RunPlan, rng: random.Random, between: Callable[[], object]
) -> bool:
    """Returns whether one was blocked, as by a lock that the other holds.

    The side that is behind goes next, so that the same steps meet the same machine. It takes
    the core that the last one left, as cores differ from moment to moment, above all in a VM.
    """
    queue, stride = list(runs), plan.steps_a_turn
    while waiting := [run for run in queue if run.is_going and run.steps < plan.limit]:
        run = min(waiting, key=lambda run: math.ceil(run.steps / stride) if stride else 0)
        queue.remove(run)
        queue.append(run)
        known = run.program.known
        goal = (run.steps + stride if run.steps else 1) if stride else NEVER
        core = ANY_CORE if ANY_CORE in (one.core for one in runs) else queue[-2].core
        run.hold_at(min(goal, plan.limit), known.kind, core=core)
        seconds = plan.slice_seconds * rng.uniform(0.5, 1.5)
        if stride and run.steps and known.step_seconds < LONGEST_TURN * plan.slice_seconds:
            seconds = 2 * LONGEST_TURN * plan.slice_seconds
        if not run.turn(seconds, 2 * known.longest_wait + BLOCKED_SECONDS, plan.on_gpu):
            return True
        between()
    return False


def run_freely(
    runs: Sequence[CommandRun], limit: int, between: Callable[[], object] = bool
) -> None:
    """To their end, or for so many steps."""
    going = [run for run in runs if run.is_going]
    for run in going:
        run.hold_at(limit, run.program.known.kind)
        run.resume()
    while going:
        (run := going.pop(0)).wait(MEMORY_SECONDS)
        between()
        if run.is_going and not run.is_held:
            run.weigh()
            going.append(run)
        else:
            run.pause()
            run.end()


def can_fork(sides: Sequence[ProgramSide]) -> bool:
    """All or none, as a fork and a real start differ in their page faults."""
    return all(side.processes.pools for side in sides)


@contextmanager
def forking(sides: Sequence[ProgramSide]) -> Iterator[None]:
    """Swallows any failure, and ends the forking. A real start shows whose fault it was."""
    try:
        yield
    except (CaseError, SideFailed, OSError) as error:
        problem = error.problem if isinstance(error, SideFailed) else error
        reason = problem.last_words if isinstance(problem, CaseError) else str(problem)
        logger.info(f"Each run starts anew, which takes longer, as no fork would do: {reason}")
        for side in sides:
            side.processes.stop_forking()
