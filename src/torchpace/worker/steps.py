"""Recording the steps of an unmodified program, through torch's global hooks.

An event is a line of JSON: the process, the time by `time.monotonic`, a word, and its details.
"""

import atexit
import functools
import inspect
import json
import mmap
import os
import re
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ..protocol import commands, env_vars
from ..protocol.commands import HOLD_FORMAT, OPTIMIZER, TOKEN, VALUES, Role
from . import memory, scheduler
from .gpu_steps import GpuSteps
from .model_inputs import Decoding, first_tensor, takes_a_cache
from .program import AfterImport, changed_variables, is_main

if TYPE_CHECKING:
    from .step_outputs import Call, StepOutputs

COMPILER = "torch._dynamo"
LOOK_SECONDS = 0.05
"""Reading the memory takes up to a millisecond, so not every step does."""
REPLAYS = "a CUDA graph"
WRAPPED = 0.9
"""A module with this share of its parent's weights counts too: evaluation often calls it."""
ENVIRONMENTS = {"gym", "gymnasium", "dm_env", "envpool", "pettingzoo", "torchrl"}
"""Of reinforcement learning."""


def record(torch: Any) -> None:
    folder = os.environ.get(commands.RUN_FOLDER)
    optimizers: Any = sys.modules.get("torch.optim.optimizer")
    if folder is None or not hasattr(optimizers, "register_optimizer_step_pre_hook"):  # since 2.0
        return
    Recorder.current = recorder = Recorder(torch)
    os.register_at_fork(after_in_child=recorder.counts.clear)
    eager, is_compiling = recorder.eager, recorder.is_compiling
    optimizers.register_optimizer_step_pre_hook(eager(recorder.before_step))
    optimizers.register_optimizer_step_post_hook(eager(recorder.after_step))
    torch.nn.modules.module.register_module_forward_pre_hook(eager(recorder.before_call))
    warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global")
    _watch_compiled_functions(torch, eager(recorder.before_compiled), eager(recorder.after_call))
    sys.meta_path.insert(0, AfterImport("transformers.generation.utils", _watch_generate))
    if graph := getattr(getattr(torch, "cuda", None), "CUDAGraph", None):
        _watch_graphs(graph, recorder)
    loading = torch.utils.data.dataloader
    for owner, name in (
        (loading.DataLoader, "__iter__"),
        (loading._BaseDataLoaderIter, "__next__"),
    ):
        setattr(owner, name, _timed(getattr(owner, name), recorder, is_compiling))
    atexit.register(recorder.at_exit)
    if folder:
        recorder.open(Path(folder))


def compiler_variables() -> int:
    """A checksum of those that the script has set, and that importing it may read."""
    own = [one for one in changed_variables() if re.match("TORCH(?!PACE)|TRITON", one[0])]
    return commands.number_of(str(own))


def _watch_compiled_functions(
    torch: Any, before: Callable[..., None], after: Callable[..., None]
) -> None:
    """No hook runs in them. A compiled module needs none of this, as its wrapper has hooks."""
    usual, is_traced = torch.compile, env_vars.TRACED in os.environ

    @functools.wraps(usual)
    def compile(model: Any = None, *args: Any, **options: Any) -> Any:
        compiled = usual(model, *args, **options)
        Recorder.current.write("compile")
        # A traced run compiles nothing, and still has to count its steps.
        is_as_it_was = compiled is model and not (is_traced and inspect.isfunction(model))
        if model is None or isinstance(compiled, torch.nn.Module | type) or is_as_it_was:
            return compiled

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            before(model, args, kwargs)
            after(model, args, result := compiled(*args, **kwargs))
            return result

        return call

    torch.compile = compile


def _watch_generate(module: Any) -> None:
    """A prompt begins here, before any encoder, and may be a single token."""
    usual, before = module.GenerationMixin.generate, Recorder.current.before_generate

    @functools.wraps(usual)
    def generate(*args: Any, **kwargs: Any) -> Any:
        before()
        return usual(*args, **kwargs)

    module.GenerationMixin.generate = generate


def _watch_outputs(torch: Any, recorder: "Recorder") -> None:
    usual, before = torch.autograd.backward, recorder.eager(recorder.before_backward)

    @functools.wraps(usual)
    def backward(tensors: Any, *args: Any, **options: Any) -> Any:
        before(tensors)
        return usual(tensors, *args, **options)

    torch.autograd.backward = backward
    torch.nn.modules.module.register_module_forward_hook(recorder.eager(recorder.after_call))


def _watch_graphs(graph: Any, recorder: "Recorder") -> None:
    """A replay runs no Python, and makes the steps that were captured."""
    begin, end, replay = graph.capture_begin, graph.capture_end, graph.replay

    def capture_begin(self: Any, *args: Any, **options: Any) -> Any:
        self._torchpace_steps = recorder.captured = []
        return begin(self, *args, **options)

    def capture_end(self: Any, *args: Any, **options: Any) -> Any:
        recorder.captured = None
        return end(self, *args, **options)

    def replay_steps(self: Any, *args: Any, **options: Any) -> Any:
        recorder.before_replay(getattr(self, "_torchpace_steps", []))
        return replay(self, *args, **options)

    graph.capture_begin, graph.capture_end, graph.replay = capture_begin, capture_end, replay_steps


def _timed(
    usual: Callable[[Any], Any], recorder: "Recorder", is_compiling: Callable[[], bool]
) -> Callable[[Any], Any]:
    @functools.wraps(usual)
    def load(self: Any) -> Any:
        if is_compiling() or not recorder.is_main_thread():
            return usual(self)
        if recorder.outputs:
            recorder.outputs.note_loader(self)
        start = time.monotonic()
        try:
            return usual(self)
        finally:
            recorder.write("data", start)

    return load


class Recorder:
    current: ClassVar["Recorder"]

    def __init__(self, torch: Any) -> None:
        """It records nothing until it is opened."""
        self.torch = torch
        is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None)
        self.is_compiling = is_compiling or getattr(torch._utils, "is_compiling", bool)
        self.outputs: StepOutputs | None = None
        """Only in a run that isn't timed."""
        self._calls: dict[int, Call | None] = {}
        """Those whose outputs are awaited, by the id of their model."""
        self._decodings: dict[str, Decoding] = {}
        self._is_generating = False
        self._inputs: dict[str, tuple[tuple[int, ...], Role]] = {}
        """By kind, what its last call was given."""
        self.counts: Counter[str] = Counter()
        """Of each kind of step."""
        self.captured: list[tuple[str, bool]] | None = None
        """While a CUDA graph is captured, its steps. Nothing may wait for the GPU then."""
        self._events: int | None = None
        self._hold: bytes | mmap.mmap = HOLD_FORMAT.pack(commands.NEVER, 0, commands.RUN, -1)
        self._kinds: dict[int, str | None] = {}
        """By the id of a module. None for one within another."""
        self._sizes: dict[str, int] = {}
        self._stepped: dict[int, set[int | None]] = {}
        """By the id of an optimizer, the first weight that it had in each call of this step."""
        self._has_called = False
        """Whether a module was called since an optimizer last was."""
        self._stepping: set[int] = set()
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._began_anew = False
        """Whether this step began with an optimizer's first, which other new ones then share."""
        self._gpu = GpuSteps(self.write)
        self._rolls_out = False
        """Whether its calls without gradients collect what it trains on."""
        self._looked: dict[str, float] = {}
        self._profiling, self._marking = ExitStack(), ExitStack()
        self._profiler: Any = None

    def open(self, folder: Path) -> None:
        self._folder = folder
        self._events = os.open(folder / commands.EVENTS, os.O_WRONLY | os.O_APPEND)
        self._bell = os.open(folder / commands.BELL, os.O_RDWR | os.O_NONBLOCK)
        with (folder / commands.HOLD).open("rb") as file:
            self._hold = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self.write("python", sys.executable)
        if (look := os.environ.get(env_vars.LOOK)) and hasattr(self.torch, "autograd"):
            from .dropout import make_steady
            from .step_outputs import StepOutputs

            self.outputs = StepOutputs(self.write, "jittered" in look)
            self.write("rank", os.environ.get("RANK", "0"))
            _watch_outputs(self.torch, self)
            if "steady" in look:
                make_steady()

    def eager(self, method: Callable[..., None]) -> Callable[..., None]:
        is_compiling = self.is_compiling

        def hook(*args: Any) -> None:
            if not is_compiling():  # so the compiler finds nothing to trace
                method(*args)

        return hook

    def write(self, word: str, *details: Any) -> None:
        if self._events is not None:
            line = json.dumps([os.getpid(), time.monotonic(), word, *details])
            os.write(self._events, f"{line}\n".encode())

    def at_exit(self) -> None:
        if _has_an_instance(self.torch.optim.Optimizer):
            self.write("optimizer")
        with suppress(RuntimeError):  # the program may have failed on its GPU
            self._gpu.look(always=True)
        if self.outputs:
            self.outputs.at_exit()
        self.write("exit")

    def is_main_thread(self) -> bool:
        return threading.current_thread() is threading.main_thread() and not self._is_loader()

    def before_step(self, optimizer: Any, *_: object) -> None:
        """A new step begins when an optimizer comes round again, so several may share one.

        DeepSpeed calls one again for each group of weights, with no call of the model between.
        """
        if id(optimizer) in self._stepping:  # a subclass that calls its base's
            return
        self._stepping.add(id(optimizer))
        is_new = optimizer not in self._optimizers
        self._optimizers.add(optimizer)
        weights = (id(one) for group in optimizer.param_groups for one in group["params"])
        first, earlier = next(weights, None), self._stepped.get(id(optimizer), set())
        comes_again = first in earlier or (bool(earlier) and self._has_called)
        if not self._began_anew if is_new else comes_again:
            self._began_anew = is_new
            self._stepped.clear()
            self._step(OPTIMIZER, False)
        self._stepped.setdefault(id(optimizer), set()).add(first)
        if self.outputs and self._may_wait():
            self.outputs.before_step(optimizer, self.counts[OPTIMIZER])

    def after_step(self, optimizer: Any, *_: object) -> None:
        self._stepping.discard(id(optimizer))
        self._has_called = False

    def before_call(
        self, module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None = None
    ) -> None:
        self._has_called = True
        # TorchScript would record what is done here. DataParallel's replicas are new in each call.
        if self.torch._C._get_tracing_state() or "_is_replica" in vars(module):
            return
        if id(module) not in self._kinds:
            self._learn(module)
        if (kind := self._kinds[id(module)]) and not self._is_loader():
            trains = getattr(module, "training", False)  # a frozen one has no such thing
            is_passive = not (trains and self.torch.is_grad_enabled())
            may_roll_out = is_passive and (
                trains or any(one in sys.modules for one in ENVIRONMENTS)
            )
            self._rolls_out |= may_roll_out and OPTIMIZER not in self.counts
            evaluates = is_passive and not (may_roll_out and self._rolls_out)
            self._call(kind, evaluates, module, args, _keywords() if kwargs is None else kwargs)

    def before_compiled(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if isinstance(owner, self.torch.optim.Optimizer):
            self.before_step(owner)
            self.after_step(owner)
        elif isinstance(owner, self.torch.nn.Module) and name == "_call_impl":
            self.before_call(owner, args, kwargs)
        elif not (self._is_loader() or _is_within_a_module()):
            self._call(self._kind(name or "a compiled function", 0), False, function, args, kwargs)

    def after_call(self, model: Any, args: object, output: Any) -> None:
        if self._calls and self.outputs:
            is_method = inspect.ismethod(model) and model.__name__ == "_call_impl"
            if call := self._calls.pop(id(model.__self__ if is_method else model), None):
                self.outputs.after_call(call, output)

    def before_backward(self, losses: Any) -> None:
        if self.outputs and self._may_wait():
            self.outputs.before_backward(losses)

    def before_generate(self) -> None:
        self._decodings.clear()
        self._is_generating = True
        self.write("generate")

    def before_replay(self, steps: list[tuple[str, bool]]) -> None:
        if not _is_within_a_module():
            for kind, evaluates in steps or [(self._kind(REPLAYS, 0), False)]:
                self._step(kind, evaluates)

    def _may_wait(self) -> bool:
        """For the GPU, as reading a tensor does."""
        return self.captured is None and not self._gpu.is_timing

    def _is_loader(self) -> bool:
        return self.torch.utils.data.get_worker_info() is not None

    def _learn(self, outermost: Any) -> None:
        """A module is called before those within it, so one that is new is an outermost one."""
        whole = _size_of(outermost)
        for module in outermost.modules():
            if id(module) not in self._kinds:
                weakref.finalize(module, self._kinds.pop, id(module), None).atexit = False
            size, known = _size_of(module), self._kinds.get(id(module))
            alone = module is outermost and not any(self._sizes.values())
            name = type(getattr(module, "_orig_mod", module)).__name__
            counts = size >= WRAPPED * whole if whole else alone
            self._kinds[id(module)] = known or self._kind(name, size) if counts else None

    def _kind(self, name: str, size: int) -> str:
        """Each module with weights has its own. Those without may be made anew for every call."""
        kind, number = f"calls of {name}", 1
        while size and kind in self._sizes:
            kind, number = f"calls of {name} {number + 1}", number + 1
        if kind not in self._sizes:
            self._sizes[kind] = size
            self.write("kind", kind, size)
        return kind

    def _call(
        self, kind: str, evaluates: bool, model: Any, args: tuple[Any, ...], kwargs: Any
    ) -> None:
        shape, role = tuple[int, ...](), VALUES
        with suppress(Exception):
            tensor, shape = first_tensor(args, kwargs)
            if kind not in self._decodings:
                self._decodings[kind] = Decoding(takes_a_cache(model))
                self._decodings[kind].begin_text(is_sure=self._is_generating)
            role = self._decodings[kind].role_of(tensor, shape, OPTIMIZER in self.counts)
        earlier = self._inputs.get(kind, ((), VALUES))
        if (shape, role) != earlier:
            self._inputs[kind] = shape, role
            self.write("input", kind, [*map(int, shape)], role)
        self._step(kind, evaluates, parts_texts=(role == TOKEN) != (earlier[1] == TOKEN))
        if self.outputs and self._may_wait():
            self._calls[id(model)] = self.outputs.before_call(model, args, kwargs, role)

    def _step(self, kind: str, evaluates: bool, parts_texts: bool = False) -> None:
        """`parts_texts` if a prompt begins or ends here, so that a GPU has to be waited for."""
        if self.captured is not None:
            return self.captured.append((kind, evaluates))
        if kind not in self.counts:
            lines = [
                line for frame, line in traceback.walk_stack(sys._getframe()) if is_main(frame)
            ]
            variables = compiler_variables() if COMPILER in sys.modules else None
            self.write("first", lines[-1] if lines else 0, variables)
            if not self.counts:
                self._mark_what_is_printed()
        self.counts[kind] += 1
        count, number, *_ = HOLD_FORMAT.unpack(self._hold)
        holds = self.counts[kind] >= count and number == commands.number_of(kind)
        self._gpu.set_evaluation_apart(kind, evaluates)
        if may_count := kind == OPTIMIZER or OPTIMIZER not in self.counts:
            self._look(kind)
        is_queued = self._gpu.wait_if_due(
            kind, self.counts[kind], may_count, holds or (parts_texts and self._gpu.is_used)
        )
        if holds:
            self._marking.close()
        if holds and env_vars.TRACED in os.environ:
            from . import tracer

            tracer.note_the_stack()
        self.write("step", kind, evaluates, holds, is_queued)
        if holds:
            self._gpu.look(always=True)
            self.write("core", scheduler.own_core())
            self._wait(kind)
        elif may_count:
            self._gpu.time_kernels(kind, self.counts[kind])

    def _mark_what_is_printed(self) -> None:
        with suppress(OSError, ValueError, AttributeError, RuntimeError):
            sys.stdout.flush()
            pipe = os.open(self._folder / commands.STDOUT, os.O_WRONLY | os.O_NONBLOCK)
            with open(pipe, "wb") as file:  # noqa: PTH123
                os.set_blocking(pipe, True)
                file.write(commands.FIRST_STEP_MARK)

    def _look(self, kind: str) -> None:
        if (now := time.monotonic()) - self._looked.get(kind, 0.0) >= LOOK_SECONDS:
            self._looked[kind] = now
            trains = kind == OPTIMIZER or _has_an_instance(self.torch.optim.Optimizer)
            self._gpu.look()
            self.write("state", kind, memory.in_use(), trains)

    def _wait(self, kind: str) -> None:
        with suppress(BlockingIOError):
            os.write(self._bell, b".")
        while self.counts[kind] >= (hold := HOLD_FORMAT.unpack(self._hold))[0]:
            time.sleep(0.0002)
        scheduler.move_to(hold[3])
        if hold[2] == commands.RUN:
            self._profiling.close()
        else:
            self._profile(hold[2])

    def _profile(self, task: int) -> None:
        from .profiling.profiler import Profiler

        if task == commands.TRACE:
            self._profiling.callback(lambda: self.write("profiles", traced))
            steps = Profiler(bool, bool).traced_steps(self._folder / f"trace-{os.getpid()}.json")
            traced = self._profiling.enter_context(steps)
        elif task == commands.LOCATE:
            self._profiler = Profiler(bool, bool)
            self._profiling.callback(lambda: self.write("profiles", *found))
            found = self._profiling.enter_context(self._profiler.over_steps())
            self._marking.enter_context(self._profiler.traced())
        if self._profiler:
            self._marking.enter_context(self._profiler.marked())


def _keywords() -> Mapping[str, Any]:
    """Of the call of a module, which torch doesn't pass to a global hook."""
    frame = sys._getframe(3)  # past `before_call` and its hook
    return frame.f_locals.get("kwargs") or {}


def _is_within_a_module() -> bool:
    return any(
        frame.f_code.co_name == "_call_impl" for frame, _ in traceback.walk_stack(sys._getframe())
    )


def _size_of(module: Any) -> int:
    """A lazy module's weights have no size yet."""
    with suppress(ValueError, RuntimeError):
        return sum(weight.numel() for weight in module.parameters())
    return 1


def _has_an_instance(optimizer: Any) -> bool:
    """Making one puts hooks around the `step` of its class."""
    return hasattr(optimizer.step, "hooked") or any(
        map(_has_an_instance, optimizer.__subclasses__())
    )
