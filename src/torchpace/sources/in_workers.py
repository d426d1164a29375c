"""What the sources share whose cases run in workers, through an adapter."""

from collections import defaultdict
from collections.abc import Sequence

from ..engine.interfaces import Context, Job, Profiler, Sampler, SamplingOptions, Source
from ..processes.side import Workers, WorkerSide
from ..processes.traces import Trace
from ..profilers.worker_profiler import CallProfiler, CheckProfiler
from ..protocol.cases import Case
from ..samplers.batch import BatchSampler, batches_of
from ..samplers.calls import CallSampler
from ..samplers.check_samplers import CHECK_SAMPLERS
from ..samplers.tracing import trace_case
from ..samplers.values import ValueSampler


class WorkerSource(Source[Workers]):
    def groups(self, cases: Sequence[Case], options: SamplingOptions) -> list[list[Case]]:
        """A timed case goes with its counts and checks of memory, other checks by their probe."""
        if options.batched:
            return batches_of(cases)
        timed = {case.setup_key: case for case in cases if case.setup_key and case.timed}
        groups = defaultdict(list)
        for case in sorted(cases, key=lambda case: not case.timed or bool(case.check)):
            first = timed.get(case.setup_key or (), case) if case.metric.exact else case
            first = case.parent if case.check else first
            groups[first, case.check.probe if case.check else "memory"].append(case)
        return list(groups.values())

    def sampler(self, job: Job, sides: Sequence[WorkerSide], context: Context) -> Sampler[Workers]:
        if job.options.batched:
            return BatchSampler(job, sides, context)
        if job.case.check and job.case.check.probe:
            return CHECK_SAMPLERS[job.case.check.probe](job, sides, context)
        return (CallSampler if job.case.timed else ValueSampler)(job, sides, context)

    def trace(self, job: Job, sides: Sequence[WorkerSide]) -> Trace | None:
        return trace_case(job, sides)

    def profiler(
        self, job: Job, sides: Sequence[WorkerSide], context: Context
    ) -> Profiler[Workers]:
        if job.case.check and job.case.check.probe:
            return CheckProfiler(CHECK_SAMPLERS[job.case.check.probe](job, sides, context))
        return CallProfiler(job, sides, context)
