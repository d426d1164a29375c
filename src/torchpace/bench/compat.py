"""All knowledge of torch's versions and private interfaces."""

import importlib
import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from ..protocol import env_vars
from ..protocol.channel import Skipped
from ..protocol.harness import BACKENDS

_C: Any = torch._C
VERSION = tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2])

tree_flatten: Callable[[Any], tuple[list[Any], Any]] = _pytree.tree_flatten
tree_unflatten: Callable[[list[Any], Any], Any] = _pytree.tree_unflatten


# Devices


def is_built_for(kind: str) -> bool:
    if kind == "xpu":
        return hasattr(torch, "xpu") and bool(torch.xpu._is_compiled())
    return hasattr(torch, kind) and bool(getattr(torch.backends, kind).is_built())


def device_function(kind: str, name: str) -> Callable[..., Any]:
    """That of `torch.accelerator` where this release has it, or else of the device's own module."""
    generic: Any = getattr(torch, "accelerator", None)
    if hasattr(generic, name) and getattr(generic.current_accelerator(), "type", None) == kind:
        function: Callable[..., Any] = getattr(generic, name)
    else:
        function = getattr(getattr(torch, kind), name.removesuffix("_index"))
    return function


def has_tf32(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    properties = torch.cuda.get_device_properties(device)
    if getattr(torch.version, "hip", None):  # AMD's numbers are of another scale
        return str(properties.gcnArchName).startswith(("gfx942", "gfx950"))
    return bool(properties.major >= 8)


def has_bf16(device: torch.device) -> bool:
    nvidia = device.type == "cuda" and not getattr(torch.version, "hip", None)
    return has_tf32(device) or not nvidia


def wrong_architecture(error: BaseException) -> bool:
    return bool(re.search("no kernel image|invalid device function", str(error)))


# Backends


def set_backend_flags(*, tf32: bool, vendor_library: bool) -> None:
    """Pin every flag whose default has changed between releases."""
    if hasattr(torch.backends, "fp32_precision"):
        # Since 2.9. Switching the older flags off makes each operator inherit from these.
        for level in (torch.backends, torch.backends.cudnn, torch.backends.mkldnn):
            level.fp32_precision = "none"  # type: ignore[attr-defined, unused-ignore]
    torch.backends.cuda.matmul.allow_tf32 = tf32
    torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = False  # autotuning picks other kernels from run to run
    torch.backends.cudnn.enabled = vendor_library
    _C._set_mkldnn_enabled(vendor_library)


def _allows_tf32(older: Any, newer: Any) -> bool:
    """Reading the older flag raises once the two disagree."""
    if hasattr(torch.backends, "fp32_precision"):
        return bool(newer.fp32_precision == "tf32")
    return bool(older.allow_tf32)


def backend_flags() -> dict[str, bool]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    return {
        "matmul.allow_tf32": _allows_tf32(matmul, matmul),
        "cudnn.allow_tf32": _allows_tf32(cudnn, getattr(cudnn, "conv", None)),
        "cudnn.benchmark": torch.backends.cudnn.benchmark,
        "cudnn.enabled": torch.backends.cudnn.enabled,
        "mkldnn.enabled": _C._get_mkldnn_enabled(),
    }


def build_facts() -> dict[str, str | None]:
    text = torch.__config__.show()

    def find(pattern: str) -> str | None:
        match = re.search(pattern, text)
        return match[1] if match else None

    try:
        cudnn = torch.backends.cudnn.version()
    except RuntimeError:  # the library that was found isn't the one torch was built with
        cudnn = None
    return {
        "torch": str(torch.__version__),
        "torch_commit": torch.version.git_version,
        "cuda": torch.version.cuda,
        "cudnn": str(cudnn) if cudnn else None,
        "mkl": find(r"Math Kernel Library Version ([\d.]+)"),
        "onednn": find(r"MKL-DNN v([\d.]+)"),
        "cpu_capability": find(r"CPU capability usage: (.+)"),
    }


def build_flags() -> dict[str, str]:
    settings = torch.__config__.show().partition("Build settings: ")[2]
    flags = dict(re.findall(r"([A-Z][A-Z_0-9]+)=(.*?),(?: |$)", settings))
    return {name: value for name, value in flags.items() if not re.search("VERSION|SHA", name)}


def missing_kernel(error: BaseException) -> str | None:
    """The line of `error` that says this build has no kernel for a 16-bit type, if there is one."""
    match = re.search(
        r"\"?[\w ]+\"? not implemented for '(Half|BFloat16)'"
        r"|could not create a primitive descriptor for (an|the) LSTM[\w ]*"
        r"|DNNL does not support bf16/f16 backward[\w ]*",
        str(error),
    )
    return match[0].strip() if match else None


def why_no_fp16_autocast_on_cpu() -> str | None:
    return None if VERSION >= (2, 3) else "fp16 autocast with loss scaling on a CPU needs torch 2.3"


def grad_scaler(device_type: str) -> Any:
    # A scale that grows overflows sooner or later, and that step skips the optimizer.
    never = 2**30
    if VERSION >= (2, 3):
        amp: Any = torch.amp
        return amp.GradScaler(device_type, growth_interval=never)
    return torch.cuda.amp.GradScaler(growth_interval=never)


def why_not_fused(algorithm: str, device_type: str) -> str | None:
    needed = (2, 4) if device_type == "cpu" else (2, 3) if algorithm == "sgd" else (2, 0)
    text = "fused {} on {} needs torch {}.{}".format(algorithm, device_type, *needed)
    return None if needed <= VERSION else text


# Data parallel


def import_for_ranks() -> None:
    """Before the forks. Every optimizer imports Dynamo, which would take each rank seconds."""
    if torch.distributed.is_available():
        importlib.import_module("torch._dynamo")
        importlib.import_module("torch.distributed.launcher.api")


def why_no_fsdp(device_type: str) -> str | None:
    if VERSION < (2, 4):
        return "FSDP's `fully_shard` needs torch 2.4"
    if device_type == "cpu" and not hasattr(torch.cpu.Stream, "record_event"):
        return "in this torch, FSDP's `fully_shard` needs a GPU's streams"
    return None


def shard(modules: Sequence[torch.nn.Module], device_type: str, ranks: int) -> None:
    """Make each module a unit of FSDP, in place. A module must come after those inside it."""
    home = "torch.distributed.fsdp" if VERSION >= (2, 6) else "torch.distributed._composable.fsdp"
    meshes = importlib.import_module("torch.distributed.device_mesh")
    mesh = meshes.init_device_mesh(device_type, (ranks,))
    for module in modules:
        importlib.import_module(home).fully_shard(module, mesh=mesh)


def own_part(tensor: torch.Tensor) -> torch.Tensor:
    """Of a tensor that is spread over ranks, this rank's part."""
    part: torch.Tensor = getattr(tensor, "_local_tensor", tensor)
    return part


# TorchScript


def _jit_function(name: str) -> Callable[..., Any] | None:
    function: Callable[..., Any] | None = getattr(torch.jit, name, None)
    if function is None:  # since 2.16 only the private modules have them
        try:
            function = getattr(importlib.import_module(f"torch.jit._{name}"), name, None)
        except ImportError:
            return None
    return function


def why_no_torchscript() -> str | None:
    gone = [name for name in ("script", "trace", "freeze") if _jit_function(name) is None]
    return f"torch {torch.__version__} has no torch.jit.{gone[0]}" if gone else None


def torchscript_is_private() -> bool:
    return not hasattr(torch.jit, "script")


def jit(name: str, *args: Any, **kwargs: Any) -> Any:
    """Call torch.jit's `script`, `trace` or `freeze`, wherever this release keeps it."""
    function = _jit_function(name)
    if function is None:
        raise Skipped(why_no_torchscript())
    with warnings.catch_warnings():
        # Deprecation, and shapes fixed by tracing; the result is checked against eager anyway.
        warnings.simplefilter("ignore")
        return function(*args, **kwargs)


def has_llvm() -> bool:
    return bool(_C._llvm_enabled())


def set_jit_switches(*, executor: str, fuser: str, onednn: bool, traced: bool) -> None:
    """These are global, and a graph that has run keeps the executor it first ran with."""
    _C._jit_set_profiling_executor(executor != "legacy")
    _C._jit_set_profiling_mode(executor == "profiling")
    # Without LLVM, NNC on a CPU either raises or interprets, a thousand times slower.
    _C._jit_override_can_fuse_on_cpu(fuser == "old" or (fuser == "te" and has_llvm()))
    _C._jit_override_can_fuse_on_cpu_legacy(fuser == "old")
    _C._jit_override_can_fuse_on_gpu(fuser != "none")
    _C._jit_set_texpr_fuser_enabled(fuser == "te")
    _C._jit_set_llga_enabled(onednn)
    _C._jit_set_autocast_mode(not traced)  # a trace has autocast's casts recorded in it
    if VERSION < (2, 2):
        _C._jit_set_nvfuser_enabled(False)  # the default on CUDA, and it would pre-empt `te`


def legacy_kernels_compiled() -> int:
    return int(_C._jit_debug_fuser_num_cached_kernel_specs())


def count_fused_kernels(names: list[str]) -> int:
    """Count the fused kernels that ran, from a profile's event names."""
    launched = sum(name.startswith(("FusionGroup", "fused_", "LlgaPartition")) for name in names)
    # A legacy group that could not be compiled runs its operators one by one, under this name.
    return launched - names.count("<fused code>")


# torch.compile


def why_no_compile() -> str | None:
    python = sys.version_info[:2]
    needed = {(3, 11): (2, 1), (3, 12): (2, 4), (3, 13): (2, 6), (3, 14): (2, 10)}.get(python)
    if needed and needed > VERSION:
        return "torch.compile on Python {}.{} needs torch {}.{}".format(*python, *needed)
    return None


class CompileWatch(logging.Handler):
    """Sets Dynamo up afresh, then tells what it did. It reports some fallbacks only in its log."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        dynamo: Any = importlib.import_module("torch._dynamo")
        inductor: Any = importlib.import_module("torch._inductor.config")
        dynamo.reset()
        dynamo.config.suppress_errors = False
        inductor.compile_threads = 1  # a pool of compilers would outlive a case that is killed
        self._counters = dynamo.utils.counters
        self._counters.clear()
        self.hit_recompile_limit = False
        logging.getLogger("torch._dynamo").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if re.search(r"hit config\.\w*(cache_size|recompile)_limit", record.getMessage()):
            self.hit_recompile_limit = True

    @property
    def frames(self) -> int:
        return int(self._counters["frames"]["total"])

    @property
    def graphs(self) -> int:
        return int(self._counters["stats"]["unique_graphs"])

    @property
    def graph_breaks(self) -> int:
        # Dynamo's own counter counts a break once for each function that it is nested in.
        return max(1, self.graphs - 1) if self._counters["graph_break"] else 0

    @property
    def skipped_cuda_graphs(self) -> bool:
        return bool(self._counters["inductor"]["cudagraph_skips"])


def dynamo_has_compiled() -> bool:
    dynamo: Any = sys.modules.get("torch._dynamo")
    return bool(dynamo and dynamo.utils.counters["frames"]["total"])


def tune_afresh(matmuls: bool) -> None:
    """Have this process choose its own kernels, not those that won a noisy race in another."""
    inductor: Any = importlib.import_module("torch._inductor.config")
    if hasattr(inductor, "autotune_local_cache"):
        inductor.autotune_local_cache = False
    if matmuls:  # their winners are part of the cached graph. Triton's compiled kernels stay.
        shared = os.environ.get("TORCHINDUCTOR_CACHE_DIR", tempfile.gettempdir())
        os.environ.setdefault("TRITON_CACHE_DIR", f"{shared}/triton")
        own = tempfile.mkdtemp(prefix="inductor-", dir=os.environ.get(env_vars.SCRATCH))
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = own


def begin_cuda_graph_step() -> None:
    if VERSION >= (2, 2):
        torch.compiler.cudagraph_mark_step_begin()


# Exporting


def why_no_export() -> str | None:
    return why_no_compile() if VERSION >= (2, 3) else "this mode needs torch.export of torch 2.3"


def export(module: torch.nn.Module, tensors: tuple[torch.Tensor, ...]) -> Any:
    """Not strict, as is the default since 2.8."""
    return importlib.import_module("torch.export").export(module, tensors, strict=False)


def why_no_aot_inductor() -> str | None:
    return why_no_compile() if VERSION >= (2, 6) else "AOTInductor's packages need torch 2.6"


def aot_compile(program: Any, path: str) -> None:
    inductor: Any = importlib.import_module("torch._inductor")
    inductor.aoti_compile_and_package(
        program, package_path=path, inductor_configs={"compile_threads": 1}
    )


def aot_load(path: str) -> Callable[..., Any]:
    importlib.import_module("torch._inductor.codecache")  # which the loader takes for granted
    loaded: Callable[..., Any] = importlib.import_module("torch._inductor").aoti_load_package(path)
    return loaded


def maps_aot_library() -> bool:
    """True where that can't be seen."""
    maps = Path("/proc/self/maps")
    return not maps.exists() or bool(re.search(rb"/aotinductor/.*\.so", maps.read_bytes()))


def onnx_packages() -> list[str]:
    """Those of this release's default exporter."""
    return ["onnx", *["onnxscript"] * (VERSION >= (2, 9))]


def export_onnx(
    module: torch.nn.Module, tensors: tuple[torch.Tensor, ...], path: str, names: list[str]
) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the result is checked against eager
        torch.onnx.export(module, tensors, path, input_names=names, verbose=False)


# Profiler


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
        annotation=marked and not re.search("Compiled", raw.name()),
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
