"""What is timed. `prepare` is untimed, and puts everything back so that each `run` is the same."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, functional

from ...protocol.channel import Failed, Skipped
from ...protocol.harness import OPTIMIZERS, PASSES
from .. import compat
from .placed import Forward, PlacedWorkload
from .trees import tensors_in

_ALGORITHMS: dict[str, tuple[Any, dict[str, float]]] = {
    "sgd": (torch.optim.SGD, {"momentum": 0.9}),
    # The default epsilon is zero in fp16. Its value doesn't change the time.
    "adam": (torch.optim.Adam, {"eps": 1e-4}),
    "adamw": (torch.optim.AdamW, {"eps": 1e-4}),
}
_IMPLEMENTATIONS = {
    "loop": {"foreach": False},
    "foreach": {"foreach": True},
    "fused": {"fused": True},
}


class Pass:
    """The forward pass in training mode, recording the autograd graph."""

    training = True
    makes_gradients = False
    loads = False
    """Whether a run goes through the workload's loader, if it has one."""

    def __init__(self, placed: PlacedWorkload, forward: Forward) -> None:
        self.placed = placed
        self.forward = forward
        self.output: Any = None
        self.kept_weights: list[Tensor] = []
        """Those that each run starts from, if it changes them."""

    def prepare(self) -> None:
        self.output = None  # frees the last call's activations, off the clock
        self.restore_weights()

    def run(self) -> None:
        with self.placed.autocast():
            self.output = self.forward()

    def restore_weights(self) -> None:
        pass

    def drop_leftovers(self) -> None:
        """Free what the next run would begin by freeing."""

    def adjustments(self) -> float:
        """A number that changes whenever a run did other work than the next one will."""
        return 0

    def _differentiable_outputs(self) -> list[Tensor]:
        outputs = [tensor for tensor in tensors_in(self.output) if tensor.requires_grad]
        if not outputs:
            raise Skipped(
                "no tensor in the output has a gradient; for an output that is no tensor, tuple, "
                "list, mapping or dataclass, return its tensors"
            )
        return outputs

    def _zero_gradients(self) -> None:
        for leaf in self.placed.leaves:
            leaf.grad = None


class Inference(Pass):
    training = False

    def run(self) -> None:
        with torch.inference_mode():
            super().run()


class Backward(Pass):
    makes_gradients = True

    def prepare(self) -> None:
        super().prepare()
        self._zero_gradients()
        super().run()
        self._outputs = self._differentiable_outputs()
        self._gradients = self.placed.noise_like(self._outputs)

    def run(self) -> None:
        torch.autograd.backward(self._outputs, self._gradients)


class Loading(Pass):
    """The input pipeline alone, up to each batch's arrival on the device."""

    loads = True

    def __init__(self, placed: PlacedWorkload, forward: Forward) -> None:
        super().__init__(placed, forward)
        if placed.workload.loader is None:
            raise Skipped("this workload has no loader")

    def run(self) -> None:
        for _ in self.placed.batches():
            pass


class TrainStep(Pass):
    makes_gradients = loads = True

    def __init__(self, placed: PlacedWorkload, forward: Forward) -> None:
        super().__init__(placed, forward)
        if not placed.parameters:
            raise Skipped("this workload has no parameters to train")
        make = placed.workload.optimizer or _sgd
        make = partial(_optimizer_named, make) if isinstance(make, str) else make
        self._optimizer = make(placed.parameters)
        self.kept_weights = [parameter.detach().clone() for parameter in placed.parameters]
        scales = placed.precision.scales_loss
        self._scaler = compat.grad_scaler(placed.device.target.type) if scales else None

    def restore_weights(self) -> None:
        # Training on one batch ends in divergence or denormals, and both change the time.
        with torch.no_grad():
            for parameter, start in zip(self.placed.parameters, self.kept_weights, strict=True):
                parameter.copy_(start)

    def drop_leftovers(self) -> None:
        self._zero_gradients()

    def run(self) -> None:
        for _ in self.placed.batches():
            self._step()

    def _step(self) -> None:
        self._zero_gradients()
        with self.placed.autocast():
            self.output = self.forward()
            loss = self._loss()
        if self._scaler is None:
            loss.backward()
            self._optimizer.step()
        else:
            self._scaler.scale(loss).backward()
            self._scaler.step(self._optimizer)
            self._scaler.update()

    def adjustments(self) -> float:
        # A step whose gradients overflow lowers the scale and skips the optimizer.
        return 0 if self._scaler is None else float(self._scaler.get_scale())

    def _loss(self) -> Tensor:
        loss, target = self.placed.workload.loss, self.placed.target
        if loss is not None:
            return loss(self.output) if target is None else loss(self.output, target)
        outputs = self._differentiable_outputs()
        pairs = zip(outputs, self.placed.noise_like(outputs), strict=True)
        return torch.stack([functional.mse_loss(a.float(), b.float()) for a, b in pairs]).sum()


def _sgd(parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, lr=1e-3, momentum=0.9)


PASS_TABLE = dict(zip(PASSES, [Pass, Backward, Inference, TrainStep, Loading], strict=True))


def _optimizer_named(name: str, parameters: list[Parameter]) -> torch.optim.Optimizer:
    if name not in OPTIMIZERS:
        raise Failed(f"there is no optimizer {name!r}; choose from {', '.join(OPTIMIZERS)}")
    algorithm, how = name.split("-")
    if how == "fused" and (reason := compat.why_not_fused(algorithm, parameters[0].device.type)):
        raise Skipped(reason)
    make, options = _ALGORITHMS[algorithm]
    optimizer: torch.optim.Optimizer = make(parameters, lr=1e-3, **options, **_IMPLEMENTATIONS[how])
    return optimizer
