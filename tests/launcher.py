"""Runs `torchpace` and `asv` as forks of a process that has imported them, to save a second."""

import gc
import multiprocessing
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

PROGRAMS = {"torchpace": "torchpace.cli", "asv": "asv.main"}
# Not the plugin: importing that changes asv, also for a config that doesn't name it.
PRELOADED = [*PROGRAMS.values(), "torchpace.api.explain", "torchpace.dashboard.pages", "launcher"]

if os.environ.get("PIP_CONFIG_FILE") == os.devnull:  # in the fork server, once for all commands
    import_module("torchpace._util.tools").pip_settings()

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["__main__", *PRELOADED, "rich.progress", "torchpace.report.summaries"]
)


def launch(program, args, cwd, env):
    """Returns its exit code, output and errors."""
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
    # On scripted clocks, a new fork server for each pair would only take time.
    import_module("torchpace.measure.servers").CHEAP_START = 0
    import_module("torchpace.measure.profiles").SECONDS_PER_PAIR = 0  # the fewest rounds will do
    import_module("torchpace.measure.profiles").SAMPLED_SECONDS = 0.4
    import_module("torchpace.measure.commands.trials").WHOLE_SECONDS = 0.5
    import_module("torchpace.measure.commands.profiles").PAIRS = 2
    if "WITHOUT_OVERLAY" in env:
        sandbox = import_module("torchpace.sandbox.sandbox").Sandbox
        why_not = sandbox._why_not
        sandbox._why_not = lambda self: "turned off" if self.is_overlay else why_not(self)
        import_module("torchpace.sandbox.project_files").MAX_BYTES = 2 * 10**6
    if "SIMULATED_GPU" in env:
        import_module("simulated_nvml").install()
    sys.argv = [program, *args]
    sys.exit(import_module(PROGRAMS[program]).main())
