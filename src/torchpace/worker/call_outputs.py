"""What one call of a case computes, and whether later calls do that work again."""

import inspect
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

from .._util.text import digest
from ..protocol.outputs import KEYED, PARAMETERS, TRAINED, Leaf, Output
from . import accelerators, scheduler, seeds, signature
from .adapters import OpenCase
from .inputs import Inputs, changeable, jitter, with_other_values

RETURNED = "the output"
NEW_INPUTS = 3
MISS = 3
"""A call that takes this many times as long on new inputs has been answered from a cache."""
BURST_CALLS, BURST_SECONDS, POLL_SECONDS = 16, 0.2, 0.01
LEFT_SHARE = 0.25
"""Of a burst's time. A thread that only prefetches an item or two has less to do after it."""


class CallWatch:
    def __init__(self, case: OpenCase, reset: Callable[[], None]) -> None:
        self._case, self._reset = case, reset
        self._call = partial(case.output or case.function, *case.arguments)
        self._returns = True

    def look(self, jittered: bool) -> Output:
        found = Output()
        self._reset()
        inputs = self._case.first_inputs or self._inputs()
        self._prepare(inputs, found, jittered)
        drawn = seeds.draws()
        name, key, result = self._result()
        if result is None:  # the first call may have compiled, which is slow under a tracer
            self._returns, found.changed = False, inputs.changed()
            self._reset()
            if jittered and self._case.reset_each_call:
                self._prepare(inputs := self._inputs(), Output(), jittered)
            name, key, result = self._result()
        else:
            found.changed = inputs.changed()
        found.values = signature.leaves(name, result, key)
        found.is_random = self._case.is_random() or seeds.draws() != drawn
        found.draws = repr((seeds.draws(), seeds.algorithms(), self._case.built_from))
        with suppress(Exception):
            if any(sums := signature.gradient_sums(weights := inputs.parameters())):
                found.values[f"the gradient{KEYED}"] = signature.of_gradients(sums)
            has_stepped = (
                signature.of_weights(weights) != found.weights
            )  # and may have cleared them
            trained = (
                w for w in weights if w.grad is not None or (has_stepped and w.requires_grad)
            )
            found.amounts[TRAINED] = sum(one.numel() for one in trained)
        found.not_finite = first_not_finite(found.values)
        return found

    def replays(self, shared: Collection[str]) -> bool | None:
        """`shared` are the checksums of the inputs that all sides have. None if it can't tell."""
        with suppress(Exception):
            (first, usual, seconds, arrays), again = (self._timed(shared) for _ in range(2))
            if not (usual and usual == again[1]):
                return False if usual else None
            if not arrays:
                is_shared = isinstance(first, int | str | bytes) and len(repr(first)) <= 4
                return None if is_shared or signature.is_array(first) else first is again[0]
            for count in range(1, NEW_INPUTS + 1):
                _, other, missed, _ = self._timed(shared, count)
                if other == usual or missed < MISS * max(seconds, again[2]):
                    return other == usual
            return True
        return None

    def leaves_work(self) -> bool:
        """To a Python thread, after a burst of calls."""
        calls, seconds = 0, 0.0
        while calls < BURST_CALLS and seconds < BURST_SECONDS:
            self._reset()
            start = time.perf_counter()
            self._case.function(*self._case.arguments)
            calls, seconds = calls + 1, seconds + time.perf_counter() - start
            if threading.active_count() == 1:
                return False
        pools = scheduler.thread_usage().keys() - {one.native_id for one in threading.enumerate()}
        before, needed = _worked(pools), max(LEFT_SHARE * seconds, POLL_SECONDS)
        left, last = 0.0, -1.0
        while last + POLL_SECONDS / 10 < left < needed:
            time.sleep(2 * POLL_SECONDS)
            last, left = left, _worked(pools) - before
        return left >= needed

    def _inputs(self) -> Inputs:
        case = self._case
        return Inputs(*case.inputs()) if case.inputs else Inputs(case.function, case.arguments)

    def _prepare(self, inputs: Inputs, found: Output, jittered: bool) -> None:
        found.inputs = {own: name for own, name, _ in reversed(inputs.known)}
        with suppress(Exception):
            if parameters := inputs.parameters():
                found.amounts[PARAMETERS] = sum(one.numel() for one in parameters)
                found.weights = signature.of_weights(parameters)
            if jittered:
                jitter([*parameters, *(array for _, array in inputs.arrays)])

    def _timed(
        self, shared: Collection[str], count: int = 0
    ) -> tuple[object, dict[str, Leaf], float, list[Any]]:
        """A call's result, its values and its seconds, and the inputs that a `count` changes."""
        self._reset()
        arrays = changeable(array for own, _, array in self._inputs().known if own in shared)
        with with_other_values(arrays if count else [], count):
            start = time.perf_counter()
            name, _, result = self._result()
            seconds = time.perf_counter() - start
            return result, signature.leaves(name, result), seconds, arrays

    def _result(self) -> tuple[str, str, object]:
        """With its name and key."""
        found = (
            (RETURNED, "", self._call()) if self._returns else _discarded(self._case, self._call)
        )
        accelerators.synchronize()
        return found


def first_not_finite(values: dict[str, Leaf]) -> str | None:
    return next((name for name, leaf in values.items() if not leaf.get("is_finite", True)), None)


def _discarded(case: OpenCase, call: Callable[[], object]) -> tuple[str, str, object]:
    """The last array or list that a function returned to the benchmark's own file."""
    function: Any = case.function
    while isinstance(function, partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    found: list[tuple[str, str, object]] = [(RETURNED, "", None)]

    def on_return(frame: FrameType, event: str, value: Any) -> Any:
        name, caller = frame.f_code.co_name, frame.f_back
        is_result = signature.is_array(value) or isinstance(value, list | tuple | dict | str)
        if event == "return" and is_result and caller and name not in ("__getattr__", "__enter__"):
            name = "the model" if "_call" in name else f"`{name}`"
            key = f"{KEYED}{digest(ascii(caller.f_code.co_names))}"
            found[0] = f"what {name} returns", key, value
        return on_return

    def on_call(frame: FrameType, event: str, value: Any) -> Any:
        if code and frame.f_back and frame.f_back.f_code.co_filename == code.co_filename:
            frame.f_trace_lines = False
            return on_return
        return None

    usual = sys.gettrace()
    sys.settrace(on_call)
    try:
        call()
    finally:
        sys.settrace(usual)
    return found[0]


def _worked(pools: Collection[int]) -> float:
    """The CPU time of other threads than these, which spin for a while when they are idle."""
    usage = scheduler.thread_usage()
    return scheduler.helper_cpu_seconds() - sum(usage[one].ran for one in pools if one in usage)
