"""The modes of TorchScript and torch.compile, and the table of all modes."""

from collections.abc import Callable
from typing import Any

from torch import compile

from ...protocol.channel import Failed, Skipped
from .. import compat
from ..case import Case
from . import trace
from .exported import AheadOfTime, Exported, OnnxRuntime
from .mode import Flat, Mode, why_no_cpp_compiler
from .placed import Forward, PlacedWorkload

_scripted_with: dict[type, tuple[str, str]] = {}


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
        return compat.why_no_torchscript()

    def apply(self, placed: PlacedWorkload) -> Forward:
        traced = not placed.workload.script
        compat.set_jit_switches(
            executor=self.executor, fuser=self.fuser, onednn=False, traced=traced
        )
        if traced:
            return _traced(placed, lambda module: module)
        if _scripted_with.setdefault(type(placed.model), self._setting) != self._setting:
            raise Skipped("a scripted class keeps its first executor: run one such mode a process")
        return placed.bind(compat.jit("script", placed.model))

    def compilations(self) -> int:
        return compat.legacy_kernels_compiled()

    def confirm(self, case: Case, call: Callable[[], object]) -> list[str]:
        notes = self._fusion_notes(case, call)
        if compat.torchscript_is_private():
            notes.append("TorchScript reached through private modules: torch.jit has dropped it")
        return notes

    def _fusion_notes(self, case: Case, call: Callable[[], object]) -> list[str]:
        if self.fuser == "te" and case.device == "cpu" and not compat.has_llvm():
            return ["unfused: this build has no LLVM, which NNC needs on a CPU"]
        if self.fuser != "none" and trace.count_fused_kernels(call) == 0:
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
        compat.set_jit_switches(
            executor=self.executor, fuser=self.fuser, onednn=self.onednn, traced=True
        )
        return _traced(placed, lambda module: compat.jit("freeze", module))

    def _fusion_notes(self, case: Case, call: Callable[[], object]) -> list[str]:
        if self.onednn and trace.count_fused_kernels(call) == 0:
            return ["unfused: oneDNN Graph was on, but no fused kernel ran"]
        return []


class Compiled(Mode):
    compiles = True

    def __init__(self, option: str) -> None:
        self.option = option

    def why_not(self, case: Case) -> str | None:
        if self.option == "reduce-overhead" and not case.device.startswith("cuda"):
            return "reduce-overhead only adds CUDA graphs, so here it is `compile`"
        return compat.why_no_compile() or why_no_cpp_compiler()

    def apply(self, placed: PlacedWorkload) -> Forward:
        self.watch = compat.CompileWatch()
        device = placed.device.target.type
        self.uses_cuda_graphs = self.option != "default" and device == "cuda"
        if device != "cpu":
            compat.tune_afresh(matmuls=self.option == "max-autotune")
        forward = placed.bind(compile(placed.model, mode=self.option))
        if not self.uses_cuda_graphs:
            return forward
        self.settling_calls = 3  # compile and warm, record, replay

        def step() -> Any:
            compat.begin_cuda_graph_step()  # a pass over a loader is many steps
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
        if self.watch.graphs == 0:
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
        module = finish(compat.jit("trace", flat, flat.tensors(), check_trace=False))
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
