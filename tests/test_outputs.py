"""What a call computes, looked at in this process."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from torchpace.stats.outputs import difference, needs_a_second_look, not_finite
from torchpace.worker.adapters import OpenCase
from torchpace.worker.call_outputs import CallWatch


def watch(function):
    torch.manual_seed(0)
    return CallWatch(OpenCase(functools.partial(function, torch.rand(64, 64) - 0.3)), bool)


def looks(function):
    found = {
        look: watch(function).look(look == "jittered") for look in ("first", "second", "jittered")
    }
    found["second"].repeats_first = True
    return found


def compared(old, new, **options):
    return difference(looks(old), looks(new), **options)


def attention(x):
    return (x @ x.mT / 8).softmax(-1) @ x


def fused(x):
    return functional.scaled_dot_product_attention(*[x[None, None]] * 3)[0, 0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (attention, fused),
        (lambda x: attention(x.bfloat16()), lambda x: fused(x.bfloat16())),
        (lambda x: x @ x @ x, lambda x: x @ (x @ x)),
        (lambda x: [float(row.sum()) for row in x], lambda x: x.sum(1)),
        (lambda x: [row * 2 for row in x], lambda x: x.numpy() * 2),
        (
            lambda x: {"b": x, "a": "text"},
            lambda x: {"a": "text", "b": x.mT.contiguous().mT, "c": 1},
        ),
        (lambda x: x.argmax(1), lambda x: x.argmax(1).int()),
        (lambda x: x.relu(), lambda x: x.relu().to_sparse()),
        (lambda x: x.masked_fill(x < 0, -torch.inf), lambda x: x.where(x >= 0, -torch.inf)),
    ],
)
def test_another_way_to_the_same_result_agrees(old, new):
    assert compared(old, new).differs is False


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        (attention, lambda x: attention(x.bfloat16()), "of its norm, in bfloat16, was float32"),
        (lambda x: x.bfloat16() * 2, lambda x: x.bfloat16() * 2.125, "the output is off by 5."),
        (lambda x: x * 2, lambda x: x * 2.001, "the output is off by 0.05% of its norm"),
        (lambda x: x * 2, lambda x: x[:32] * 2, "has the shape [32, 64], was [64, 64]"),
        (lambda x: x + 0, lambda x: x.index_fill(0, torch.tensor(63), 0), "the output is off by"),
        (lambda x: x + 0, lambda x: x.flip(0), "the output is off by"),
        (lambda x: (x + 0, x.sum()), lambda x: (x + 0, None), "the output[1] is missing"),
        (lambda x: 10**9, lambda x: 10**9 + 1, "the output is 1000000001, was 1000000000"),
        (lambda x: x.where(x > 0, -1e9), lambda x: (x * 2).where(x > 0, -1e9), "off by 50%"),
        (
            lambda x: SimpleNamespace(y=x * 1j),
            lambda x: SimpleNamespace(y=x + 0j),
            "output.y is off",
        ),
        (lambda x: ["a", "b"], lambda x: ["b", "a"], "the output has another value"),
        (lambda x: x.relu(), lambda x: x.relu_(), "it changes its input (an argument)"),
    ],
)
def test_another_result_is_named(old, new, line):
    found = compared(old, new)
    assert found.differs and line in found.text


def test_a_precision_that_was_asked_for_counts_with_its_own_rounding():
    found = compared(attention, lambda x: attention(x.bfloat16()), is_asked=True)
    assert found.differs is False and 1e-4 < found.distance < 1e-2
    assert compared(attention, lambda x: x.bfloat16(), is_asked=True).differs


def test_what_no_seed_reaches_is_not_compared():
    def noise(x):
        return np.random.default_rng().random(9)

    def clock(x):
        return time.perf_counter() % 1e-3

    for function in (noise, clock):
        found = compared(function, function)
        assert found.differs is None and "vary from run to run" in found.text
    assert compared(lambda x: None, lambda x: None) == (None, None, None)


def test_merged_layers_start_from_other_weights_and_are_not_compared():
    def looks_of(count):
        found = {}
        for look in ("first", "second", "jittered"):
            torch.manual_seed(0)
            x, layers = torch.rand(4, 8), [nn.Linear(8, 24 // count) for _ in range(count)]
            call = functools.partial(
                lambda x, own: torch.cat([one(x) for one in own], 1), x, layers
            )
            found[look] = CallWatch(OpenCase(call), bool).look(look == "jittered")
        return found

    found = difference(looks_of(3), looks_of(1))
    assert found.differs is None and "other random numbers" in found.text


def test_nan_counts_only_where_the_baseline_has_none():
    sound, broken = looks(lambda x: x + 0), looks(lambda x: x.log())
    assert not_finite(sound, broken) == "the output is NaN or infinite"
    assert not_finite(broken, broken) is not_finite(broken, sound) is None
    assert not needs_a_second_look(sound, broken)


def test_a_benchmark_that_returns_nothing_is_judged_by_what_it_was_given_back():
    def benchmark_of(model):
        def time_forward(x):
            torch.manual_seed(1)
            model(x)

        return time_forward

    found = compared(benchmark_of(nn.ReLU()), benchmark_of(nn.Identity()))
    assert found.text.startswith("what the model returns is off by")
    assert compared(benchmark_of(nn.ReLU()), benchmark_of(nn.Threshold(0, 0))).differs is False


def test_a_result_from_a_cache_is_told_from_one_in_a_buffer(monkeypatch):
    now, kept, buffer = [0.0], {}, torch.zeros(64, 64)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def work(x):
        now[0] += 1
        return x * 2

    def by_content(x):
        now[0] += 0.01
        key = float(x.sum())
        return (kept[key] if key in kept else kept.setdefault(key, work(x))).clone()

    def replays(function):
        own = watch(function)
        return own.replays(own.look(False).inputs)

    assert replays(functools.cache(work)) and replays(by_content)
    assert replays(work) is replays(lambda x: buffer.copy_(work(x))) is False
    for cached, expected in ((functools.cache, True), (lambda function: function, False)):
        plain = CallWatch(OpenCase(cached(lambda n: list(range(n))), (9,)), bool)
        assert plain.replays([]) is expected


def test_work_that_goes_on_in_a_thread_is_noticed():
    stop = threading.Event()

    def spin():
        while not stop.is_set():
            torch.ones(300, 300).sum()

    with ThreadPoolExecutor(1) as pool:
        try:
            assert not watch(lambda x: pool.submit(abs, x).result()).leaves_work()
            assert watch(lambda x: pool.submit(spin)).leaves_work()
        finally:
            stop.set()


def test_a_cache_of_tokens_and_a_dropped_backward_pass_are_noticed():
    net, tokens = nn.Embedding(9, 4), torch.arange(9)[None]
    for call, expected in ((net, False), (functools.cache(net), True)):
        own = CallWatch(OpenCase(call, (tokens,)), bool)
        assert own.replays(own.look(False).inputs) is expected
    forward = {"first": CallWatch(OpenCase(lambda: net(tokens)), bool).look(False)}
    both = CallWatch(OpenCase(lambda: net(tokens).sum().backward() or net(tokens)), bool)
    assert difference({"first": both.look(False)}, forward).text.startswith("0 parameters with a")


def test_a_mapped_file_is_never_written_to(tmp_path):
    np.arange(64.0).tofile(path := tmp_path / "data")
    mapped, before = np.memmap(path, float), path.read_bytes()

    def total(x):
        assert path.read_bytes() == before
        return float(x.sum()) + 0.5

    for given in (mapped, torch.from_numpy(mapped)):
        own = CallWatch(OpenCase(total, (given,)), bool)
        assert own.replays(own.look(jittered=True).inputs) is False
