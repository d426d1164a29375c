import gc
import weakref

import pytest
import torch
from sessions import gated, session
from torch import nn

from torchpace import bench
from torchpace.bench._harness import devices
from torchpace.bench._harness import prepared as session_module
from torchpace.bench._harness.prepared import warm_up
from torchpace.bench.compat import profiles
from torchpace.protocol.channel import Failed, Skipped

PARAMS = ("m", "cpu", "eager", "small", "fp32")


def suite_of(build):
    return type("Suite", (bench.ModelBenchmark,), {"models": {"m": build}, "version": "1"})()


def as_asv_would(suite, method, params=PARAMS, clock=lambda: 0):
    """Both setups, the call, then teardown. Returns the call's value and what the clock says."""
    function = getattr(suite, method)
    suite.setup(*params)
    function.setup(*params)
    start = clock()
    value = function(*params)
    seconds = clock() - start
    suite.teardown(*params)
    return value, seconds


class Queue(devices.Device):
    """A device that only queues work. The host's clock moves when the host waits for it."""

    now = pending = 0.0

    def synchronize(self):
        Queue.now, Queue.pending = Queue.now + Queue.pending, 0.0


class Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        Queue.pending += 3
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        Queue.pending += 5
        return gradient


class Queued(nn.Linear):
    def forward(self, x):
        return Kernel.apply(super().forward(x))


@pytest.mark.parametrize(
    ("method", "seconds"),
    [("time_forward", 3), ("time_backward", 5), ("time_inference", 3), ("time_train_step", 8)],
)
def test_on_an_asynchronous_device_a_call_takes_its_own_work_and_no_other(
    method, seconds, monkeypatch
):
    monkeypatch.setattr(devices, "Device", Queue)
    monkeypatch.setattr(session_module, "perf_counter", lambda: Queue.now)
    suite = suite_of(lambda size: bench.Workload(Queued(2, 2), torch.ones(2)))
    for _ in range(3):
        Queue.pending += 100  # left over from whatever ran before
        assert as_asv_would(suite, method, clock=lambda: Queue.now)[1] == seconds


def test_a_model_is_built_once_a_process_and_freed_for_the_next_case():
    built = []

    def build(size):
        workload = gated(size)
        built.append(weakref.ref(workload.model))
        return workload

    suite = suite_of(build)
    for _ in range(3):
        as_asv_would(suite, "time_forward")
    assert len(built) == 1
    as_asv_would(suite, "time_backward")
    gc.collect()
    assert [model() is None for model in built] == [True, False]


def test_a_case_that_cannot_run_is_skipped_before_its_model_is_built():
    suite = suite_of(lambda size: pytest.fail("the model was built"))
    with pytest.raises(NotImplementedError, match="TF32 exists only on NVIDIA GPUs"):
        as_asv_would(suite, "time_forward", (*PARAMS[:4], "tf32"))
    with pytest.raises(NotImplementedError, match="a frozen model runs inference only"):
        as_asv_would(suite, "time_backward", ("m", "cpu", "freeze", "small", "fp32"))


@pytest.mark.parametrize("pass_name", ["backward", "train_step"])
def test_gradients_do_not_pile_up_and_weights_do_not_drift(pass_name):
    live = session(gated, pass_name)
    weight = live.placed.parameters[0]
    gradients = []
    for _ in range(20):
        live.prepare()
        before = weight.detach().clone()
        live.call()
        gradients.append(weight.grad.clone())
        assert torch.equal(before, weight) == (pass_name == "backward")
    assert torch.equal(gradients[0], gradients[-1])


def test_inference_is_in_eval_and_inference_mode_and_forward_in_neither():
    for pass_name, inference in (("inference", True), ("forward", False)):
        live = session(gated, pass_name)
        assert live.outputs()[0].is_inference() == inference
        assert live.placed.model.training != inference


def test_weights_and_inputs_are_seeded():
    first = session(gated).outputs()[0]
    torch.randn(7)
    assert torch.equal(first, session(gated).outputs()[0])


def test_threads_and_backend_flags_are_set(monkeypatch):
    torch.set_num_threads(3)
    torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = True
    session(gated)
    assert torch.get_num_threads() == 1
    assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.benchmark  # the suite's own choice
    monkeypatch.setenv("TORCHPACE_THREADS", "2")
    session(gated)
    assert torch.get_num_threads() == 2


def test_peak_memory_is_that_of_the_pass_alone():
    def build(size):
        build.ballast = torch.zeros(10**7)
        return bench.Workload(lambda x: x.exp().sin().cos(), torch.ones(250_000))

    assert as_asv_would(suite_of(build), "track_memory_inference")[0] == 2 * 10**6


def test_operators_are_counted_without_those_that_they_call():
    x, linear = torch.ones(4, 4), nn.Linear(4, 4)
    assert profiles.count_operators(lambda: linear(x).relu().sum()) == 3


def test_a_function_without_parameters_has_no_training_step():
    with pytest.raises(Skipped, match="no parameters to train"):
        session(lambda size: bench.Workload(torch.sin, torch.ones(2)), "train_step")


def test_a_misspelt_parameter_names_the_nearest():
    params = [["m"], ["cpu"], ["eagre"], ["small"], ["fp32"]]
    with pytest.raises(ValueError, match="unknown mode 'eagre'; did you mean 'eager'"):
        type("Suite", (bench.ModelBenchmark,), {"models": {"m": gated}, "params": params})


def test_the_warm_up_goes_on_while_calls_get_faster():
    script = iter([0.4, 0.2, 0.1, 0.05, 0.049, 0.051, 0.05])
    assert warm_up(lambda: next(script), lambda: 0, 1) == [0.4, 0.2, 0.1, 0.05, 0.049, 0.051]


def test_the_warm_up_goes_on_while_calls_compile_however_long_they_take():
    calls = []
    seconds = warm_up(lambda: calls.append(1) or 0.01, lambda: min(len(calls), 5), 1)
    assert len(seconds) == 7


def test_a_warm_up_that_never_settles_fails():
    calls = []
    with pytest.raises(Failed, match="still compiling"):
        warm_up(lambda: calls.append(1) or 0.01, lambda: len(calls), 1)
