"""How a model runs: eager, exported, in TorchScript or compiled. The table of all is at the end."""

import ctypes
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, compile, nn

from ...protocol import env_vars
from ...protocol.channel import Failed, Skipped
from .. import Case, compat
from ..compat import compilers, profiles
from .placed import Forward, PlacedWorkload
from .trees import tensors_in, with_tensors

_scripted_with: dict[type, tuple[str, str]] = {}


class Mode:
    """Eager, and the interface of the other modes. One object serves one case."""

    compiles = uses_cuda_graphs = False
    takes_new_shapes = True
    why_no_memory: str | None = None
    settling_calls = 1
    """Calls that may compile or optimize in ways which `compilations` can't see."""

    def why_not(self, case: Case) -> str | None:
        return None

    def apply(self, placed: PlacedWorkload) -> Forward:
        return placed.bind(placed.model)

    def compilations(self) -> int:
        return 0

    def confirm(self, case: Case, call: Callable[[], object]) -> list[str]:
        """Raise Failed unless the mode took effect; return what to note beside its numbers."""
        return []


class Flat(nn.Module):
    """The model as tracing and exporting need it: tensors in, a tuple of tensors out."""

    def __init__(self, placed: PlacedWorkload) -> None:
        super().__init__()
        self.model = placed.model
        self.train(placed.model.training)
        inputs, layouts = (placed.args, placed.kwargs), list[Any]()
        # In closures, as exporting takes a module's attributes for its state.
        self.tensors: Callable[[], tuple[Tensor, ...]] = lambda: tuple(tensors_in(inputs))
        self._inputs: Callable[[Any], Any] = lambda tensors: with_tensors(inputs, list(tensors))
        self._note: Callable[[Any], None] = lambda layout: layouts.append(layout)
        self._layout: Callable[[], Any] = lambda: layouts[0]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        args, kwargs = self._inputs(tensors)
        output = self.model(*args, **kwargs)
        found = tensors_in(output)
        self._note(with_tensors(output, [t.new_empty(0).detach() for t in found]))
        return tuple(found)

    def bind(self, module: Callable[..., Any]) -> Forward:
        """`module` was made from this one, in a first call."""
        layout, tensors = self._layout(), self.tensors()
        if isinstance(layout, Tensor):
            return lambda: module(*tensors)[0]
        return lambda: with_tensors(layout, list(module(*tensors)))


def why_no_cpp_compiler() -> str | None:
    compiler = os.environ.get("CXX", "g++")
    if shutil.which(compiler):
        return None
    return f"no C++ compiler: `{compiler}` was not found; install g++ or set CXX"


class Exported(Mode):
    """The graph of ATen operators, called one by one. No Python code of the model's runs."""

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
        return compilers.why_no_export()

    def _convert(self, flat: Flat) -> Callable[..., Any]:
        module: Callable[..., Any] = compilers.export(flat, flat.tensors()).module()
        return module


class AheadOfTime(Exported):
    def confirm(self, case: Case, call: Callable[[], object]) -> list[str]:
        if not compilers.maps_aot_library():
            raise Failed("aot-inductor: no compiled library is loaded")
        return super().confirm(case, call)

    def _why_not(self, case: Case) -> str | None:
        return compilers.why_no_aot_inductor() or why_no_cpp_compiler()

    def _convert(self, flat: Flat) -> Callable[..., Any]:
        program = compilers.export(flat, flat.tensors())
        # Inductor keeps no package, and each process would compile it again.
        folder = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or tempfile.gettempdir())
        package = folder / f"torchpace-{_digest(program)}.pt2"
        if not package.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as own:
                compilers.aot_compile(program, f"{own}/model.pt2")
                Path(own, "model.pt2").replace(package)
        return compilers.aot_load(str(package))


class OnnxRuntime(Exported):
    why_no_memory = "ONNX Runtime has an allocator of its own, which torch can't count"

    def confirm(self, case: Case, call: Callable[[], object]) -> list[str]:
        if operators := profiles.count_operators(call, but=_CONVERSIONS):
            raise Failed(f"onnxruntime: {operators} of torch's own operators ran")
        return super().confirm(case, call)

    def _why_not(self, case: Case) -> str | None:
        if case.device != "cpu":
            return "onnxruntime is measured on CPUs only"
        if case.precision == "bf16":
            return "ONNX Runtime takes no inputs in bf16"
        needed = ["onnxruntime", *compilers.onnx_packages()]
        missing = [name for name in needed if not find_spec(name)]
        return f"not installed: {', '.join(missing)}" if missing else None

    def _convert(self, flat: Flat) -> Callable[..., Any]:
        runtime, names = import_module("onnxruntime"), [f"x{n}" for n in range(len(flat.tensors()))]
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        with tempfile.TemporaryDirectory() as folder:
            compilers.export_onnx(flat, flat.tensors(), f"{folder}/model.onnx", names)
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


class TorchScript(Mode):
    compiles = True

    def __init__(self, executor: str, fuser: str) -> None:
        self.executor = executor
        self.fuser = fuser
        self._setting = executor, fuser
        # The profiling executor watches one call and optimizes in the next. It does that for the
        # model, for the differentiable graphs that come of it, and for their backward graphs.
        self.settling_calls = 6 if executor == "profiling" else 2

    def why_not(self, case: Case) -> str | None:
        if self.fuser == "old" and case.device == "cpu" and (reason := why_no_cpp_compiler()):
            return reason
        return compilers.why_no_torchscript()

    def apply(self, placed: PlacedWorkload) -> Forward:
        traced = not placed.workload.script
        compilers.set_jit_switches(
            executor=self.executor, fuser=self.fuser, onednn=False, traced=traced
        )
        if traced:
            return _traced(placed, lambda module: module)
        if _scripted_with.setdefault(type(placed.model), self._setting) != self._setting:
            raise Skipped("a scripted class keeps its first executor: run one such mode a process")
        return placed.bind(compilers.jit("script", placed.model))

    def compilations(self) -> int:
        return compilers.legacy_kernels_compiled()

    def confirm(self, case: Case, call: Callable[[], object]) -> list[str]:
        notes = self._fusion_notes(case, call)
        if compilers.torchscript_is_private():
            notes.append("TorchScript reached through private modules: torch.jit has dropped it")
        return notes

    def _fusion_notes(self, case: Case, call: Callable[[], object]) -> list[str]:
        if self.fuser == "te" and case.device == "cpu" and not compilers.has_llvm():
            return ["unfused: this build has no LLVM, which NNC needs on a CPU"]
        if self.fuser != "none" and profiles.count_fused_kernels(call) == 0:
            return ["unfused: the fuser was on, but no fused kernel ran"]
        return []


class Frozen(TorchScript):
    def __init__(self, *, onednn: bool) -> None:
        super().__init__("profiling", "none")
        self.onednn = onednn
        self.settling_calls = 3

    def why_not(self, case: Case) -> str | None:
        if case.pass_name != "inference":
            return "a frozen model runs inference only"
        if self.onednn and case.device != "cpu":
            return "oneDNN Graph fuses on CPUs only"
        return super().why_not(case)

    def apply(self, placed: PlacedWorkload) -> Forward:
        compilers.set_jit_switches(
            executor=self.executor, fuser=self.fuser, onednn=self.onednn, traced=True
        )
        return _traced(placed, lambda module: compilers.jit("freeze", module))

    def _fusion_notes(self, case: Case, call: Callable[[], object]) -> list[str]:
        if self.onednn and profiles.count_fused_kernels(call) == 0:
            return ["unfused: oneDNN Graph was on, but no fused kernel ran"]
        return []


class Compiled(Mode):
    compiles = True

    def __init__(self, option: str) -> None:
        self.option = option

    def why_not(self, case: Case) -> str | None:
        if self.option == "reduce-overhead" and not case.device.startswith("cuda"):
            return "reduce-overhead only adds CUDA graphs, so here it is `compile`"
        return compilers.why_no_compile() or why_no_cpp_compiler()

    def apply(self, placed: PlacedWorkload) -> Forward:
        self.watch = compilers.CompileWatch()
        device = placed.device.target.type
        self.uses_cuda_graphs = self.option != "default" and device == "cuda"
        if device != "cpu":
            compilers.tune_afresh(matmuls=self.option == "max-autotune")
        forward = placed.bind(compile(placed.model, mode=self.option))
        if not self.uses_cuda_graphs:
            return forward
        self.settling_calls = 3  # compile and warm, record, replay

        def step() -> Any:
            compilers.begin_cuda_graph_step()  # a pass over a loader is many steps
            return forward()

        return step

    def compilations(self) -> int:
        if self.watch.hit_recompile_limit:
            raise Failed(
                "torch.compile hit its recompile limit and fell back to eager; "
                "TORCH_LOGS=recompiles shows what keeps changing"
            )
        return self.watch.frames

    def confirm(self, case: Case, call: Callable[[], object]) -> list[str]:
        if self.watch.graphs == 0 and env_vars.TRACED not in os.environ:  # a trace is eager
            raise Failed(
                "torch.compile captured no graph and fell back to eager; "
                "TORCH_LOGS=graph_breaks shows why"
            )
        notes = []
        if self.watch.graph_breaks:
            notes.append(f"partly eager: {self.watch.graph_breaks} graph break(s)")
        if self.uses_cuda_graphs and self.watch.skipped_cuda_graphs:
            notes.append("Inductor skipped CUDA graphs for part of the model")
        return notes


def _traced(placed: PlacedWorkload, finish: Callable[[Any], Any]) -> Forward:
    flat = Flat(placed)
    with placed.autocast():
        module = finish(compilers.jit("trace", flat, flat.tensors(), check_trace=False))
    return flat.bind(module)


MODE_TABLE: dict[str, Callable[[], Mode]] = {
    "eager": Mode,
    "legacy-old": lambda: TorchScript("legacy", "old"),
    "legacy-none": lambda: TorchScript("legacy", "none"),
    "simple-none": lambda: TorchScript("simple", "none"),
    "profiling-none": lambda: TorchScript("profiling", "none"),
    "profiling-te": lambda: TorchScript("profiling", "te"),
    "freeze": lambda: Frozen(onednn=False),
    "freeze-onednn": lambda: Frozen(onednn=True),
    "compile": lambda: Compiled("default"),
    "compile-reduce-overhead": lambda: Compiled("reduce-overhead"),
    "compile-max-autotune": lambda: Compiled("max-autotune"),
    "export": Exported,
    "aot-inductor": AheadOfTime,
    "onnxruntime": OnnxRuntime,
}
MODES = list(MODE_TABLE)
