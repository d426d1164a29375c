"""What the host makes of a machine's GPUs: `doctor`, the card's name, and the build of torch."""

from dataclasses import replace
from pathlib import Path

import pytest
import simulated_nvml
from simulated_gpu import plug_in, uuid

from torchpace._util.errors import BuildError
from torchpace.actions import doctor
from torchpace.config.load import load_config
from torchpace.envs.installer import Installer
from torchpace.envs.requirements import Requirements
from torchpace.envs.resolution import Gpu, mismatch
from torchpace.envs.virtualenvs import Environments
from torchpace.machine import gpus

BUILDS = {
    None: ["nvidia-cuda-runtime==13.0.96", "torch==2.16.0"],
    "cu126": ["nvidia-cuda-runtime-cu12==12.6.77", "torch==2.16.0+cu126"],
}


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    def install(**machine):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setenv("SIMULATED_GPU", plug_in(tmp_path, **machine)["SIMULATED_GPU"])
        simulated_nvml.install(monkeypatch.setattr)

    return install


@pytest.fixture
def obtain(tmp_path, monkeypatch):
    """Returns the arguments of uv's install. The index has what is in BUILDS."""
    monkeypatch.setenv("TORCHPACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    installs = []

    def uv(self, *args, stdin=""):
        backend = args[args.index("--torch-backend") + 1] if "--torch-backend" in args else None
        if args[0] == "venv":
            (tmp_path / args[-1]).mkdir()
        elif args[1] == "install":
            installs.append((backend, stdin.split()))
        elif backend not in BUILDS:
            raise BuildError("uv says: there is no version of torch==2.16.0")
        else:
            Path(args[args.index("--output-file") + 1]).write_text("\n".join(BUILDS[backend]))

    def run(**changes):
        config = replace(load_config(Path("asv.conf.json"), required=False), **changes)
        Environments(config, "python").obtain(Requirements(requirements=["torch"]), "main").close()

    monkeypatch.setattr(Installer, "_uv", uv)
    monkeypatch.setattr("torchpace.envs.installer.pip_settings", dict)
    run.installs = installs
    return run


@pytest.mark.parametrize(
    ("machine", "backend"),
    [
        ({}, None),
        ({"cards": []}, None),
        ({"driver": "535.104.05", "cuda": 12020}, "cu126"),
        ({"capability": (7, 0)}, "cu126"),
        ({"capability": (12, 0)}, None),
    ],
    ids=["A100", "no card", "an old driver", "V100", "Blackwell"],
)
def test_the_build_of_torch_fits_the_driver_and_the_card(simulate, obtain, machine, backend):
    simulate(**machine)
    obtain()
    assert obtain.installs == [(backend, BUILDS[backend])]


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({"driver": "470.82", "cuda": 11040}, "needs a newer driver than 470.82, 580 or later"),
        ({"capability": (3, 7)}, "has no kernels for Sim A100, of compute capability 3.7"),
    ],
)
def test_where_no_build_fits_that_is_said_before_any_download(
    simulate, obtain, caplog, machine, reason
):
    simulate(**machine)
    with pytest.raises(BuildError, match=reason):
        obtain(needs_cuda=True)
    assert obtain.installs == []
    obtain()  # the cases on the CPU can still run
    assert reason in caplog.text
    assert len(obtain.installs) == 1


@pytest.mark.parametrize(
    ("torch", "cuda", "capability", "said"),
    [
        ("2.10.0", "12.8", (7, 0), None),
        ("2.11.0", "12.8", (7, 0), "of compute capability 7.0"),
        ("2.16.0", "13.2", (9, 0), "(torch 2.14 is the last with a build that fits)"),
    ],
)
def test_what_a_release_has_dropped_is_known(torch, cuda, capability, said):
    pins, gpu = [f"torch=={torch}", f"cuda-toolkit=={cuda}.1"], Gpu("a", capability, "570", (12, 8))
    assert (reason := mismatch(pins, gpu)) == said or reason.endswith(said)


def remedies(number=0):
    return {finding.topic: finding.remedy for finding in doctor.gpu(number) if finding.remedy}


def test_doctor_has_nothing_to_say_against_a_quiet_card(simulate):
    simulate()
    assert remedies() == {}
    facts = {finding.topic: finding.fact for finding in doctor.gpu(1)}
    assert facts["in use"] == f"Sim L4, GPU-{uuid(1)}, 1410 MHz, 61 °C, 250 W"


@pytest.mark.parametrize(
    ("machine", "topic", "remedy"),
    [
        ({"throttled_readings": 9}, "throttled", "cooling"),
        ({"strangers": [7]}, "shared", "Stop them"),
        ({"display": True}, "display", "desktop"),
        ({"exclusive": True}, "compute mode", "nvidia-smi -c DEFAULT"),
        ({"persistent": False}, "persistence", "nvidia-smi -pm 1"),
        ({"driver": "535.1", "cuda": 12020}, "torch", "older CUDA"),
    ],
)
def test_doctor_names_each_source_of_noise_with_its_remedy(simulate, machine, topic, remedy):
    simulate(**machine)
    assert list(remedies()) == [topic]
    assert remedy in remedies()[topic]


def test_doctor_counts_gpus_as_torch_does(simulate, monkeypatch):
    simulate()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert "among those in CUDA_VISIBLE_DEVICES=1" in remedies(1)["gpu"]
    assert remedies(0) == {}


@pytest.mark.parametrize(
    ("listed", "name"),
    [
        (f"GPU-{uuid(1)},0", "Sim L4"),
        ("GPU-00000001", "Sim L4"),
        (simulated_nvml.SLICE, "Sim A100 MIG 1g.10gb"),
    ],
)
def test_a_card_or_a_slice_is_found_by_its_uuid(simulate, monkeypatch, listed, name):
    simulate()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    card = gpus.chosen_card(0)
    assert (card.name, card.state().temperature_c) == (name, 61)


def test_an_amd_gpu_is_seen(simulate, monkeypatch, tmp_path):
    simulate(cards=[])
    for node, target in enumerate([0, 90010]):
        (tmp_path / str(node)).mkdir()
        (tmp_path / str(node) / "properties").write_text(
            f"simd_count 4\ngfx_target_version {target}\n"
        )
    monkeypatch.setattr(gpus, "AMD_NODES", tmp_path)
    assert gpus.gpu_facts()["gpus"] == ["AMD gfx90a"]
    assert "run with a ROCm build" in next(doctor.gpu(0)).fact
