"""What a worker reports for `explain`, about any timed benchmark that uses torch."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch

from ...bench.compat import compilers, profiles
from ...bench.compat.profiles import Event
from . import attribution
from .attribution import OperatorNode


class Profiler:
    def __init__(self, prepare: Callable[[], object], call: Callable[[], object]) -> None:
        self.prepare, self.call = prepare, call
        self._places: list[tuple[str, attribution.Place]] = []
        self._known: list[attribution.Place] = []

    def locate(self) -> None:
        """Learn, from one traced call, where each operator of a call comes from."""
        with profiles.profiled() as events, self.traced():
            self._marked_calls(1)
        self._learn_places(events)

    def profile(self, calls: int) -> dict[str, Any]:
        with profiles.profiled(shapes=True) as events:
            self._marked_calls(calls)
        return self._summary(events, calls)

    @contextmanager
    def over_steps(self) -> Iterator[list[dict[str, Any]]]:
        """Filled when the block ends, with a profile for each marked step after the traced first.

        They share one profiler. A range such as the optimizer's is open between two steps, and if
        it ends under another profiler than it began, torch writes into freed memory.
        """
        found: list[dict[str, Any]] = []
        with profiles.profiled(shapes=True) as events:
            yield found
        traced, *others = attribution.by_call(events)
        self._learn_places(traced)
        found += [self._summary(step, 1) for step in others]

    def marked(self) -> AbstractContextManager[object]:
        """Around each call."""
        return torch.autograd.profiler.record_function(profiles.CALL)

    @contextmanager
    def traced(self) -> Iterator[None]:
        if compilers.dynamo_has_compiled():
            yield  # it would compile the tracer too
            return
        with attribution.marking_places() as self._known:
            yield

    def _learn_places(self, events: list[Event]) -> None:
        found = attribution.places_of(events) if self._known else []
        self._places = [(name, ("", "") if at is None else self._known[at]) for name, at in found]

    def _places_of(self, names: list[str], calls: int) -> list[attribution.Place]:
        """If the calls aren't all alike, only an operator that was traced to one place has it."""
        if names == [name for name, _ in self._places] * calls:
            return [place for _, place in self._places] * calls
        seen: dict[str, set[attribution.Place]] = defaultdict(set)
        for name, place in self._places:
            seen[name].add(place)
        return [min(seen[name]) if len(seen[name]) == 1 else ("", "") for name in names]

    def _summary(self, everything: list[Event], calls: int) -> dict[str, Any]:
        """Seconds and counts are those of one call."""
        events, nanoseconds = attribution.within_calls(everything)
        nodes = attribution.operators(events)
        outermost = [node for node in nodes if node.outermost is None]
        located = self._places_of([node.name for node in outermost], calls)
        place_of = dict(zip(map(id, outermost), located, strict=True))

        totals: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])

        def add(key: tuple[str, ...], own_ns: int, count: int) -> None:
            totals[key][0] += own_ns / 1e9 / calls
            totals[key][1] += count / calls

        for node in nodes:
            caller = node.outermost or node
            wrapper = node.event.name.startswith(attribution.BACKWARD)  # around one of its name
            key = ("operator", node.name, _inputs(node.event), caller.name, *place_of[id(caller)])
            add(key, node.own_ns, not (wrapper or node.within_itself))
        for kernel in attribution.kernels(events):
            add(("kernel", kernel.name, "", "", "", ""), kernel.end_ns - kernel.start_ns, 1)
        rows = [[*key, *numbers] for key, numbers in totals.items()]
        return {"seconds": nanoseconds / 1e9 / calls, "rows": rows}

    def recipes(self, name: str, inputs: str) -> list[dict[str, Any]]:
        """How to call this operator by itself, and then how to call the one that called it."""
        with profiles.profiled(shapes=True) as events:
            self._marked_calls(1)
        return _recipes(_slowest_calls(events).get((name, inputs)))

    @contextmanager
    def traced_steps(self, path: Path) -> Iterator[dict[str, Any]]:
        """Filled when the block ends, with its Chrome trace and the recipes of its operators."""
        found: dict[str, Any] = {"threads": torch.get_num_threads()}
        with profiles.profiled(shapes=True, export=str(path)) as events, self.marked():
            yield found
        found["trace"] = path.read_text(errors="replace")
        found["recipes"] = [[*key, _recipes(node)] for key, node in _slowest_calls(events).items()]

    def export(self, path: str) -> None:
        with profiles.profiled(shapes=True, export=path):
            self._marked_calls(3)

    def counts(self) -> dict[str, int]:
        peak = profiles.peak_cpu_bytes(self.prepare, self.call)
        self.prepare()
        fused = profiles.count_fused_kernels(self.call)
        return {"peak memory": peak, "fusion groups": fused, "graph breaks": 0}

    def _marked_calls(self, calls: int) -> None:
        for _ in range(calls):
            self.prepare()
            with self.marked():
                self.call()


def _inputs(event: Event) -> str:
    tensors = (a for a in event.arguments if a.dtype)
    return ", ".join(f"{a.dtype}[{','.join(map(str, a.shape))}]" for a in tensors)


def _slowest_calls(events: list[Event]) -> dict[tuple[str, str], OperatorNode]:
    """Of each operator, by its name and inputs."""
    nodes = attribution.operators(attribution.within_calls(events)[0])
    return {(n.name, _inputs(n.event)): n for n in sorted(nodes, key=lambda node: node.own_ns)}


def _recipes(node: OperatorNode | None) -> list[dict[str, Any]]:
    nodes = (node, node.outermost) if node else ()
    return [recipe for one in nodes if one and (recipe := _recipe(one))]


def _recipe(node: OperatorNode) -> dict[str, Any] | None:
    """The overload whose schema fits what the profiler saw. It doesn't see lists of tensors."""
    namespace, _, name = node.name.partition("::")
    if namespace != "aten":
        return None
    seen = node.event.arguments
    for overload, wanted in profiles.signatures(name):
        if len(wanted) != len(seen) or any(
            bool(given.dtype) != (slot.kind == "Tensor") and slot.kind != "Optional[Tensor]"
            for slot, given in zip(wanted, seen, strict=True)
        ):
            continue
        arguments: dict[str, Any] = {}
        for slot, given in zip(wanted, seen, strict=True):
            if given.dtype:
                arguments[slot.name] = {"dtype": given.dtype, "shape": given.shape}
            elif given.value is not None or (slot.kind.startswith("Optional") and slot.required):
                arguments[slot.name] = {"value": given.value}
            elif slot.required:
                break
        else:
            return {"name": name, "overload": overload, "arguments": arguments}
    return None
