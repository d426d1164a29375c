"""Hardware, versions and sources of noise, each with its remedy."""

import os
import platform
import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil
from asv.util import get_cpu_info

from .._util.files import TemporaryFolder
from .._util.limits import usable_cores
from .._util.text import plural, shown
from ..config import Config
from ..config.load import load_config
from ..config.settings import Settings
from ..envs.cache import Cache, disk_usage
from ..envs.requirements import versions_of
from ..envs.resolution import CUDA_BUILDS, this_gpu
from ..envs.virtualenvs import pins_of
from ..history.asv_files import Damaged, machine_name, read_results, result_paths
from ..machine import gpus
from ..machine.hardware import system_memory
from ..sandbox.project_files import ProjectFiles
from ..sandbox.sandbox import REMEDY_FOR_NONE, NoSandbox, Sandbox

RELEASE_BYTES = 6 * 10**9
"""A CUDA build of torch with its libraries, installed."""
CPU = Path("/sys/devices/system/cpu")


@dataclass(frozen=True)
class Finding:
    topic: str
    fact: str
    remedy: str | None = None


def doctor(path: Path) -> list[Finding]:
    config = load_config(path, required=False)
    return [
        *hardware(config.settings),
        *gpu(config.settings.gpu),
        *software(config),
        sandbox(),
        *noise(psutil.cpu_percent(0.5), timing_spread(), CPU),
        *(stored_results(config.results_dir) if path.exists() else []),
    ]


def hardware(settings: Settings) -> Iterator[Finding]:
    yield Finding("machine", f"{machine_name()}, {platform.system()} {platform.release()}")
    cores = usable_cores()
    crowded = f"The `threads` setting is {settings.threads}. Lower it to {cores} or less."
    yield Finding(
        "cpu",
        f"{get_cpu_info()}, {plural(cores, 'core')}",
        crowded if settings.threads > cores else None,
    )
    memory = system_memory()
    yield Finding(
        "memory",
        f"{memory.available / 1e9:.1f} of {memory.total / 1e9:.1f} GB available",
        "Close other programs, or keep to `small` cases." if memory.available < 4e9 else None,
    )


def gpu(number: int) -> Iterator[Finding]:
    """`number` is the `gpu` setting."""
    if not (cards := gpus.cards()):
        amd = ", ".join(gpus.amd_gpus())
        fact = f"{amd}: `cuda` cases run with a ROCm build of torch, and are not monitored"
        yield Finding("gpu", fact if amd else "no NVIDIA GPU or driver: `cuda` cases are skipped")
        return
    names = ", ".join(f"{index}: {card.name}" for index, card in enumerate(cards))
    yield Finding("gpu", f"{names}; driver {gpus.driver()}")
    if (card := gpus.chosen_card(number)) is None:
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        among = "" if listed is None else f", among those in CUDA_VISIBLE_DEVICES={listed}"
        yield Finding(
            "gpu", f"the `gpu` setting is {number}", f"There is no such GPU. Count from 0{among}."
        )
        return
    state = card.state()
    readings = {"MHz": state.sm_clock_mhz, "°C": state.temperature_c, "W": state.power_w}
    now = "".join(f", {value:.0f} {unit}" for unit, value in readings.items() if value)
    yield Finding("in use", f"{card.name}, {card.uuid}{now}")
    if (own := this_gpu(number)) and (reason := own.why_not(CUDA_BUILDS[0])):
        remedy = "Environments that torchpace builds get an older CUDA if the release has one."
        yield Finding("torch", f"PyPI's newest build {reason}", f"{remedy} Check existing ones.")
    for reason in state.throttling:
        heat = (
            "Improve its cooling." if "thermal" in reason else "Check its power supply and limit."
        )
        yield Finding(
            "throttled", reason, f"{heat} Or lock a lower clock: `sudo nvidia-smi -lgc MHZ`."
        )
    if state.pids:
        remedy = "Stop them, or choose another GPU with the `gpu` setting."
        yield Finding(
            "shared", f"other processes compute on it: {', '.join(map(str, state.pids))}", remedy
        )
    if card.setting("DisplayActive"):
        yield Finding(
            "display", "this GPU drives a screen", "Measure on another, or log out of the desktop."
        )
    if card.setting("ComputeMode"):
        remedy = "The sides can't take turns on it. `sudo nvidia-smi -c DEFAULT` lets them."
        yield Finding("compute mode", "exclusive to one process, or prohibited", remedy)
    if any("cuda-mps" in (one.info["name"] or "") for one in psutil.process_iter(["name"])):
        remedy = "Ending a run with kernels in its queue can hang its other clients. Turn it off."
        yield Finding("MPS", "NVIDIA's multi-process service is running", remedy)
    if card.setting("PersistenceMode") == 0:
        remedy = "The driver is loaded anew for each pair. `sudo nvidia-smi -pm 1` keeps it."
        yield Finding("persistence", "off", remedy)


def software(config: Config) -> Iterator[Finding]:
    tools = ", ".join(f"{name} {version(name)}" for name in ("torchpace", "asv", "uv"))
    yield Finding("versions", f"Python {platform.python_version()}, {tools}")
    git = shutil.which("git")
    yield Finding("git", git or "not found", None if git else "Install git: revisions need it.")
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    remedy = "Install g++ or set CXX. Until then `compile*` and the CPU's `legacy-old` are skipped."
    yield Finding("compiler", compiler or "no C++ compiler", None if compiler else remedy)

    root, settings = config.cache_dir, config.settings
    entries = Cache(root, settings.cache_size).complete_entries()
    torches = sorted({versions_of(pins_of(entry)).get("torch", "") for entry in entries} - {""})
    held = f"{disk_usage(root) / 1e9:.1f} of {settings.cache_size / 1e9:.0f} GB in {root}"
    yield Finding("cache", held + (f", with torch {', '.join(torches)}" if torches else ""))
    free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
    remedy = "A torch release takes up to 6 GB. Free some, or move the cache with TORCHPACE_CACHE."
    yield Finding("disk", f"{free / 1e9:.0f} GB free", remedy if free < 2 * RELEASE_BYTES else None)


def sandbox() -> Finding:
    with TemporaryFolder() as project:
        try:
            with closing(Sandbox(ProjectFiles(project, Path()))) as tried:
                return Finding("sandbox", tried.protection)
        except NoSandbox as error:
            return Finding("sandbox", error.protection, REMEDY_FOR_NONE)


def noise(busy_percent: float, spread: float, cpu: Path) -> Iterator[Finding]:
    remedy = "Stop other programs while you measure."
    yield Finding(
        "load", f"the CPUs are {busy_percent:.0f}% busy", remedy if busy_percent > 10 else None
    )
    remedy = "Stock asv will flag changes that aren't there. `torchpace compare` cancels drift."
    fact = f"a fixed loop's time varies by {spread:.1%} over a second"
    yield Finding("drift", fact, remedy if spread > 0.03 else None)
    if governor := _read(cpu / "cpu0/cpufreq/scaling_governor"):
        remedy = "Hold the clock steady: `sudo cpupower frequency-set -g performance`."
        yield Finding("governor", governor, None if governor == "performance" else remedy)
    for switch, on in (("intel_pstate/no_turbo", "0"), ("cpufreq/boost", "1")):
        if _read(cpu / switch) == on:
            remedy = f"The clock follows the temperature. Write {1 - int(on)} to {cpu / switch}."
            yield Finding("turbo", "on", remedy)
    if _read(cpu / "smt/active") == "1":
        remedy = f"A busy sibling thread slows a core. Write `off` to {cpu / 'smt/control'}."
        yield Finding("smt", "on", remedy)
    with suppress(AttributeError, OSError):
        battery = psutil.sensors_battery()
        if battery and not battery.power_plugged:
            yield Finding("power", "on battery", "Plug in: the clock drops to save power.")


def stored_results(results_dir: Path) -> Iterator[Finding]:
    paths = list(result_paths(results_dir))
    yield Finding("results", f"{plural(len(paths), 'file')} in {shown(results_dir)}/")
    for path in paths:
        try:
            read_results(path)
        except Damaged:
            remedy = "Restore it, or measure that revision again, which sets the file aside."
            yield Finding("results", f"{shown(path)} is damaged", remedy)


def timing_spread() -> float:
    """From the 10th to the 90th percentile of a 10 ms loop's time, over its median."""
    seconds = []
    for _ in range(100):
        start = time.perf_counter()
        sum(range(600_000))
        seconds.append(time.perf_counter() - start)
    deciles = statistics.quantiles(seconds, n=10)
    return (deciles[-1] - deciles[0]) / deciles[4]


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None
