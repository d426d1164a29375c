"""One case, built, warmed and checked once, then ready to be called any number of times."""

import gc
import inspect
import math
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

import torch

from ..._util.text import digest
from ...protocol import env_vars
from ...protocol.channel import Failed, Skipped
from .. import Case, compat
from ..workload import Builder
from . import verify
from .devices import PRECISION_TABLE, Device, device_named
from .modes import MODE_TABLE
from .passes import PASS_TABLE, Pass
from .placed import Forward, PlacedWorkload, tuned_workload
from .trees import tensors_in

Timer = Callable[[Callable[[], object]], float]
"""Makes a call, and returns its seconds."""

STILL_FALLING = 0.9
"""A call under this share of the best before it shows that something was still warming."""

SLOW_SECONDS = 0.5
"""Caches and allocators settle within one call this long, so one steady call is proof enough."""

MAX_CALLS = 60
"""Dynamo gives up after 8 recompilations, and a loss scale has at most 40 halvings to make."""


def wall_seconds(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def why_not(case: Case) -> str | None:
    """Why `case` can't run here, as far as that is known without building its model."""
    device = device_named(case.device)
    return (
        device.why_unavailable()
        or PRECISION_TABLE[case.precision].why_not(device)
        or MODE_TABLE[case.mode]().why_not(case)
    )


def thread_count() -> int:
    return int(os.environ.get(env_vars.OWN_THREADS) or os.environ.get(env_vars.THREADS, "1"))


def build_and_place(
    build: Builder, case: Case, device: Device, batch_dim: int, seed: int = 0
) -> PlacedWorkload:
    compat.own_backend_flags()  # before the model's function, which a later case doesn't share
    inspect.unwrap(torch.set_num_threads)(thread_count())
    device.activate()
    _seed(seed)
    workload = tuned_workload(build, case.size, batch_dim)
    precision = PRECISION_TABLE[case.precision]
    compat.set_backend_flags(tf32=precision.tf32, vendor_library=workload.vendor_library)
    placed = PlacedWorkload(workload, device, precision)
    placed.model.train(PASS_TABLE[case.pass_name].training)
    return placed


class PreparedCase:
    def __init__(
        self, build: Builder, case: Case, batch_dim: int = 0, seed: int = 0, start: bool = True
    ) -> None:
        """`seed` is that of the weights and inputs. Without `start` the model is only built."""
        self.case, self.batch_dim, self.seed = case, batch_dim, seed
        self.device = device_named(case.device)
        self.mode = MODE_TABLE[case.mode]()
        self.notes: list[str] = []
        self.has_started = False
        with with_plain_reasons():
            self.placed = self._build(build)
        self.built_from, self.is_random = digest(bytes(torch.get_rng_state().tolist())), False
        if start:
            self.start()

    def start(self, timer: Timer = wall_seconds) -> None:
        """Apply the mode, warm up and check the result."""
        self._timer = timer
        with with_plain_reasons():
            self._warm_up()
            self._timer = wall_seconds
            self._verify()
        self._settled, self.has_started = self._changes(), True

    @property
    def samples(self) -> int | None:
        """How many one call handles."""
        batch, loader = self.placed.workload.batch, self.placed.workload.loader
        return batch * len(loader) if batch and self._loads(self._pass) else batch

    def prepare(self) -> None:
        """Reset the pass, and wait until the device is idle."""
        self._pass.prepare()
        self.device.synchronize()

    def call(self) -> None:
        """Run the pass, and wait until the device has finished it."""
        self._pass.run()
        self.device.synchronize()

    def launch(self) -> None:
        """Run the pass, and leave its work in the device's queue."""
        self._pass.run()

    def check(self) -> None:
        """Raise Failed if a call since the warm-up wasn't the steady call."""
        if self.has_started and self._changes() != self._settled:
            raise Failed("a timed call compiled, or skipped its optimizer step, after the warm-up")

    def peak_bytes(self) -> int:
        """The most tensor memory that a call holds, beyond what it starts from."""

        def prepare() -> None:
            self._pass.drop_leftovers()
            self.prepare()

        return self.device.peak_bytes(prepare, self.call)

    def percentile(self, percent: int, calls: int) -> float:
        """The seconds that this share of the calls stayed within. Garbage is collected as usual."""
        seconds = sorted(self._timed_call() for _ in range(calls))
        return seconds[math.ceil(percent * calls / 100) - 1]

    def outputs(self) -> list[torch.Tensor]:
        """The outputs of one call from a fixed random state."""
        _seed()
        before = self.device.random_state()
        self._timed_call()
        self.is_random = not torch.equal(before, self.device.random_state())
        return tensors_in(self._pass.output)

    def inputs(self) -> list[object]:
        placed = self.placed
        return [placed.model, placed.args, placed.kwargs, *self._pass.kept_weights]

    def close(self) -> None:
        del self.placed
        vars(self).pop("_pass", None)
        gc.collect()
        self.device.release()

    def _build(self, build: Builder) -> PlacedWorkload:
        return build_and_place(build, self.case, self.device, self.batch_dim, self.seed)

    def _warm_up(self) -> None:
        self.device.synchronize()
        applied: list[Forward] = []
        applying = self._timer(lambda: applied.append(self.mode.apply(self.placed)))
        self._pass = PASS_TABLE[self.case.pass_name](self.placed, applied.pop())
        seconds = warm_up(self._timed_call, self._changes, self.mode.settling_calls)
        # TorchScript compiles in later calls too: charge their excess to the first.
        early = seconds[: self.mode.settling_calls]
        self.first_call_seconds = applying + sum(early) - min(seconds) * (len(early) - 1)

    def _timed_call(self) -> float:
        self.prepare()
        return self._timer(self.call)

    def _seeded_call(self) -> None:
        _seed()
        self._timed_call()

    def _loads(self, done: Pass) -> bool:
        return done.loads and self.placed.workload.loader is not None

    def _changes(self) -> tuple[int, float]:
        return self.mode.compilations(), self._pass.adjustments()

    def _verify(self) -> None:
        self.notes += verify.require_sound(self._pass)
        self.notes += self.mode.confirm(self.case, self._timed_call)
        if not self.mode.compiles:
            return
        self._seeded_call()
        difference, random_outputs = self._against_eager(self._pass)
        if difference and random_outputs and self.placed.model.training:
            # Compilers draw other dropout masks than eager. Without dropout they must agree.
            self.placed.model.eval()
            twin = Pass(self.placed, self.mode.apply(self.placed))
            for _ in range(self.mode.settling_calls + 1):
                _run_seeded(twin)
            difference, random_outputs = self._against_eager(twin)
            self.placed.model.train()
            self._warm_up()
        if difference and not random_outputs:
            raise Failed(f"{self.case.mode}: {difference}")
        if difference:
            self.notes.append("random outputs: only their shapes were checked against eager")
        self._timed_call()

    def _against_eager(self, done: Pass) -> tuple[str | None, bool]:
        """How a finished call's values differ from eager's, and whether eager's are random."""
        ours = verify.snapshot(done)
        done.restore_weights()
        eager = type(done)(self.placed, self.placed.bind(self.placed.model))
        for _ in range(MAX_CALLS):  # more than once only while a loss scale is falling
            before = eager.adjustments()
            _run_seeded(eager)
            if eager.adjustments() == before:
                break
        after = self.device.random_state()
        theirs = verify.snapshot(eager)
        eager.restore_weights()
        _seed()
        if wrong_shape := verify.shape_difference(ours, theirs):
            raise Failed(f"{self.case.mode}: {wrong_shape}")
        difference = verify.value_difference(ours, theirs, self.placed.precision.tolerance)
        # A loader's own processes have random states of their own.
        return difference, self._loads(done) or not torch.equal(after, self.device.random_state())


def _seed(seed: int = 0) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def _run_seeded(one: Pass) -> None:
    _seed()
    one.prepare()
    one.run()


@contextmanager
def with_plain_reasons() -> Iterator[None]:
    try:
        yield
    except (Skipped, Failed):
        raise
    except torch.cuda.OutOfMemoryError:
        raise Failed("the GPU has too little free memory for this case") from None
    except RuntimeError as error:
        if compat.wrong_architecture(error):
            raise Failed(
                f"torch {torch.__version__} has no kernels for this GPU; install a build that "
                "has, such as with the `index` setting"
            ) from None
        if kernel := compat.missing_kernel(error):
            raise Skipped(f"this torch has no kernel for this precision here: {kernel}") from None
        raise


def warm_up(
    timed_call: Callable[[], float], changes: Callable[[], object], settling_calls: int
) -> list[float]:
    """Call until the time has stopped falling. Returns the seconds of each call made.

    `changes` returns something new after each call that compiled or skipped work. Such a call
    doesn't count as steady however long it took, and neither do the first `settling_calls`.
    """
    seconds: list[float] = []
    steady = 0
    while len(seconds) < MAX_CALLS:
        before = changes()
        latest = timed_call()
        changed = changes() != before or len(seconds) < settling_calls
        falling = bool(seconds) and latest < min(STILL_FALLING * min(seconds), SLOW_SECONDS)
        seconds.append(latest)
        steady = 0 if changed or falling else steady + 1
        if steady >= (1 if latest >= SLOW_SECONDS else 2):
            return seconds
    raise Failed(f"still compiling, or still speeding up, after {MAX_CALLS} calls")
