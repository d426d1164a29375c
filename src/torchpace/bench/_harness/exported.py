"""The modes that ship a model without its Python code: torch.export, AOTInductor and ONNX."""

import ctypes
import hashlib
import os
import tempfile
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...protocol.channel import Failed
from .. import compat
from ..case import Case
from . import trace
from .mode import Flat, Mode, why_no_cpp_compiler
from .placed import Forward, PlacedWorkload


class Exported(Mode):
    """The graph of ATen operators, called one by one."""

    compiles, takes_new_shapes = True, False

    def why_not(self, case: Case) -> str | None:
        if case.pass_name != "inference":
            return "an exported model runs inference only"
        if case.precision.startswith("amp"):
            return "an exported graph has no autocast; take bf16 or fp16"
        return self._why_not(case)

    def apply(self, placed: PlacedWorkload) -> Forward:
        self._model, flat = placed.model, Flat(placed)
        with torch.no_grad():
            return flat.bind(self._convert(flat))

    def confirm(self, case: Case, call: Callable[[], object]) -> list[str]:
        ran = []
        with self._model.register_forward_hook(lambda *_: ran.append(True)):
            call()
        if ran:
            raise Failed(f"{case.mode}: the model's own Python code ran")
        return []

    def _why_not(self, case: Case) -> str | None:
        return compat.why_no_export()

    def _convert(self, flat: Flat) -> Callable[..., Any]:
        module: Callable[..., Any] = compat.export(flat, flat.tensors()).module()
        return module


class AheadOfTime(Exported):
    def confirm(self, case: Case, call: Callable[[], object]) -> list[str]:
        if not compat.maps_aot_library():
            raise Failed("aot-inductor: no compiled library is loaded")
        return super().confirm(case, call)

    def _why_not(self, case: Case) -> str | None:
        return compat.why_no_aot_inductor() or why_no_cpp_compiler()

    def _convert(self, flat: Flat) -> Callable[..., Any]:
        program = compat.export(flat, flat.tensors())
        # Inductor keeps no package, and each process would compile it again.
        folder = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or tempfile.gettempdir())
        package = folder / f"torchpace-{_digest(program)}.pt2"
        if not package.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as own:
                compat.aot_compile(program, f"{own}/model.pt2")
                Path(own, "model.pt2").replace(package)
        return compat.aot_load(str(package))


class OnnxRuntime(Exported):
    why_no_memory = "ONNX Runtime has an allocator of its own, which torch can't count"

    def confirm(self, case: Case, call: Callable[[], object]) -> list[str]:
        if operators := trace.count_operators(call, but=_CONVERSIONS):
            raise Failed(f"onnxruntime: {operators} of torch's own operators ran")
        return super().confirm(case, call)

    def _why_not(self, case: Case) -> str | None:
        if case.device != "cpu":
            return "onnxruntime is measured on CPUs only"
        if case.precision == "bf16":
            return "ONNX Runtime takes no inputs in bf16"
        needed = ["onnxruntime", *compat.onnx_packages()]
        missing = [name for name in needed if not find_spec(name)]
        return f"not installed: {', '.join(missing)}" if missing else None

    def _convert(self, flat: Flat) -> Callable[..., Any]:
        runtime, names = import_module("onnxruntime"), [f"x{n}" for n in range(len(flat.tensors()))]
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        with tempfile.TemporaryDirectory() as folder:
            compat.export_onnx(flat, flat.tensors(), f"{folder}/model.onnx", names)
            session = runtime.InferenceSession(
                f"{folder}/model.onnx", options, ["CPUExecutionProvider"]
            )
        used = {given.name for given in session.get_inputs()}
        # The arrays share the tensors' memory.
        named = zip(names, flat.tensors(), strict=True)
        arrays = {name: tensor.detach().numpy() for name, tensor in named if name in used}
        return lambda *_: list(map(torch.from_numpy, session.run(None, arrays)))


_CONVERSIONS = ("aten::lift_fresh",)
"""What `from_numpy` calls."""


def _digest(program: Any) -> str:
    """Of all that the compiled package depends on."""
    examples = [node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"]
    layouts = [(t.shape, t.stride(), t.dtype, t.device) for t in examples if isinstance(t, Tensor)]
    facts = torch.__file__, torch.__version__, torch.get_num_threads(), compat.backend_flags()
    digest = hashlib.sha256(repr((facts, layouts, str(program))).encode())
    for value in (*program.state_dict.values(), *program.constants.values()):
        if isinstance(value, Tensor):
            data = value.detach().to_dense().cpu().contiguous()
            digest.update(ctypes.string_at(data.data_ptr(), data.numel() * data.element_size()))
    return digest.hexdigest()[:32]
