"""Taking the trace of a job's last side, in processes that are never timed."""

import json
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from ..engine.interfaces import Job
from ..processes.command_run import CommandRun
from ..processes.sandboxed import ProgramSide, WarmUpRun
from ..processes.side import Side, SideFailed, WorkerSide
from ..processes.traces import Trace, roots_of, trace_of
from ..processes.worker_pair import Pair
from ..protocol import env_vars
from .command_runs import run_freely
from .pair_sampler import torn_down
from .warm_up_runs import plan_runs, timeout_and_window, warm_up

AT_ONCE = 2.0
"""A run without steps that takes fewer seconds may have skipped its work, and is cheap to trace."""
EAGER = {"TORCHDYNAMO_DISABLE": "1", "TORCH_COMPILE_DISABLE": "1"}
"""The lines of a compiled function never run."""


def trace_case(job: Job, sides: Sequence[WorkerSide]) -> Trace | None:
    watched, take_reads = sides[-1].processes.watched
    side = Side(sides[-1].label, watched, sides[-1].params)
    with suppress(SideFailed):
        with torn_down(Pair(job.case, [side], job.timeout, 0, 0, tuned=False)) as pair:
            pair.set_up(at_once=False)
            pair.ask(side, "warm_up" if job.case.timed else "value")
        return _with_shared(trace_of(take_reads(), watched.target), sides)
    return None


def trace_command(job: Job, sides: Sequence[ProgramSide]) -> Trace | None:
    """It goes as far as the timed runs do."""
    known = [one for one in warm_up(job, sides).values() if isinstance(one, WarmUpRun)]
    if len(known) < len(sides):
        return None
    program, (timeout, window) = sides[-1].processes, timeout_and_window(job)
    roots, log = roots_of(program.target), None
    variables: dict[str, str] = {}
    if any(one.is_partial or (not one.kind and one.seconds < AT_ONCE) for one in known):
        (log := program.sandbox.scratch / "lines").write_bytes(b"")
        variables = EAGER | {env_vars.TRACED: json.dumps([*map(str, (log, *roots))])}
    with closing(CommandRun(program, timeout, traced=variables)) as run:
        run_freely({run: known[-1].kind}, plan_runs(known, window).limit)
    trace = trace_of(program.sandbox.take_reads(), program.target, log)
    trace.command = program.command.text
    return None if run.failure else _with_shared(trace, sides)


def _with_shared(trace: Trace, sides: Sequence[WorkerSide | ProgramSide]) -> Trace | None:
    """None where no read can be watched."""
    if sandbox := sides[0].processes.sandbox:
        project, tracked = sandbox.files.project, set(sandbox.files.tracked)
        trace.shared = {name for name in trace.own.keys() - tracked if (project / name).is_file()}
        checkout = sides[-1].processes.layers[0]
        unbuilt = (name for name in trace.shared if not (checkout / name).exists())
        trace.binaries = {name for name in unbuilt if _is_compiled(project / name)}
    return trace if trace.others else None


def _is_compiled(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
    return False
