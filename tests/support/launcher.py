"""Runs `torchpace` and `asv` as forks of a process that has imported them, to save a second."""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from importlib import import_module
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

from torchpace.envs.installer import Installer

PROGRAMS = {"torchpace": "torchpace.cli", "asv": "asv.main"}
ACTIONS = [f"torchpace.actions.{name}" for name in ("compare", "bisect", "record", "rank")]
# Not the plugin: importing that changes asv, also for a config that doesn't name it.
PRELOADED = [
    *[*PROGRAMS.values(), *ACTIONS, "torchpace.dashboard.pages", "torchpace.report.summaries"],
    *["torchpace.report.terminal", "rich.progress", "_pytest.config", "asv_runner.discovery"],
    *["launcher", "in_process"],
]

if os.environ.get("PIP_CONFIG_FILE") == os.devnull:  # in the fork server, once for all commands
    import_module("torchpace._util.tools").pip_settings()

QUICKER = {
    # On scripted clocks, a new fork server for each pair would only take time.
    "processes.server_pool.CHEAP_START": 0,
    "samplers.turn_plan.SECONDS_PER_SIDE": 0.01,
    "samplers.turn_plan.WATCH_SECONDS": 0.02,
    "samplers.calls.PATIENCE": 0,  # beside other tests, calm rounds would not come
    "profilers.worker_profiler.SECONDS_PER_PAIR": 0,  # the fewest rounds will do
    "profilers.worker_profiler.SAMPLED_SECONDS": 0.4,
    "profilers.command_profiler.PAIRS": 2,
    "samplers.warm_up_runs.WHOLE_SECONDS": 0.5,
}
"""Constants that a forked command has in place of the usual. One run `afresh` has none of them."""

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(PRELOADED)


def launch(program, args, cwd, env):
    """Returns its exit code, output and errors."""
    paths = [str(Path(__file__).parent), *sys.path]  # the server would not find this module
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths)):
        forkserver.ensure_running()
    with tempfile.TemporaryDirectory() as folder:
        process = _context.Process(target=_main, args=(program, args, cwd, env, folder))
        process.start()
        process.join(600)
        process.kill()
        return process.exitcode, *(Path(folder, name).read_text() for name in "12")


def _main(program, args, cwd, env, folder):
    gc.freeze()  # a collection would copy every page of what was preloaded
    for descriptor in (1, 2):
        os.dup2(os.open(f"{folder}/{descriptor}", os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    multiprocessing.set_start_method(None, force=True)
    for name, value in QUICKER.items():
        patch(f"torchpace.{name}", value).start()  # which fails if it has moved
    Installer.install = _install
    if "WITHOUT_OVERLAY" in env:
        sandbox = import_module("torchpace.sandbox.sandbox").Sandbox
        why_not = sandbox._why_not
        sandbox._why_not = lambda self: "turned off" if self.is_overlay else why_not(self)
        patch("torchpace.sandbox.project_files.MAX_BYTES", 2 * 10**6).start()
    if "IN_PROCESS" in env:
        import_module("in_process").install()
    if file := env.get("TIME_RUNS_OUT_WITH"):
        threading.Thread(target=_run_out_of_time, args=[Path(file)], daemon=True).start()
    if "SIMULATED_GPU" in env:
        import_module("simulated_nvml").install()
        # Its scripts only sleep, so beside other tests they could seem to go by the clock.
        patch("torchpace.samplers.command_runs.CLOCK_BOUND", 0).start()
    sys.argv = [program, *args]
    sys.exit(import_module(PROGRAMS[program]).main())


def _install(self, python, pins, backend=None, compiled=True, usual=Installer.install):
    """Compiling all of torch takes longer than compiling what its tests import."""
    has_torch = any(pin.startswith("torch==") for pin in pins)
    usual(self, python, pins, backend, compiled and not has_torch)


def _run_out_of_time(file):
    """Once it exists, a day passes, and the timer of --total goes off."""
    while not file.exists():
        time.sleep(0.01)
    now = time.time
    time.time = lambda: now() + 24 * 3600
    signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)
