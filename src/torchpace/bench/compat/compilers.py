"""TorchScript, torch.compile and the exporters, in every release of torch."""

import importlib
import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ...protocol import env_vars
from ...protocol.channel import Skipped
from . import _C, VERSION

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
    return bool(re.search(rb"/aotinductor/.*\.so", Path("/proc/self/maps").read_bytes()))


def onnx_packages() -> list[str]:
    """Those of this release's default exporter."""
    return ["onnx", "onnxscript"] if VERSION >= (2, 9) else ["onnx"]


def export_onnx(
    module: torch.nn.Module, tensors: tuple[torch.Tensor, ...], path: str, names: list[str]
) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the result is checked against eager
        torch.onnx.export(module, tensors, path, input_names=names, verbose=False)
