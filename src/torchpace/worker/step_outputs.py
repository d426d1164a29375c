"""What a script's first steps compute. Only runs that aren't timed have this.

An output goes by a checksum of its input, so the sides may batch, order or warm up differently.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from .._util.text import digest
from ..protocol.commands import TOKEN, VALUES, Role
from ..protocol.outputs import (
    GENERATED_TOKEN,
    KEYED,
    MODEL_OUTPUT,
    OBSERVED_STEPS,
    PARAMETERS,
    Leaf,
)
from . import seeds, signature
from .call_outputs import first_not_finite
from .inputs import jitter, parameters_of
from .model_inputs import first_tensor

SAMPLES_A_CALL, MAX_SAMPLES, MAX_CALLS, MAX_TOKENS = 4, 32, 64, 1024


class Call(NamedTuple):
    keys: list[str]
    """Of its first samples. Empty if its output isn't wanted."""
    masks: list[Any]
    """For each of them, which tokens are no padding, or None."""
    shape: tuple[int, ...]
    role: Role
    drawn: int


def _guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    """Nothing here may break the program."""

    @functools.wraps(method)
    def guarded(*args: Any) -> Any:
        with suppress(Exception):
            return method(*args)
        return None

    return guarded


class StepOutputs:
    def __init__(self, write: Callable[..., None], jittered: bool) -> None:
        self._write, self._jittered = write, jittered
        self._models: dict[int, Any] = {}
        self._sizes: dict[int, int] = {}
        self._first_weights: Leaf | None = None
        self._seen: set[str] = set()
        self._calls = self._tokens = self._step = self._position = 0
        self._texts: list[str] = []
        """The keys of the prompts that are being continued."""
        self._loss: float | None = None
        self._sums = [0.0, 0.0]
        self._latest: tuple[str, Any] | None = None
        self._results, self._is_random, self._loaders = 0, False, set[int]()

    def note_loader(self, loader: Any) -> None:
        """Each of its processes draws numbers of its own."""
        self._loaders.add(getattr(loader, "num_workers", 0))

    @_guarded
    def before_call(
        self, model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], role: Role
    ) -> Call | None:
        tensor, shape = first_tensor(args, kwargs)
        if role == TOKEN:
            self._note_tokens(tensor)
        self._calls += role != TOKEN
        is_over = self._step or len(self._seen) >= MAX_SAMPLES or self._calls > MAX_CALLS
        if role == TOKEN or is_over or tensor is None:
            self._texts = self._texts if role == TOKEN else []
            return Call([], [], shape, role, 0)
        size, drawn = self._learn(model, [*args, *kwargs.values()]), seeds.draws()
        if self._latest and self._first_weights != self._weights():
            self._write("output", {"updates_by_hand": True})
        given = [kwargs, *(one for one in args if isinstance(one, Mapping))]
        mask = next((one["attention_mask"] for one in given if "attention_mask" in one), None)
        has_mask = role != VALUES and tuple(getattr(mask, "shape", ())) == shape
        rows = list(tensor[:SAMPLES_A_CALL]) if len(shape) > 1 and shape == tensor.shape else []
        masks = [mask[at].bool() if has_mask else None for at in range(len(rows))]  # type: ignore[index]
        rows = [row if m is None else row[m] for row, m in zip(rows, masks, strict=True)]
        keys = [digest(f"{signature.checksum(one)} {size}") for one in (*rows, tensor)]
        # What is sampled depends on the generators too.
        self._texts = [digest(f"{key} {drawn}") for key in keys[: len(rows) or 1]]
        self._position = 0
        return Call(keys, masks, shape, role, drawn)

    @_guarded
    def after_call(self, call: Call | None, output: Any) -> None:
        tensor = first_tensor([output], {})[0]
        if call is None or tensor is None or not signature.has_values(tensor):
            return
        if call.keys:
            is_random = seeds.draws() != call.drawn
            self._is_random |= is_random
            self._note_outputs(call, tensor.detach(), str(call.drawn) if is_random else "")
        if not self._step and self._is_due(tensor):
            self._check(MODEL_OUTPUT, tensor.detach())

    @_guarded
    def before_backward(self, losses: Any) -> None:
        for loss in [losses] if signature.is_tensor(losses) else losses:
            if loss.numel() == 1 and signature.has_values(loss):
                if self._step < OBSERVED_STEPS:
                    self._loss = (self._loss or 0.0) + float(loss.detach())
                self._latest = f"the loss of step {self._step + 1}", loss.detach()
        if self._latest and self._is_due(self._latest[1]):
            self._check(*self._latest)

    @_guarded
    def before_step(self, optimizer: Any, step: int) -> None:
        """Several optimizers may share a step."""
        if step > self._step:
            self._step, self._sums, loss, self._loss = step, [0.0, 0.0], self._loss, None
            if loss is not None:
                self._tell(signature.leaves(f"the loss of step {step}", loss, KEYED))
        if step <= OBSERVED_STEPS:
            weights = [one for group in optimizer.param_groups for one in group["params"]]
            sums = signature.gradient_sums(weights)
            self._sums = [old + new for old, new in zip(self._sums, sums, strict=True)]
            leaf = signature.of_gradients(self._sums)
            draws = repr((seeds.draws(), seeds.algorithms(), sorted(self._loaders - {0})))
            values = {f"the gradient of step {step}{KEYED}": leaf}
            self._write("output", {"values": values, "draws": draws, "trains": True})

    @_guarded
    def at_exit(self) -> None:
        if self._latest:
            self._check(*self._latest)

    def _learn(self, model: Any, given: list[Any]) -> int:
        """Returns the number of its parameters. A compiled function may be given its model."""
        if id(model) not in self._sizes:
            modules = [one for one in (model, *given) if hasattr(one, "named_parameters")]
            known = {id(one) for one in parameters_of(self._models.values())}
            self._models |= {id(one): one for one in modules}
            self._sizes[id(model)] = sum(one.numel() for one in parameters_of(modules))
            every = parameters_of(self._models.values())
            if any(id(one) not in known for one in every):
                amounts = {PARAMETERS: sum(one.numel() for one in every)}
                self._write("output", {"amounts": amounts, "weights": self._weights()})
            if self._jittered:
                jitter(one for one in every if id(one) not in known)
            self._first_weights = self._weights()
        return self._sizes[id(model)]

    def _weights(self) -> Leaf | None:
        return signature.of_weights(parameters_of(self._models.values()))

    def _note_outputs(self, call: Call, tensor: Any, drawn: str) -> None:
        values: dict[str, Leaf] = {}
        for key, output in _by_sample(call, tensor):
            if key not in self._seen:
                if not self._seen:
                    first = signature.leaves("the first output", output, f"{KEYED}{call.drawn}")
                    self._write("output", {"fallback": first})
                self._seen.add(key)
                values |= signature.leaves(MODEL_OUTPUT, output, f"{KEYED}{key}{drawn}")
        self._tell(values)

    def _note_tokens(self, tensor: Any) -> None:
        self._position += 1
        if self._texts and self._tokens < MAX_TOKENS:
            newest = tensor[..., -1].reshape(-1)[: len(self._texts)].tolist()
            values = {
                f"{GENERATED_TOKEN} {self._position}{KEYED}{key}": {"text": str(token)}
                for key, token in zip(self._texts, newest, strict=False)
            }
            self._tokens += len(values)
            self._tell(values)

    def _tell(self, values: dict[str, Leaf]) -> None:
        self._write("output", {"values": values, "is_random": self._is_random})
        if name := first_not_finite(values):
            self._write("not finite", name)

    def _is_due(self, tensor: Any) -> bool:
        """For a look for NaN. That waits for a GPU, so there it is taken ever more seldom."""
        self._results += 1
        return bool(tensor.is_cpu) or self._results.bit_count() == 1

    def _check(self, name: str, tensor: Any) -> None:
        if not signature.is_finite(tensor):
            self._write("not finite", name)


def _by_sample(call: Call, tensor: Any) -> Iterator[tuple[str, Any]]:
    """Of a text, only the last token's output, which is all that a cache computes."""
    if not (call.masks and tensor.dim() and len(tensor) == call.shape[0]):
        is_text = call.role != VALUES and len(call.shape) == 1 and tensor.dim() == 2
        yield call.keys[-1], tensor[-1] if is_text else tensor
        return
    for key, mask, row in zip(call.keys, call.masks, tensor, strict=False):
        if call.role != VALUES and row.dim() == 2 and math.prod(row.shape):
            row = (row[mask] if mask is not None and len(row) == len(mask) else row)[-1]
        yield key, row
