"""What a release of torchpace offers and writes, as plain data.

To freeze a release, copy the last one's `benchmarks` into a new folder of `fixtures`, and run
this file with the release's own Python: `RELEASE/.venv/bin/python tests/released.py FOLDER`.
"""

import dataclasses
import inspect
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import typer
from projects import BIN, Project
from uv import find_uv_bin

import torchpace
from torchpace import bench
from torchpace.cli.app import app
from torchpace.config.settings import Settings

SCRIPTED = {
    "compare": (["compare", "1.1.0", "2.0.0", "-b", "Toy", "--budget=1s"], 1),
    "bisect": (["bisect", "1.0.0", "2.0.0", "-b", "track_size", "--budget=1s"], 0),
    "rank": (["rank", "--modes=eager,fast", "-b", "Net", "--python", "../new"], 0),
    "sweep": (["compare", "1.1.0", "2.0.0", "-b", "Operators"], 1),
    "packages": (["bisect", "--pythons", "../old", "../new", "-b", "track_size"], 0),
}
"""Arguments and exit codes of the commands whose verdicts depend on no real clock."""
TIMED = {
    "explain": (["explain", "1.1.0", "2.0.0", "-b", "time_sort", "--budget=2s"], 0),
    "script": (["compare", "--commands", "python train.py 1", "python train.py 9"], 1),
}
TRAIN = """
import sys, time, torch

model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters())
for _ in range(30):
    time.sleep(int(sys.argv[1]) / 100)
    model(torch.ones(4)).sum().backward()
    optimizer.step()
"""
PROGRAMS = {"commands": {"hello": "echo hello"}}
EXPORT = ["export", "--format=jsonl", "-b", r"^(?!.*'op([2-9]|\d\d)')"]
"""With two of the sweep's cases."""
KEPT_CASES = 7
"""Of a report. That cuts only the sweep's."""


def surface():
    return {
        "commands": _commands(),
        "settings": list(Settings.model_fields),
        "bench": {name: _members(getattr(bench, name)) for name in bench.__all__},
        "python": {name: _members(getattr(torchpace, name)) for name in torchpace.__all__},
    }


def _commands():
    def name_of(parameter, command):
        arguments = [one for one in command.params if one.param_type_name != "option"]
        if parameter in arguments:
            return f"argument {arguments.index(parameter)}"
        return "/".join(parameter.opts)

    return {
        name: {
            name_of(one, command): [one.nargs, one.multiple, one.required] for one in command.params
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def _members(thing):
    if dataclasses.is_dataclass(thing) or inspect.isfunction(thing):
        return list(inspect.signature(thing).parameters)
    if inspect.isclass(thing):
        return [name for name in dir(thing) if name[0] != "_" and getattr(thing, name) is not None]
    return thing


def keys(value, path=""):
    """Each key of a JSON document, with the keys above it."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    if not isinstance(value, dict) or path.endswith(("packages.", "environment.", "counts.")):
        return set()
    return {
        key for name, item in value.items() for key in (path + name, *keys(item, f"{path}{name}."))
    }


def add_environments(workspace):
    """Makes `old` and `new` beside the workspace, with the first and the last release of toy."""
    uv = [find_uv_bin(), "--quiet", "--no-cache"]
    index = f"--default-index={workspace.config['torchpace']['index']}"
    for name, version in (("old", "1.0.0"), ("new", "2.0.0")):
        path = workspace.path.parent / name
        subprocess.run([*uv, "venv", "--python", sys.executable, path], check=True)
        install = ["pip", "install", index, "--python", path, f"toy=={version}"]
        subprocess.run([*uv, *install], check=True)


def freeze(folder, home):
    os.environ.update(
        HOME=str(home),
        PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}",
        TORCHPACE_CACHE=str(home / "cache"),
        TORCHPACE_MACHINE="box",
        TORCH_FOLDER=sysconfig.get_path("purelib"),
    )
    workspace = Project.with_releases(home / "workspace", home / "index")
    shutil.copytree(folder / "benchmarks", workspace.path / "benchmarks", dirs_exist_ok=True)
    add_environments(workspace)
    workspace.settings(**PROGRAMS)
    workspace.torchpace("run", "ALL", "--budget=1s", code=3, afresh=True)
    workspace.settings(commands={})
    scripts = Project.without_config(home / "scripts")
    scripts.write("train.py", TRAIN)

    documents = {"surface": surface()}
    for name, (arguments, code) in (SCRIPTED | TIMED).items():
        place = scripts if name == "script" else workspace
        documents[name] = place.report(*arguments, code=code, afresh=True)
        del documents[name]["cases"][KEPT_CASES:]
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document) + "\n")
    workspace.settings(**PROGRAMS)
    (folder / "export.jsonl").write_text(workspace.torchpace(*EXPORT, afresh=True).out)
    shutil.copytree(
        workspace.path / "results", folder / "results", ignore=shutil.ignore_patterns(".lock")
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        freeze(Path(sys.argv[1]).resolve(), Path(temporary))
