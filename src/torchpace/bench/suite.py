"""The asv classes that turn a table of models into benchmarks."""

from collections.abc import Callable
from contextlib import suppress

import torch

from ..protocol import channel
from ..protocol.channel import GRADIENTS_COUNTED, Skipped
from ..protocol.metrics import GRAPH_BREAKS, KERNELS, MEMORY, OPERATORS, TIME, Metric
from . import DEVICES, SIZES, Case, compat
from ._harness import prepared
from ._harness.cold import ColdCase, FirstCallCase
from ._harness.devices import PRECISIONS
from ._harness.modes import MODE_TABLE, MODES, Compiled, TorchScript
from ._harness.prepared import PreparedCase, Timer, wall_seconds
from .compat import profiles
from .table import CurrentCase, Method, ModelTable, announce, why_no_size, with_attributes

NO_MEMORY_IN_GRAPHS = "a CUDA graph is replayed past the allocator, which so can't count its memory"

_current: CurrentCase[PreparedCase] = CurrentCase()


def _measures(
    pass_name: str, *, metric: Metric | None = None, only: type | None = None, cold: bool = False
) -> Callable[[Method], Method]:
    """Give a method the setup of its pass. asv runs that after the class's `setup`."""

    def case_of(*params: str) -> Case:
        model, device, mode, size, precision = params
        return Case(model, device.lower(), mode, size, precision, pass_name)

    def why_not(owner: ModelTable, *params: str) -> str | None:
        case = case_of(*params)
        mode = MODE_TABLE[case.mode]()
        if only and not isinstance(mode, only):
            return f"counted in {'torch.compile' if only is Compiled else 'TorchScript'} modes only"
        graphs = case.device.startswith("cuda") and case.mode.startswith("compile-")
        if metric is MEMORY and graphs:  # in `setup`, the only place where asv takes it as a skip
            return NO_MEMORY_IN_GRAPHS
        if metric is MEMORY and mode.why_no_memory:
            return mode.why_no_memory
        return why_no_size(owner, case) or owner.why_skipped(case) or prepared.why_not(case)

    def build(*params: str) -> None:
        owner, case = _current.owner, case_of(*params)
        _current.switch(
            (type(owner), case), lambda: why_not(owner, *params), lambda: _open(owner, case, cold)
        )

    def setup(*params: str) -> None:
        build(*params)
        _start()
        _current.held.prepare()

    def open_cold(owner: ModelTable, *params: str) -> ColdCase:
        if reason := why_not(owner, *params):
            raise Skipped(reason)
        case = case_of(*params)
        return ColdCase(owner.models[case.model], case, owner.batch_dim)

    axes = {"mode": len(MODES), "size": len(SIZES), "precision": len(PRECISIONS)}
    hooks: dict[str, object] = {"_why_not": why_not, "_output": _outputs, "_counts": _counts}
    hooks |= {"_first_use": _first_use}
    if cold:  # in place of `setup`, so that the sides can make their first calls together
        hooks |= {"_build": build, "_first_call": _start}
    hooks |= {"_launch": _launch, "_open_cold": open_cold}
    hooks |= {"_inputs": _inputs, "_built_from": _built_from, "_is_random": _is_random}
    prepares = None if cold else pass_name
    return with_attributes(metric, axes, bool(only or cold), prepares, setup=setup, **hooks)


def _outputs(*params: str) -> list[torch.Tensor]:
    return _current.held.outputs()


def _launch(*params: str) -> None:
    _current.held.launch()


def _inputs() -> list[object]:
    return _current.held.inputs()


def _built_from() -> str:
    return _current.held.built_from


def _is_random() -> bool:
    return _current.held.is_random


def _counts() -> dict[str, int]:
    live = _current.held
    counts = {"peak memory": 0}
    with suppress(Skipped):
        counts["peak memory"] = _peak_bytes(live)
    if isinstance(live.mode, Compiled):
        counts["graph breaks"] = live.mode.watch.graph_breaks
    return counts


def _first_use() -> dict[str, float | None]:
    peak = None
    with suppress(Skipped):
        peak = _peak_bytes(_current.held)
    return {"first_call": _current.held.first_call_seconds, "peak_memory": peak}


def _open(owner: ModelTable, case: Case, cold: bool) -> PreparedCase:
    if cold:
        return FirstCallCase(owner.models[case.model], case, owner.batch_dim)
    return _announced(PreparedCase(owner.models[case.model], case, owner.batch_dim))


def _start(timer: Timer = wall_seconds) -> float:
    """Make the first call, unless it has been made. Returns its seconds."""
    if not (live := _current.held).has_started:
        live.start(timer)
        _announced(live)
    return live.first_call_seconds


def _announced(live: PreparedCase) -> PreparedCase:
    announce(live.notes, compat.backend_flags(), live.samples, threads=torch.get_num_threads())
    return live


class ModelBenchmark(ModelTable):
    """Subclass this and set `models`. To drop one of the methods, set it to None."""

    _axes = {"device": DEVICES, "mode": MODES, "size": SIZES, "precision": PRECISIONS}
    param_names = ["model", *_axes]

    def setup(self, *params: str) -> None:
        _current.owner = self

    def teardown(self, *params: str) -> None:
        if _current.key is not None:
            _current.held.check()

    @_measures("forward")
    def time_forward(self, *params: str) -> None:
        _current.held.call()

    @_measures("backward")
    def time_backward(self, *params: str) -> None:
        _current.held.call()

    @_measures("inference")
    def time_inference(self, *params: str) -> None:
        _current.held.call()

    @_measures("train_step")
    def time_train_step(self, *params: str) -> None:
        _current.held.call()

    @_measures("forward", metric=MEMORY)
    def track_memory_forward(self, *params: str) -> int:
        return _peak_bytes(_current.held)

    @_measures("backward", metric=MEMORY)
    def track_memory_backward(self, *params: str) -> int:
        return _peak_bytes(_current.held)

    @_measures("inference", metric=MEMORY)
    def track_memory_inference(self, *params: str) -> int:
        return _peak_bytes(_current.held)

    @_measures("train_step", metric=MEMORY)
    def track_memory_train_step(self, *params: str) -> int:
        channel.tell(flags={GRADIENTS_COUNTED: True})
        return _peak_bytes(_current.held)

    @_measures("inference", metric=TIME, cold=True)
    def track_first_call(self, *params: str) -> float:
        return _start()

    @_measures("inference", metric=OPERATORS)
    def track_operators(self, *params: str) -> int:
        return profiles.count_operators(_current.held.call)

    @_measures("inference", metric=KERNELS, only=TorchScript)
    def track_fusion_groups(self, *params: str) -> int:
        return profiles.count_fused_kernels(_current.held.call)

    @_measures("inference", metric=GRAPH_BREAKS, only=Compiled)
    def track_graph_breaks(self, *params: str) -> int:
        assert isinstance(_current.held.mode, Compiled)
        return _current.held.mode.watch.graph_breaks


class TrainingBenchmark(ModelBenchmark):
    """Training alone: a step's time, its percentiles, and the time of its input pipeline."""

    steps = 200
    """How many calls a process makes for a percentile."""

    time_forward = time_backward = time_inference = None  # type: ignore[assignment]
    track_memory_forward = track_memory_backward = None  # type: ignore[assignment]
    track_memory_inference = track_first_call = track_operators = None  # type: ignore[assignment]
    track_fusion_groups = track_graph_breaks = None  # type: ignore[assignment]

    @_measures("loading")
    def time_loading(self, *params: str) -> None:
        _current.held.call()

    @_measures("train_step", metric=TIME)
    def track_step_p50(self, *params: str) -> float:
        return _current.held.percentile(50, self.steps)

    @_measures("train_step", metric=TIME)
    def track_step_p90(self, *params: str) -> float:
        return _current.held.percentile(90, self.steps)

    @_measures("train_step", metric=TIME)
    def track_step_p95(self, *params: str) -> float:
        return _current.held.percentile(95, self.steps)

    @_measures("train_step", metric=TIME)
    def track_step_p99(self, *params: str) -> float:
        return _current.held.percentile(99, self.steps)


def _peak_bytes(live: PreparedCase) -> int:
    if live.mode.uses_cuda_graphs:
        raise Skipped(NO_MEMORY_IN_GRAPHS)
    if live.mode.why_no_memory:
        raise Skipped(live.mode.why_no_memory)
    return live.peak_bytes()
