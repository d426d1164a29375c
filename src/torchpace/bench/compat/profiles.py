"""A profile's events in every release of torch, and what can be counted from them.

The counts depend on what ran, not on how long it took.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Any

import torch

from ...protocol.harness import BACKENDS
from . import _C, VERSION

CALL = "torchpace::call"
"""The name of the range around a call."""
_TYPE_NAMES = {
    **{"float": "float32", "double": "float64", "c10::Half": "float16", "bool": "bool"},
    **{"c10::BFloat16": "bfloat16", "long int": "int64", "int": "int32", "short int": "int16"},
    **{"signed char": "int8", "unsigned char": "uint8", "c10::complex<float>": "complex64"},
}


@dataclass(frozen=True)
class Argument:
    dtype: str | None
    """None for what is no tensor."""
    shape: list[int]
    value: Any


@dataclass(frozen=True)
class Event:
    name: str
    start_ns: int
    end_ns: int
    thread: int = 0
    cpu_bytes: int = 0
    """For an allocation on the CPU its size, negative when freed; otherwise 0."""
    on_gpu: bool = False
    annotation: bool = False
    """A `record_function` range, where this release can tell."""
    sequence: int = -1
    """Shared by a forward operator and its backward."""
    correlation: int = 0
    launched_by: int = 0
    """For a kernel, the `correlation` of its operator."""
    arguments: Sequence[Argument] = ()


@contextmanager
def profiled(
    *, memory: bool = False, shapes: bool = False, export: str | None = None
) -> Iterator[list[Event]]:
    """The list is filled, in order of start, when the block ends. `export` names a Chrome trace."""
    events: list[Event] = []
    options: dict[str, Any] = {"profile_memory": memory, "record_shapes": shapes}
    for kind in BACKENDS if shapes else ():
        if getattr(getattr(torch, kind, None), "is_initialized", bool)():
            options |= {"use_device": kind} if VERSION >= (2, 4) else {"use_cuda": kind == "cuda"}
    with torch.autograd.profiler.profile(use_kineto=True, **options) as profile:
        yield events
    if export:
        profile.export_chrome_trace(export)
    results: Any = profile.kineto_results
    events += sorted((_event(raw, shapes) for raw in results.events()), key=lambda e: e.start_ns)


def _event(raw: Any, shapes: bool) -> Event:
    if hasattr(raw, "start_ns"):
        start, length = raw.start_ns(), raw.duration_ns()
    else:
        start, length = raw.start_us() * 1000, raw.duration_us() * 1000
    on_cpu = raw.device_type() == _C._autograd.DeviceType.CPU
    user_scope = 7  # which the GPU's copy of a range doesn't have
    marked = (
        raw.is_user_annotation()
        if hasattr(raw, "is_user_annotation")
        else raw.scope() == user_scope
    )
    return Event(
        raw.name(),
        start,
        start + length,
        raw.start_thread_id(),
        cpu_bytes=raw.nbytes() if on_cpu and raw.name() == "[memory]" else 0,
        on_gpu=not on_cpu,
        annotation=marked and not (on_cpu and "Compiled" in raw.name()),
        sequence=raw.sequence_nr(),
        correlation=raw.correlation_id(),
        launched_by=raw.linked_correlation_id(),
        arguments=_arguments(raw) if shapes else (),
    )


def _arguments(raw: Any) -> list[Argument]:
    values = raw.concrete_inputs() if hasattr(raw, "concrete_inputs") else []
    seen = zip_longest(raw.dtypes(), raw.shapes(), values)
    return [Argument(_TYPE_NAMES.get(kind), shape or [], value) for kind, shape, value in seen]


@dataclass(frozen=True)
class Slot:
    name: str
    kind: str
    required: bool


def signatures(name: str) -> Iterator[tuple[str, list[Slot]]]:
    """Each overload of an ATen operator, with its arguments."""
    for schema in _C._jit_get_schemas_for_operator(f"aten::{name}"):
        slots = [Slot(a.name, str(a.type), not a.has_default_value()) for a in schema.arguments]
        yield schema.overload_name or "default", slots


def count_operators(call: Callable[[], object], but: Collection[str] = ()) -> int:
    """The ATen operators that `call` dispatches, leaving out those that other operators call."""
    with torch.autograd.profiler.profile(use_kineto=True) as profile:
        call()

    def count(event: Any) -> int:
        if event.name.startswith("aten::"):
            return event.name not in but
        return sum(map(count, event.children))

    # Before 2.4, the events' own times are too coarse to tell which lies within which.
    results: Any = profile.kineto_results
    return sum(map(count, results.experimental_event_tree()))


def count_fused_kernels(call: Callable[[], object]) -> int:
    with profiled() as events:
        call()
    names = [event.name for event in events]
    launched = sum(name.startswith(("FusionGroup", "fused_", "LlgaPartition")) for name in names)
    # A legacy group that could not be compiled runs its operators one by one, under this name.
    return launched - names.count("<fused code>")


def peak_cpu_bytes(prepare: Callable[[], object], call: Callable[[], object]) -> int:
    """The most tensor memory that `call` holds beyond what `prepare` left allocated."""
    with profiled(memory=True) as events:
        # The profiler reports a block as freed only if it saw the allocation.
        prepare()
        call()
        prepare()
        with torch.autograd.profiler.record_function(CALL):
            call()
    start = next(event.start_ns for event in events if event.name == CALL)
    return max(accumulate((e.cpu_bytes for e in events if e.start_ns >= start), initial=0))


def outermost_first(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.start_ns, -event.end_ns))
