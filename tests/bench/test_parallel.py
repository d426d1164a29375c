"""Real ranks, on gloo. The models are in a module of their own, as spawned ranks import them."""

import importlib.util
import inspect
import os
import signal
import sys
import time
from contextlib import closing

import psutil
import pytest
import torch
from ranked import DELAY, Ranked
from sessions import CARD

from torchpace.bench import Case, parallel
from torchpace.bench._harness.ranks import Job, RankGroup
from torchpace.protocol.channel import Failed, Skipped

pytestmark = pytest.mark.slow

DEVICES = ["cpu", pytest.param(CARD, marks=pytest.mark.cuda)]


def rank_group(model="plain", strategy="ddp", device="cpu", ranks=2):
    if device == "cuda" and not (ranks := min(ranks, torch.cuda.device_count())):
        pytest.skip("no CUDA device")
    case = Case(model, device, "eager", "small", "fp32", "train_step")
    return closing(RankGroup(Job(Ranked, case, strategy, ranks)))


def alive(processes):
    psutil.wait_procs(processes, timeout=2)
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("device", DEVICES)
def test_ranks_with_batches_of_their_own_take_the_same_step_under_either_strategy(device):
    def step(strategy, ranks):
        with rank_group("plain", strategy, device, ranks) as group:
            group.ask("prepare")
            before = group.ask("weights")
            group.ask("call")
            return before, group.ask("weights")

    (start,), (alone,) = step("ddp", 1)
    before, after = step("ddp", 2)
    assert before[0] == pytest.approx(start)
    assert after[0] == after[-1] != before[0]
    assert (after[0] != pytest.approx(alone, abs=1e-6)) == (len(after) == 2)
    assert step("fsdp", 2)[1][0] == pytest.approx(after[0], abs=1e-6)


def test_a_slowed_rank_sets_the_step_time():
    """It sleeps after its last exchange, so the first rank is done long before."""
    benchmark, params = Ranked(), ("slowed", "cpu", "ddp", 2, "small", "fp32")
    benchmark.setup(*params)
    benchmark.time_train_step.setup(*params)
    start = time.perf_counter()
    benchmark.time_train_step(*params)
    assert time.perf_counter() - start >= DELAY
    assert parallel._current.held.rank_info[0]["samples"] == 4
    assert benchmark.track_scaling(*params) > 1


def test_a_parameter_without_a_gradient_is_noted_and_no_obstacle():
    with rank_group("unused") as ranks:
        assert ranks.rank_info[0]["notes"] == ["1 of 9 parameters received no gradient"]


def test_ranks_listen_on_loopback_only():
    with rank_group():
        family = psutil.Process().children(recursive=True)
        sockets = [s for process in family for s in process.net_connections()]
    assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}


def test_a_dead_rank_fails_the_case_and_leaves_no_process():
    with rank_group() as ranks:
        family = psutil.Process().children(recursive=True)
        os.kill(ranks.pids[1], signal.SIGKILL)
        with pytest.raises(Failed, match="rank 1 died"):
            ranks.ask("call")
        assert (len(family), alive(family)) == (3, [])


def test_a_rank_that_raises_gives_its_reason():
    with pytest.raises(Failed, match="rank 1: ValueError: no such layer"):
        rank_group("raising")
    assert alive(psutil.Process().children(recursive=True)) == []


def test_spawned_ranks_find_a_suite_that_is_not_on_the_path():
    """As asv imports one. Ranks are spawned if they have threads, or a GPU."""
    os.environ["TORCHPACE_THREADS"] = "2"
    spec = importlib.util.spec_from_file_location("hidden_suite", inspect.getfile(Ranked))
    suite = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(suite)
    case = Case("plain", "cpu", "eager", "small", "fp32", "train_step")
    with closing(RankGroup(Job(suite.Ranked, case, "ddp", 1))) as single:
        assert "spawn_main" in " ".join(psutil.Process(single.pids[0]).cmdline())


def test_more_ranks_than_cores_are_skipped():
    os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
    benchmark, params = Ranked(), ("plain", "cpu", "ddp", 2, "small", "fp32")
    benchmark.setup(*params)
    with pytest.raises(Skipped, match="2 ranks need 2 cores, of 1"):
        benchmark.time_train_step.setup(*params)
