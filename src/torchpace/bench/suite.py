"""The asv classes that turn a table of models into benchmarks."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch

from ..protocol import messages
from . import compat
from ._harness import prepared, trace
from ._harness.modes import MODE_TABLE, MODES, Compiled, TorchScript
from ._harness.precisions import PRECISIONS
from ._harness.prepared import PreparedCase
from .case import DEVICES, SIZES, Case, Skipped
from .table import ModelTable
from .workload import takes_size

Method = TypeVar("Method", bound=Callable[..., Any])


class _Live:
    """The one case that this process holds.

    asv calls `setup` before every timed call, and the setup of a method gets no `self`.
    """

    owner: "ModelBenchmark"
    key: object = None
    prepared: PreparedCase


def _measures(
    pass_name: str, *, unit: str | None = None, only: type | None = None, cold: bool = False
) -> Callable[[Method], Method]:
    """Give a method the setup of its pass. asv runs that after the class's `setup`."""

    def why_not(owner: "ModelBenchmark", *params: str) -> str | None:
        model, device, mode, size, precision = params
        case = Case(model, device.lower(), mode, size, precision, pass_name)
        if only and not isinstance(MODE_TABLE[mode](), only):
            return f"counted in {'torch.compile' if only is Compiled else 'TorchScript'} modes only"
        if size != owner.params[3][0] and not takes_size(owner.models[model]):
            return "the model's function takes no size"
        return owner.why_skipped(case) or prepared.why_not(case)

    def setup(model: str, device: str, mode: str, size: str, precision: str) -> None:
        owner = _Live.owner
        case = Case(model, device.lower(), mode, size, precision, pass_name)
        if _Live.key != (type(owner), case):
            if reason := why_not(owner, model, device, mode, size, precision):
                raise Skipped(reason)
            with _empty_compile_caches() if cold else nullcontext():
                _open(owner, case)
        _Live.prepared.prepare()

    def decorate(method: Method) -> Method:
        vars(method).update(setup=setup, _why_not=why_not, _output=_outputs, _counts=_counts)
        # asv copies this into benchmarks.json, where the built-in default preset reads it.
        axes = {"mode": len(MODES), "size": len(SIZES), "precision": len(PRECISIONS)}
        vars(method)["torchpace"] = {"whole_axes": axes, "for_compilers": bool(only or cold)}
        if unit:
            vars(method)["unit"] = unit
        return method

    return decorate


def _outputs(*params: str) -> list[torch.Tensor]:
    return _Live.prepared.outputs()


def _counts() -> dict[str, int]:
    live = _Live.prepared
    counts = {"peak memory": _peak_bytes(live)}
    if isinstance(live.mode, Compiled):
        counts["graph breaks"] = live.mode.watch.graph_breaks
    return counts


def _open(owner: "ModelBenchmark", case: Case) -> None:
    if _Live.key is not None:
        _Live.key = None
        _Live.prepared.close()
    _Live.prepared = PreparedCase(owner.models[case.model], case, owner.batch_dim)
    _Live.key = (type(owner), case)
    notes, batch = _Live.prepared.notes, _Live.prepared.samples
    messages.send(notes=notes, flags=compat.backend_flags(), batch=batch)
    if not messages.facts_are_known:
        messages.send(facts={**compat.build_facts(), "threads": torch.get_num_threads()})


@contextmanager
def _empty_compile_caches() -> Iterator[None]:
    names = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR")
    before = {name: os.environ[name] for name in names if name in os.environ}
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(dict.fromkeys(names, folder))
        tempfile.tempdir = folder  # Inductor keeps precompiled headers here
        try:
            yield
        finally:
            tempfile.tempdir = None
            for name in names:
                del os.environ[name]
            os.environ.update(before)


class ModelBenchmark(ModelTable):
    """Subclass this and set `models`. To drop one of the methods, set it to None."""

    _axes = {"device": DEVICES, "mode": MODES, "size": SIZES, "precision": PRECISIONS}
    param_names = ["model", *_axes]

    def setup(self, *params: str) -> None:
        _Live.owner = self

    def teardown(self, *params: str) -> None:
        if _Live.key is not None:
            _Live.prepared.check()

    @_measures("forward")
    def time_forward(self, *params: str) -> None:
        _Live.prepared.call()

    @_measures("backward")
    def time_backward(self, *params: str) -> None:
        _Live.prepared.call()

    @_measures("inference")
    def time_inference(self, *params: str) -> None:
        _Live.prepared.call()

    @_measures("train_step")
    def time_train_step(self, *params: str) -> None:
        _Live.prepared.call()

    @_measures("forward", unit="bytes")
    def track_memory_forward(self, *params: str) -> int:
        return _peak_bytes(_Live.prepared)

    @_measures("backward", unit="bytes")
    def track_memory_backward(self, *params: str) -> int:
        return _peak_bytes(_Live.prepared)

    @_measures("inference", unit="bytes")
    def track_memory_inference(self, *params: str) -> int:
        return _peak_bytes(_Live.prepared)

    @_measures("train_step", unit="bytes")
    def track_memory_train_step(self, *params: str) -> int:
        return _peak_bytes(_Live.prepared)

    @_measures("inference", unit="seconds", cold=True)
    def track_first_call(self, *params: str) -> float:
        return _Live.prepared.first_call_seconds

    @_measures("inference", unit="operators")
    def track_operators(self, *params: str) -> int:
        return trace.count_operators(_Live.prepared.call)

    @_measures("inference", unit="kernels", only=TorchScript)
    def track_fusion_groups(self, *params: str) -> int:
        return trace.count_fused_kernels(_Live.prepared.call)

    @_measures("inference", unit="breaks", only=Compiled)
    def track_graph_breaks(self, *params: str) -> int:
        assert isinstance(_Live.prepared.mode, Compiled)
        return _Live.prepared.mode.watch.graph_breaks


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
        _Live.prepared.call()

    @_measures("train_step", unit="seconds")
    def track_step_p50(self, *params: str) -> float:
        return _Live.prepared.percentile(50, self.steps)

    @_measures("train_step", unit="seconds")
    def track_step_p90(self, *params: str) -> float:
        return _Live.prepared.percentile(90, self.steps)

    @_measures("train_step", unit="seconds")
    def track_step_p95(self, *params: str) -> float:
        return _Live.prepared.percentile(95, self.steps)

    @_measures("train_step", unit="seconds")
    def track_step_p99(self, *params: str) -> float:
        return _Live.prepared.percentile(99, self.steps)


def _peak_bytes(live: PreparedCase) -> int:
    return live.device.peak_bytes(live.prepare, live.call)
