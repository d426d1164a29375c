"""All knowledge of torch's versions and private interfaces.

This module has devices, backends and ranks. `compilers` and `profiles` have the rest.
"""

import importlib
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.utils import _pytree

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


@cache
def own_backend_flags() -> tuple[bool, bool, bool]:
    """As the suite's imports have left them. Their defaults are the same in every release."""
    return torch.backends.cudnn.benchmark, torch.backends.cudnn.enabled, _C._get_mkldnn_enabled()


def set_backend_flags(*, tf32: bool, vendor_library: bool) -> None:
    """Pin every flag whose default has changed between releases."""
    autotunes, has_cudnn, has_onednn = own_backend_flags()
    if hasattr(torch.backends, "fp32_precision"):
        # Since 2.9. Switching the older flags off makes each operator inherit from these.
        for level in (torch.backends, torch.backends.cudnn, torch.backends.mkldnn):
            level.fp32_precision = "none"  # type: ignore[attr-defined, unused-ignore]
    torch.backends.cuda.matmul.allow_tf32 = tf32
    torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = autotunes
    torch.backends.cudnn.enabled = vendor_library and has_cudnn
    _C._set_mkldnn_enabled(vendor_library and has_onednn)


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
