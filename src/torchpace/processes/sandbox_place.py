"""Where the user's own program runs: a sandbox, and the variables that lead into it."""

import json
import logging
import os
import shlex
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..protocol import env_vars
from ..sandbox.project_files import ProjectFiles
from ..sandbox.sandbox import Sandbox
from .target import Target

logger = logging.getLogger(__name__)

OFFLINE = {
    "WANDB_MODE": "offline",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "offline",
    "DVC_STUDIO_OFFLINE": "true",
}
"""For experiment trackers. MLflow is local unless it is given an address."""
OF_THE_ENVIRONMENT = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX")


class Place:
    def __init__(
        self, target: Target, files: ProjectFiles, leases: ExitStack, subject: str
    ) -> None:
        """It takes over `leases`, which keep the revision's files. `subject` names the program."""
        target.bytecode.mkdir(parents=True, exist_ok=True)
        sandbox = Sandbox(files, [target.bytecode.resolve()], target.environ())
        self.sandbox = leases.enter_context(closing(sandbox))
        self.target = _in_sandbox(target, sandbox)
        self.close = leases.pop_all().close
        _announce(subject, sandbox.protection)


@cache
def _announce(subject: str, protection: str) -> None:
    logger.info(f"{subject} runs many times. Its sandbox is {protection}.")


def _in_sandbox(target: Target, sandbox: Sandbox) -> Target:
    # uv would point the real environment's editable install at a copy.
    defaults = OFFLINE if sandbox.is_overlay else OFFLINE | {"UV_NO_SYNC": "1"}
    variables = defaults | {
        name: value if name in OF_THE_ENVIRONMENT else sandbox.from_project(value)
        for name, value in os.environ.items()
    }
    variables |= {name: sandbox.from_checkout(value) for name, value in target.variables.items()}
    variables |= sandbox.cache_variables
    variables[env_vars.CHECKOUT] = str(sandbox.root)
    variables["PWD"] = str(sandbox.root / sandbox.files.folder)
    variables["PYTHONPYCACHEPREFIX"] = _own_bytecode(target, sandbox)
    variables["PYTHONDONTWRITEBYTECODE"] = ""
    # A build goes by its source's path and time, so one side would load the other's.
    variables["TORCH_EXTENSIONS_DIR"] = str(sandbox.scratch / "extensions")
    variables["NUMBA_CACHE_DIR"] = str(sandbox.scratch / "numba")
    variables.pop(env_vars.IMPORTS, None)
    if order := _import_order(target.variables, sandbox):
        variables[env_vars.IMPORTS] = json.dumps(order)
    programs = [*_python_as_the_target(target, sandbox), *target.programs]
    return replace(target, variables=variables, programs=programs)


def _import_order(variables: Mapping[str, str], sandbox: Sandbox) -> dict[str, object]:
    given = json.loads(variables.get(env_vars.IMPORTS, "{}"))
    if "checkout" not in given and sandbox.is_overlay:
        return {}
    order: dict[str, object] = {"repo": str(sandbox.files.project), "checkout": str(sandbox.root)}
    order |= {
        key: [*map(sandbox.from_checkout, given.get(key, []))] for key in ("first", "packages")
    }
    # With a suite, a path that the program adds is kept from leading to the user's own files.
    return order if sandbox.is_overlay else order | {"suite": str(sandbox.root)}


def _own_bytecode(target: Target, sandbox: Sandbox) -> str:
    """Two revisions' files have one path, so only the environment's bytecode can be shared."""
    own = sandbox.scratch / "bytecode"
    shared = target.bytecode
    programs = [target.python.resolve().parent, target.python.parent, *target.programs]
    for library in sorted({(folder.parent / "lib").relative_to("/") for folder in programs}):
        if not (own / library).resolve().is_relative_to(own):
            continue
        (shared / library).mkdir(parents=True, exist_ok=True)
        (own / library).parent.mkdir(parents=True, exist_ok=True)
        (own / library).symlink_to(shared / library)
    return str(own)


def _python_as_the_target(target: Target, sandbox: Sandbox) -> list[Path]:
    """Beside a python3.12, `python` may be missing or another. A link would lose a venv."""
    folder = sandbox.scratch / "bin"
    folder.mkdir(exist_ok=True)
    for name in ("python", "python3"):
        if target.python.with_name(name).resolve() != target.python.resolve():
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(target.python))} "$@"\n')
            (folder / name).chmod(0o755)
    return [folder]
