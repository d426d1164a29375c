"""Puts the simulated GPU behind torch's interface, and its clock behind Python's.

Where torch isn't installed, as much of it is made up as a plain benchmark uses.
"""

import sys
import time
from contextlib import contextmanager
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace

from simulated_gpu import CYCLES_PER_SECOND, Gpu, contexts, uuid


def install():
    gpu = Gpu()
    time.perf_counter = gpu.clock
    if find_spec("torch"):
        import torch

        _tensors(gpu, torch)
        _profiler(gpu, torch)
        gpu.out_of_memory = torch.cuda.OutOfMemoryError
    else:
        torch = sys.modules["torch"] = ModuleType("torch")
        torch.cuda, torch.Tensor = ModuleType("torch.cuda"), type("Tensor", (), {})
    vars(torch.cuda).update(cuda_of(gpu))
    return gpu


def cuda_of(gpu):
    class Event:
        def __init__(self, enable_timing):
            self.synchronize = gpu.wait

        def record(self):
            self.stamp = gpu.enqueue(0)

        def elapsed_time(self, end):
            return (end.stamp - self.stamp) * 1000

    def properties(index=None):
        gpu.init()
        major, minor = gpu.machine.capability
        name = gpu.machine.cards[gpu.card]
        return SimpleNamespace(name=name, uuid=uuid(gpu.card), major=major, minor=minor)

    return {
        "is_available": gpu.is_available,
        "is_initialized": lambda: gpu.card is not None and not gpu.is_in_bad_fork(),
        "_is_in_bad_fork": gpu.is_in_bad_fork,
        "init": gpu.init,
        "device_count": lambda: len(gpu.visible()),
        "current_device": lambda: gpu.index,
        "set_device": lambda index: (setattr(gpu, "index", index), gpu.init()),
        "get_device_properties": properties,
        "synchronize": gpu.synchronize,
        "Event": Event,
        "_sleep": lambda cycles: gpu.enqueue(cycles / CYCLES_PER_SECOND),
        "memory_reserved": lambda index: 2**21 * (index == gpu.index),
        "memory_allocated": lambda index: gpu.allocated,
        "max_memory_allocated": lambda index: gpu.peak,
        "memory_stats": lambda index: {"num_alloc_retries": gpu.retries},
        "mem_get_info": lambda index=None: (
            gpu.machine.memory - sum(contexts(gpu.card).values()),
            gpu.machine.memory,
        ),
        "reset_peak_memory_stats": lambda index: setattr(gpu, "peak", gpu.allocated),
        "manual_seed_all": lambda seed: None,
    }


def _tensors(gpu, torch):
    """A tensor on the GPU is a copy on the CPU, which `gpu.holds`."""
    held, to = {}, torch.Tensor.to

    def move(tensor, *args, **options):
        if not (args and isinstance(args[0], torch.device) and args[0].type == "cuda"):
            return to(tensor, *args, **options)
        copy = to(tensor, "cpu", *args[1:], **options).clone()
        gpu.allocate(copy.nbytes)
        held[copy.data_ptr()] = copy
        return copy

    gpu.holds = lambda tensor: tensor.data_ptr() in held
    torch.Tensor.to = move
    torch.cuda.get_rng_state = lambda device=None: torch.zeros(1, dtype=torch.uint8)
    torch.backends.cuda.is_built = lambda: True
    torch.backends.cudnn.version = lambda: 91000
    cuda = cuda_of(gpu) | {"set_device_index": cuda_of(gpu)["set_device"]}
    shared = vars(torch.accelerator).keys() & cuda.keys()
    vars(torch.accelerator).update({name: cuda[name] for name in shared})
    torch.accelerator.current_accelerator = lambda **_: torch.device("cuda")


def _profiler(gpu, torch):
    """Reports launches, kernels and ranges as Kineto does. A range has a copy on the GPU.

    CUPTI's own events carry the correlation of the operator that they happen in.
    """
    types = torch._C._autograd.DeviceType

    class Profile:
        def __init__(self, use_device=None, **options):
            self.use_device, self.found = use_device, []
            self.kineto_results = SimpleNamespace(events=lambda: self.found)

        def __enter__(self):
            gpu.trace = self
            return self

        def __exit__(self, *error):
            gpu.trace = None
            gpu.wait()

        def kernel(self, name, called, returned, start, end):
            self.add(f"aten::{name}", called, returned, types.CPU)
            self.add(f"{name}_kernel", start, end, types.CUDA, launched_by=len(self.found))
            self.add("Activity Buffer Request", called + 1e-6, returned, types.CPU, same_as=2)

        def add(self, name, start, end, device, launched_by=0, annotation=False, same_as=0):
            answers = {
                **{"name": name, "start_ns": int(start * 1e9), "device_type": device},
                **{"duration_ns": int((end - start) * 1e9), "start_thread_id": 1},
                **{
                    "correlation_id": len(self.found) + 1 - same_as,
                    "linked_correlation_id": launched_by,
                },
                **{"sequence_nr": -1, "shapes": [], "dtypes": [], "is_user_annotation": annotation},
                "scope": 7 * (annotation and device == types.CPU),
            }
            if device == types.CPU or self.use_device == "cuda":
                methods = {key: lambda value=value: value for key, value in answers.items()}
                self.found.append(SimpleNamespace(**methods))

    @contextmanager
    def record_function(name):
        start, idle = gpu.clock(), gpu.idle_at
        yield
        if gpu.trace:
            gpu.trace.add(name, start, gpu.clock(), types.CPU, annotation=True)
            if gpu.idle_at > idle:
                gpu.trace.add(name, max(start, idle), gpu.idle_at, types.CUDA, annotation=True)

    torch.autograd.profiler.profile = Profile
    torch.autograd.profiler.record_function = record_function
