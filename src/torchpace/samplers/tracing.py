"""Taking the trace of a job's last side, in processes that are never timed."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from ..engine.interfaces import Job
from ..processes.command_run import CommandRun
from ..processes.failures import CaseError, CaseSkipped
from ..processes.sandboxed import ProgramSide, WarmUpRun
from ..processes.side import Side, SideFailed, WorkerSide, blaming
from ..processes.traced_workers import TracedWorkers
from ..processes.traces import Trace, roots_of
from ..processes.worker_pair import Pair
from ..protocol.commands import NEVER
from .command_turns import run_freely
from .pair_sampler import torn_down
from .run_plan import plan_runs
from .warm_up_runs import timeout_and_window, warm_up

AT_ONCE = 2.0
"""A run without steps that takes fewer seconds may have skipped its work."""


def trace_case(job: Job, sides: Sequence[WorkerSide]) -> Trace | None:
    usual = sides[-1].processes
    if not isinstance(traced := usual.traced, TracedWorkers):
        usual.traced = traced = usual.held.enter_context(closing(TracedWorkers(usual)))
    was_skipped = False
    try:
        traced.begin()
        _call(job, Side(sides[-1].label, traced, sides[-1].params))
    except SideFailed as failure:
        if not (was_skipped := isinstance(failure.problem, CaseSkipped)):
            return None
    except CaseError:
        return None
    trace = traced.end(job.case)
    trace.was_skipped = was_skipped
    return _with_files(trace, sides)


def trace_command(job: Job, sides: Sequence[ProgramSide]) -> Trace | None:
    """It goes as far as the timed runs do."""
    known = [one for one in warm_up(job, sides, True).values() if isinstance(one, WarmUpRun)]
    if len(known) < len(sides):
        return None
    program, (timeout, window) = sides[-1].processes, timeout_and_window(job)
    trace, known[-1].trace = known[-1].trace, None
    if (limit := plan_runs(known, window).limit) < NEVER or not trace:
        with closing(CommandRun(program, timeout, traced=True)) as run:
            run_freely([run], limit)
            if run.failure:
                return None
            trace = run.trace()
    trace.command, trace.is_partial = program.command.text, any(one.is_partial for one in known)
    if not (trace.is_partial or any(not one.kind and one.seconds < AT_ONCE for one in known)):
        trace.stack = None
    return _with_files(trace, sides)


def _call(job: Job, side: WorkerSide) -> None:
    if job.case.check and job.case.check.of_suite:
        with blaming(side):
            side.processes.ask_once("imports_torch")
        return
    with torn_down(Pair(job.case, [side], job.timeout, 0, 0, side.target.tunes_malloc)) as pair:
        pair.set_up(at_once=False)
        pair.ask(side, "call" if job.case.timed else "value")


def _with_files(trace: Trace, sides: Sequence[WorkerSide | ProgramSide]) -> Trace | None:
    """None where no read can be watched."""
    target, layers = sides[-1].target, sides[-1].processes.layers
    homes = [layers[0], *target.built] if layers else roots_of(target)
    trace.files = {name for name in trace.own if any((h / name).is_file() for h in homes)}
    if sandbox := sides[0].processes.sandbox:
        project, tracked = sandbox.files.project, set(sandbox.files.tracked)
        trace.shared = {name for name in trace.own.keys() - tracked if (project / name).is_file()}
        trace.untracked = trace.own.keys() - tracked
        trace.binaries = {n for n in trace.shared - trace.files if _is_compiled(project / n)}
    return trace if trace.others else None


def _is_compiled(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
    return False
