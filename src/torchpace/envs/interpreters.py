"""Finding an interpreter that already exists, and what is installed in it. It is only read."""

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from .._util.errors import TorchpaceError
from .._util.masking import masked
from .._util.text import one_line
from .._util.tools import run_tool

MIN_VERSION = (3, 10)
TIMEOUT = 20
REMEDY = "Name a Python 3.10 or later, or the folder of a virtualenv or a conda environment."

_DESCRIBE_ITSELF = """
import sys
sys.path[:] = filter(None, sys.path)
import json, platform
from importlib.metadata import distributions
packages = [(own["Name"], own["Version"]) for one in distributions() if (own := one.metadata)]
print()
sites = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
print(json.dumps([sys.executable, sys.prefix, platform.python_version(), packages, sites]))
"""
_ACTIVATE = 'for script; do . "$script"; done >/dev/null 2>&1; env -0'


@dataclass(frozen=True)
class Interpreter:
    python: Path
    packages: Mapping[str, str]
    """With Python's own version, and in a conda environment what is no Python package."""
    variables: Mapping[str, str]
    """Those that activating its environment would set."""
    search_path: Sequence[str]
    """What it takes from PYTHONPATH."""
    sites: Sequence[Path] = ()

    def emptied(self) -> "Interpreter":
        return Interpreter(self.python, {"python": self.packages["python"]}, {}, [])


def find_interpreter(typed: str) -> Interpreter:
    """`typed` is a path, a folder, a program on PATH, or as in asv `same` for this Python."""
    python = _locate(typed)
    printed = _run(typed, [python, "-V"]).strip()
    if not (version := re.match(r"Python ((\d+)\.(\d+)\S*)", printed.rpartition("\n")[2])):
        raise TorchpaceError(f"{typed} is no Python. {REMEDY}")
    if (int(version[2]), int(version[3])) < MIN_VERSION:
        raise TorchpaceError(f"{typed} is Python {version[1]}, which is too old. {REMEDY}")
    search_path = _search_path(python)
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(search_path)}
    printed = _run(typed, [python, "-B", "-W", "ignore", "-c", _DESCRIBE_ITSELF], env).strip()
    try:
        executable, prefix, own_version, found, sites = json.loads(printed.rpartition("\n")[2])
    except (ValueError, TypeError):
        detail = one_line(masked(printed)[-300:]) or "it printed nothing"
        raise TorchpaceError(f"{typed} doesn't work as a Python ({detail}). {REMEDY}") from None
    # Of two installed copies, the first on the path is the one that is imported.
    packages = {str(canonicalize_name(name)): str(own) for name, own in reversed(found) if name}
    packages = {**_conda_packages(Path(prefix)), **packages, "python": own_version}
    # A shim, such as pyenv's, may choose another Python in another folder.
    variables = _activation(Path(prefix))
    return Interpreter(Path(executable), packages, variables, search_path, [*map(Path, sites)])


def find_python(version: str) -> str:
    """The interpreter of a version such as `3.11`, outside any virtualenv."""
    if (numbers := re.match(r"(\d+)\.(\d+)", version)) and (
        tuple(map(int, numbers.groups())) < MIN_VERSION
    ):
        raise TorchpaceError(f'Python {version} is too old. Name 3.10 or later under "pythons".')
    if version == "{}.{}".format(*sys.version_info):
        return os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    found = run_tool([find_uv_bin(), "python", "find", "--system", "--no-project", version])
    if found.returncode:
        raise TorchpaceError(
            f'Python {version} was not found. Install it, or change "pythons" in asv.conf.json.'
        )
    return os.path.realpath(found.stdout.strip())


def _locate(typed: str) -> Path:
    # Links stay as they are: a virtualenv's Python is a link to one outside it.
    path = Path(sys.executable if typed == "same" else typed).expanduser().absolute()
    if typed and path.is_dir():
        inside = (path / name for name in ("bin/python", "bin/python3", "python", "python3"))
        if found := next((file for file in inside if file.is_file()), None):
            return found
        if (path / "bin/python").is_symlink():
            raise TorchpaceError(f"The Python that {typed} was made from has gone. Make it anew.")
        raise TorchpaceError(f"The folder {typed} has no bin/python. {REMEDY}")
    if program := str(path) if path.is_file() else shutil.which(typed):
        return Path(program).absolute()
    raise TorchpaceError(f"There is no file, folder or program {typed!r}. {REMEDY}")


def _run(typed: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> str:
    too_long = TorchpaceError(f"{typed} gave no answer in {TIMEOUT} s. {REMEDY}")
    try:
        return run_tool(command, env=env, timeout=(TIMEOUT, too_long), interleaved=True).stdout
    except OSError as error:
        raise TorchpaceError(f"{typed} can't be run ({error.strerror}). {REMEDY}") from None


def _search_path(python: Path) -> list[str]:
    """Without the place of torchpace's own dependencies, which are not another Python's."""
    entries = [os.path.realpath(e) for e in os.environ.get("PYTHONPATH", "").split(os.pathsep) if e]
    asv = find_spec("asv")
    own = asv and str(Path(str(asv.origin)).resolve().parents[1])
    return [entry for entry in entries if entry != own or python == Path(sys.executable)]


def _conda_packages(prefix: Path) -> dict[str, str]:
    """Such as MKL and the CUDA libraries, which matter as much as any Python package."""
    names = (path.stem.rsplit("-", 2) for path in prefix.glob("conda-meta/*-*-*.json"))
    return {canonicalize_name(name): version for name, version, _ in names if name[0] != "_"}


def _activation(prefix: Path) -> dict[str, str]:
    if not (prefix / "conda-meta").is_dir():
        return {"VIRTUAL_ENV": str(prefix)} if (prefix / "pyvenv.cfg").exists() else {}
    variables = {"CONDA_PREFIX": str(prefix)}
    if (state := prefix / "conda-meta" / "state").is_file():  # from `conda env config vars set`
        variables |= json.loads(state.read_bytes()).get("env_vars", {})
    if scripts := sorted(prefix.glob("etc/conda/activate.d/*.sh")):
        path = f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        before = {**os.environ, **variables, "PATH": path}
        printed = _run(str(prefix), ["bash", "-c", _ACTIVATE, "activate", *scripts], before)
        for name, _, value in (entry.partition("=") for entry in printed.split("\0")[:-1]):
            if value != before.get(name) and name not in ("_", "SHLVL", "PWD", "OLDPWD"):
                variables[name] = value
    return variables
