"""The commands, the fork server, workers and pairs, on the simulated GPU."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx
from simulated_gpu import LAUNCH, plug_in, uuid

PLAIN = """
import simulated_torch
gpu = simulated_torch.install()
import torch, toy
{}

class Plain:
    warmup_time, timer = 0.01, gpu.clock

    def setup(self):
        if not gpu.allocated:
            gpu.allocate(toy.BYTES)

    def time_step(self):
        gpu.launch("mm", toy.KERNEL, toy.HOST)
"""
HARNESS = """
import simulated_torch
gpu = simulated_torch.install()
import torch, toy
from torchpace import bench

class Net(torch.nn.Linear):
    def forward(self, x):
        if gpu.holds(x):
            with torch.autograd.profiler.record_function("block"):
                for name, seconds in toy.KERNELS.items():
                    gpu.launch(name, seconds)
        else:
            gpu.now += 4e-3
        return super().forward(x)

class Models(bench.ModelBenchmark):
    models = {"net": lambda: (Net(4, 4), torch.ones(2, 4))}
    params = [["net"], ["cpu", "cuda"], ["eager"], ["small"], ["fp32"]]
    number, repeat, rounds, warmup_time, timer = 1, 3, 1, 0, gpu.clock
"""
TESTS = """
import sys, types, toy, simulated_gpu, simulated_torch

gpu = simulated_gpu.RealTimeGpu()
cuda = types.SimpleNamespace(**simulated_torch.cuda_of(gpu))
sys.modules["torch"] = types.SimpleNamespace(cuda=cuda, Tensor=bytes)

def test_step(benchmark):
    benchmark(gpu.launch, "mm", toy.KERNEL)
"""
ON_THE_GPU = ["-b", "time_inference.*cuda"]
QUICK = ["--budget=1s"]


class Workstation:
    """A project on a machine with the simulated GPU."""

    def __init__(self, project, folder):
        self.project, self.folder = project, folder
        for name in ("simulated_gpu.py", "simulated_torch.py"):
            shutil.copy(Path(__file__).with_name("support") / name, project.path)

    def revisions(self, old, new):
        usual = {"KERNEL": 2e-3, "HOST": LAUNCH, "BYTES": 2**20}
        for tag, values in (("old", old), ("new", new)):
            self.project.write("toy.py", f"globals().update({usual | values})")
            self.project.commit(tag)

    def report(self, *args, code=0, env=(), **machine):
        env = plug_in(self.folder, **machine) | dict(env)
        return self.project.report(*args, *QUICK, code=code, env=env)

    def compare(self, *args, **options):
        (case,) = self.report("compare", "old", "new", *args, **options)["cases"]
        return case


@pytest.fixture
def plain(project, tmp_path):
    project.suite(PLAIN.format(""))
    return Workstation(project, tmp_path / "gpu")


@pytest.fixture
def harness(project, torch_cache, tmp_path):
    project.write("requirements.txt", "torch==2.16.0")
    project.settings(requirements=["torchvision", "numpy", "setuptools"])
    project.suite(HARNESS)
    station = Workstation(project, tmp_path / "gpu")
    station.revisions({"KERNELS": {"mm": 4e-3}}, {"KERNELS": {"mm": 4e-3, "copy_": 2e-3}})
    return station


@pytest.mark.smoke
def test_a_slower_kernel_is_found_with_the_gpus_own_time_and_the_card(plain):
    plain.revisions({}, {"KERNEL": 3e-3})
    case = plain.compare(code=1)
    assert (case["before"], case["after"]) == approx((2e-3, 3e-3), rel=0.03)
    assert case["gpu_seconds"] == approx([2e-3, 3e-3])
    assert "GPU time 2.00 ms to 3.00 ms: the change is in the kernels" in plain.project.last.text
    assert "GPU: Sim A100." in plain.project.last.text
    assert case["gpu"] == {
        **{"name": "Sim A100", "uuid": f"GPU-{uuid(0)}", "driver": "580.65.06"},
        **{"sm_clock_mhz": [1410, 1410], "memory_clock_mhz": [1215, 1215]},
        **{"temperature_c": [61, 61], "power_w": [250.5, 250.5]},
        **{"redone_pairs": 0, "disturbed_pairs": 0, "throttling": [], "other_processes": 0},
    }
    assert not (plain.folder / "stopped with a queue").exists()


def test_without_synchronization_compare_misses_it_and_turns_overlap(plain):
    plain.revisions({}, {"KERNEL": 3e-3})
    case = plain.compare(synchronizes=False)
    assert (case["verdict"], case["after"]) == ("same", approx(LAUNCH, rel=0.03))
    assert (plain.folder / "stopped with a queue").exists()


def test_a_pytest_suite_is_timed_with_its_kernels(bare, tmp_path):
    station = Workstation(bare, tmp_path / "gpu")
    bare.write("test_speed.py", TESTS)
    station.revisions({}, {"KERNEL": 20e-3})
    words = ["--writable", station.folder, *QUICK, "--", "pytest"]
    (case,) = bare.report("compare", "old", "new", *words, code=1, env=plug_in(station.folder))[
        "cases"
    ]
    assert case["after"] > 5e-3 and case["gpu_seconds"][1] > 19e-3
    assert case["gpu"]["name"] == "Sim A100"


def test_slower_launching_is_told_from_a_slower_kernel(plain):
    plain.revisions({}, {"HOST": 1e-3})
    case = plain.compare(code=1)
    assert (case["after"], case["gpu_seconds"]) == (approx(3e-3, rel=0.03), approx([2e-3, 2e-3]))
    assert "the change is on the host" in plain.project.last.text


@pytest.mark.parametrize("code", ["torch.cuda.is_available()", "torch.cuda.init()"])
def test_a_suite_that_starts_the_driver_on_import_keeps_its_cases(plain, code):
    plain.project.suite(PLAIN.format(code))
    plain.revisions({}, {})
    assert plain.compare()["after"] == approx(2e-3, rel=0.03)
    assert "spawned as a fresh" in plain.project.last.text


@pytest.mark.parametrize(
    ("machine", "code"),
    [
        ({"exclusive": True}, ""),
        ({"exclusive": True}, "torch.cuda.init()"),
        ({"memory": 3 * 2**19}, ""),
        ({"memory": 2**21 + 1}, ""),
    ],
    ids=["exclusive", "exclusive, and taken on import", "small", "nearly full"],
)
def test_sides_that_cannot_share_the_card_run_one_after_the_other(plain, machine, code):
    plain.project.suite(PLAIN.format(code))
    plain.revisions({}, {"KERNEL": 3e-3})
    assert plain.compare(code=1, **machine)["ratio"] == approx(1.5, rel=0.03)
    assert "can't share the GPU, so they ran one after the other" in plain.project.last.text


def test_a_side_that_runs_out_of_memory_by_itself_fails(plain):
    plain.revisions({}, {"BYTES": 2**31})
    case = plain.compare(code=3)
    assert case["verdict"] == "failed"
    assert "CUDA out of memory" in case["reason"]
    assert case["reason"].startswith("new")


@pytest.mark.parametrize(
    ("machine", "redone", "mark"),
    [
        ({"throttled_readings": 1}, 1, None),
        ({"throttled_readings": 10**6}, 3, "the GPU was throttled (thermal slowdown)"),
        ({"throttled_readings": 1, "throttled_by": "SwPowerCap"}, 0, "throttled (power cap)"),
        ({"strangers": [1]}, 3, "the GPU was shared with another process"),
        ({"strangers": [1], "pid_offset": 10**7}, 3, "the GPU was shared with another process"),
        ({"pid_offset": 10**7}, 0, None),
    ],
    ids=["hot once", "hot", "capped", "a stranger", "a stranger, from a container", "a container"],
)
def test_a_disturbed_pair_is_redone_and_then_marked(plain, machine, redone, mark):
    plain.revisions({}, {})
    gpu = plain.compare(**machine)["gpu"]
    assert (gpu["redone_pairs"], bool(gpu["disturbed_pairs"])) == (redone, bool(mark))
    assert ((mark or "the GPU was") in plain.project.last.text) == bool(mark)


@pytest.mark.parametrize(
    ("options", "env"), [(["--device=cuda:1"], {}), ([], {"CUDA_VISIBLE_DEVICES": "1"})]
)
def test_a_plain_benchmark_runs_on_the_chosen_card_and_that_one_is_recorded(plain, options, env):
    plain.project.suite(
        PLAIN.format("").replace("(self):", "(self, device):")
        + "    params, param_names = ['cuda'], ['device']\n"
    )
    plain.revisions({}, {})
    gpu = plain.compare(*options, env=env, strangers=[1])["gpu"]
    assert (gpu["name"], gpu["uuid"], gpu["other_processes"]) == ("Sim L4", f"GPU-{uuid(1)}", 0)


def test_run_stores_the_kernels_time_and_the_card_and_without_synchronization_does_not(plain):
    plain.revisions({}, {"KERNEL": 3e-3})
    project = plain.project
    for synchronizes, seconds in ((False, [LAUNCH, LAUNCH]), (True, [2e-3, 3e-3])):
        shutil.rmtree(project.path / "results", ignore_errors=True)
        env = plug_in(plain.folder, synchronizes=synchronizes)
        project.torchpace("run", "old", "new", *QUICK, env=env)
        rows = list(map(json.loads, project.torchpace("export", "--format=jsonl").out.splitlines()))
        rows.sort(key=lambda row: row["gpu_seconds"])
        assert [row["value"] for row in rows] == approx(seconds, rel=0.03)
    assert [(row["gpu"], row["gpu_seconds"]) for row in rows] == [
        ("Sim A100", 2e-3),
        ("Sim A100", 3e-3),
    ]


@pytest.mark.xdist_group("torch")
def test_explain_gives_an_extra_kernel_its_time_and_without_synchronization_does_not(harness):
    (case,) = harness.report("explain", "old", "new", *ON_THE_GPU, exclusive=True)["cases"]
    assert (case["before"], case["after"]) == approx((4e-3, 6e-3), rel=0.03)
    assert case["gpu_seconds"] == approx([4e-3, 6e-3])
    assert [(one["name"], one["change"]) for one in case["operators"]] == [("aten::copy_", "new")]
    assert [one["name"] for one in case["kernels"]] == ["copy__kernel"]  # and not the range
    assert case["operators"][0]["delta_seconds"] == approx(2e-3, rel=0.03)

    (case,) = harness.report("explain", "old", "new", *ON_THE_GPU, synchronizes=False)["cases"]
    assert case["after"] - case["before"] == approx(LAUNCH, rel=0.03)
    assert case["operators"][0]["delta_seconds"] < 2e-3 / 10


@pytest.mark.xdist_group("torch")
def test_stock_asv_run_times_the_kernels_and_without_synchronization_does_not(harness):
    project = harness.project
    for synchronizes, seconds in ((True, 6e-3), (False, 2 * LAUNCH)):
        env = plug_in(harness.folder, synchronizes=synchronizes)
        project.asv("run", "new^!", *ON_THE_GPU, env=env)
        (path,) = project.result_files()
        (value,) = (
            v for name, v in project.values(path).items() if "'cuda'" in name and "time_inf" in name
        )
        assert value == approx(seconds, rel=0.03)


@pytest.mark.xdist_group("torch")
def test_a_driver_that_is_too_old_fails_the_gpus_cases_only(harness):
    machine = {"cuda": 12020, "has_nvml": False}  # or another build would be sought, on the network
    cpu, cuda = harness.report("compare", "old", "new", "-b", "time_inference", code=3, **machine)[
        "cases"
    ]
    assert cpu["verdict"] == "same"
    assert cuda["verdict"] == "failed"
    assert "The NVIDIA driver on your system is too old" in cuda["reason"]
