"""Scripts on the simulated GPU, in real time."""

import shutil
from pathlib import Path

import pytest
from pytest import approx
from simulated_gpu import plug_in
from tiny_torch import TORCH

CUDA = """
import simulated_gpu, simulated_torch
gpu = simulated_gpu.RealTimeGpu()

class CUDAGraph:
    def capture_begin(self):
        cuda.synchronize = None  # CUDA forbids it meanwhile

    def capture_end(self):
        cuda.synchronize = gpu.synchronize

    def replay(self):
        gpu.launch("graph", 4e-3, host=3e-3)

cuda = N(**simulated_torch.cuda_of(gpu), CUDAGraph=CUDAGraph)
"""
TRAIN = """
import torch
torch.gpu.allocate({kept})
for _ in range(16):
    torch.gpu.allocate({passing})
    torch.gpu.launch("mm", {kernel})
    torch.gpu.allocate(-{passing})
    torch.optimizer_step()
torch.gpu.wait()
"""
REPLAYED = """
import torch
torch.gpu.allocate(2**20)
graph = torch.cuda.CUDAGraph()
graph.capture_begin()
torch.optimizer_step()
graph.capture_end()
for _ in range(90):
    graph.replay()
    {}
torch.gpu.wait()
"""
RANKS = """
import os, socket, time
store = socket.create_server(("127.0.0.1", int(os.environ.get("PET_MASTER_PORT", 29500))))
ends = socket.socketpair()
is_first = os.fork() > 0
import torch
torch.gpu.allocate(2**20)
for _ in range(30):
    torch.gpu.launch("mm", {})
    ends[is_first].send(b"."), ends[is_first].recv(1)
    time.sleep(0 if is_first else 2e-3)
    torch.optimizer_step()
torch.gpu.wait()
is_first and os.wait()
"""


@pytest.fixture
def compare(bare, tmp_path):
    def run(old, new, **machine):
        for name in ("simulated_gpu.py", "simulated_torch.py"):
            shutil.copy(Path(__file__).with_name("support") / name, bare.path)
        bare.write("torch.py", TORCH + CUDA)
        bare.write("train.py", old)
        bare.commit()
        bare.write("train.py", new)
        words = [
            "-b",
            "step_time|gpu_memory",
            "--threshold=20%",
            "--budget=4s",
            "--",
            "python",
            "train.py",
        ]
        env = plug_in(tmp_path / "gpu", **machine)
        cases = bare.cases("compare", "--writable", tmp_path / "gpu", *words, env=env, code=1)
        assert not (tmp_path / "gpu" / "stopped with a queue").exists()
        assert cases["command.step_time"]["verdict"] == "slower"
        return cases["command.step_time"], cases["command.gpu_memory"]

    return run


def test_the_sides_take_turns_and_the_kernels_the_card_and_its_memory_are_seen(compare):
    old = TRAIN.format(kept=2**20, passing=2**24, kernel=4e-3)
    new = TRAIN.format(kept=2**20, passing=2**25, kernel=12e-3)
    step, memory = compare(old, new, throttled_readings=1)
    assert step["before"] > 3.5e-3 and step["after"] > 11e-3 and step["method"]["turns"] == "long"
    assert step["gpu_seconds"][0] > 3.9e-3 and step["gpu_seconds"][1] > 11.9e-3
    assert (step["gpu"]["name"], step["gpu"]["redone_pairs"]) == ("Sim A100", 1)
    assert (memory["verdict"], memory["ratio"]) == ("slower", approx(33 / 17))


def test_a_wait_that_is_added_to_the_replays_of_a_graph_shows(compare):
    step, memory = compare(REPLAYED.format(""), REPLAYED.format("torch.gpu.wait()"))
    assert step["steps"] == [90, 90] and step["after"] > 6.9e-3
    assert memory["verdict"] == "same"


def test_no_rank_is_stopped_with_a_queue_and_each_side_gets_its_own_port(compare):
    step, _ = compare(RANKS.format(4e-3), RANKS.format(16e-3))
    assert step["method"]["turns"] == "long"


@pytest.mark.parametrize(
    ("kept", "passing"),
    [(450, 0), (250, 470)],
    ids=["no room", "the allocator tries again"],
)
def test_sides_that_fill_the_card_run_one_after_the_other(compare, kept, passing):
    scripts = (TRAIN.format(kept=kept, passing=passing, kernel=s) for s in (2e-3, 16e-3))
    step, _ = compare(*scripts, memory=1000)
    assert step["method"]["turns"] == "apart" and "can't share the GPU" in step["notes"][0]
