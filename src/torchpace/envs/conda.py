"""Conda environments: whether a revision has one, and making it. Virtualenvs go on top of them."""

import json
import logging
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import yaml

from .._util.errors import BuildError
from .._util.files import TemporaryFolder
from .._util.text import digest, without_colours
from .._util.tools import run_tool
from ..config import CONDA_TYPES, Config
from ..vcs.git import NamedCommit
from . import locks
from .cache import Lease, memoized
from .manifest import REQUIREMENTS
from .matrix import MatrixEntry
from .virtualenvs import Environments

logger = logging.getLogger(__name__)

PROGRAMS = ("micromamba", "mamba", "conda")
FORGE = "conda-forge"
FILES = ("environment.yml", "environment.yaml")
PIXI = ("pixi.lock", "pixi.toml", "pyproject.toml")
_PYTHON = re.compile(r"(\S+::)?python($|[ =<>!~])")


@dataclass(frozen=True)
class CondaRequirements:
    specs: list[str]
    """Such as `numpy=1.26`, or else the URLs of a whole environment."""
    channels: list[str] = field(default_factory=lambda: [FORGE])
    variables: dict[str, str] = field(default_factory=dict)


def obtain(config: Config, needs: CondaRequirements, label: str) -> Lease:
    def build(path: Path) -> None:
        logger.info(f"Making a conda environment for {label}; it is kept for later runs")
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as urls:
            if all("://" in spec for spec in needs.specs):
                urls.write("\n".join(["@EXPLICIT", *needs.specs, ""]))
                urls.flush()
                wanted = ["--file", urls.name]
            else:
                channels = (word for channel in needs.channels for word in ("--channel", channel))
                wanted = ["--override-channels", *channels, *needs.specs]
            create = [_program(), "create", "--yes", "--quiet", "--prefix", str(path), *wanted]
            _run(create, config)
        (path / "conda-meta" / "state").write_text(json.dumps({"env_vars": needs.variables}))

    if odd := [text for text in [*needs.specs, *needs.channels] if text.startswith("-")]:
        raise BuildError(f"{odd[0]!r} is no conda package or channel. Correct it.")
    environments = Environments(config, "conda")
    return environments.entry(environments.key(asdict(needs)), build)


def _run(command: Sequence[str], config: Config) -> str:
    name = Path(command[0]).name
    # Unregistered, it doesn't show in `conda env list`.
    variables = {"CONDA_REGISTER_ENVS": "false", "MAMBA_REGISTER_ENVS": "false"}
    too_long = BuildError(f'{name} took too long. Raise "install_timeout".')
    done = run_tool(command, env=os.environ | variables, timeout=(config.install_timeout, too_long))
    if done.returncode:
        said = without_colours(done.stdout + done.stderr)
        tail = "\n".join(said.strip().splitlines()[-15:])
        raise BuildError(f"{name} says:\n{tail}\nCorrect that, or use --python.")
    return done.stdout


def _program() -> str:
    names = [*PROGRAMS, *filter(None, map(os.environ.get, ("MAMBA_EXE", "CONDA_EXE")))]
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise BuildError(
        "it needs conda packages, and none of micromamba, mamba and conda is on the PATH. "
        "micromamba is one file: see https://mamba.readthedocs.io/en/latest/installation/"
        "micromamba-installation.html. Or name an environment that you have with --python."
    )


@dataclass(frozen=True)
class CondaPlan:
    needs: CondaRequirements
    for_pip: list[str] = field(default_factory=list)
    folder: str = ""
    """Of its file, in the revision."""


def conda_plan(
    config: Config, entry: MatrixEntry, revision: NamedCommit, folder: str, names: Sequence[str]
) -> CondaPlan | None:
    """`names` are the files in the project's `folder` of the revision."""
    is_conda = config.environment_type in CONDA_TYPES
    if not is_conda and _is_locked_by_pixi(config, names):
        return _from_pixi(config, revision, folder)
    found = _environment_file(config, revision, folder, names)
    if not (is_conda or found):
        return None
    name, text = found or ("", "{}")
    file = _parsed(text, posixpath.basename(name))
    dependencies = file.get("dependencies") or []
    specs = [str(one) for one in dependencies if not isinstance(one, dict)]
    tables = [one for one in dependencies if isinstance(one, dict)]
    if odd := [key for table in tables for key in table if key != "pip"]:
        raise BuildError(f"{name} has the section {odd[0]}. Only `pip` is known. Use --python.")
    own = [spec for spec in specs if _PYTHON.match(spec) and spec != "python"]
    if config.keys.get("pythons") or not own:
        specs = [f"python={entry.python}", *(s for s in specs if not _PYTHON.match(s))]
    if is_conda:
        matrix = {n: v for n, v in entry.requirements.items() if not n.startswith("pip+")}
        specs = [spec for spec in specs if not matrix.get(re.split("[ =<>!~]", spec)[0])]
        specs += [_spec(name, str(version or "")) for name, version in matrix.items()]
    channels = [*map(str, [*(file.get("channels") or []), *config.conda_channels]), FORGE]
    channels = [channel for channel in dict.fromkeys(channels) if channel != "nodefaults"]
    variables = {str(key): str(value) for key, value in (file.get("variables") or {}).items()}
    for_pip = [str(line) for table in tables for line in table["pip"] or []]
    return CondaPlan(
        CondaRequirements(specs, channels, variables), for_pip, posixpath.dirname(name)
    )


def _spec(name: str, version: str) -> str:
    """As in asv, 1.26 means any 1.26."""
    return f"{name}={version}" if version[:1].isdigit() else f"{name}{version}"


def _environment_file(
    config: Config, revision: NamedCommit, folder: str, names: Sequence[str]
) -> tuple[str, str] | None:
    """Its path in the revision, and its text. A revision that lacks it gets the config's."""
    named, kind = config.conda_environment_file, config.environment_type
    if named == "IGNORE":
        return None
    candidates = [posixpath.join(folder, name) for name in FILES if name in names]
    declared = {REQUIREMENTS, "setup.py", *locks.NAMES} & set(names) or (
        "dependencies" in (revision.read(folder, "pyproject.toml") or "")
    )
    if kind in ("virtualenv", "uv") or (declared and not (named or kind in CONDA_TYPES)):
        if unused := named or next(iter(candidates), None):
            logger.info(f'{unused} is not used. "environment_type": "conda" would use it')
        return None
    path = config.folder / (named or FILES[0])
    inside = os.path.relpath(path, config.repo_path) if config.repo_path.is_dir() else None
    if inside and (text := revision.repo.read(revision.commit, inside)) is not None:
        return inside, text
    if path.is_file() and (named or kind in CONDA_TYPES):
        return posixpath.join(folder, path.name), path.read_text(errors="replace")
    if named:
        raise BuildError(f'there is no {named}. Correct "conda_environment_file".')
    if candidates and kind not in CONDA_TYPES:
        return candidates[0], revision.repo.read(revision.commit, candidates[0]) or ""
    return None


def _parsed(text: str, name: str) -> dict[str, Any]:
    try:
        file = yaml.load(text, yaml.BaseLoader)  # 3.10 stays text
    except yaml.YAMLError as error:
        raise BuildError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    kinds = {"dependencies": list, "channels": list, "variables": dict}
    if not isinstance(file, dict) or any(
        not isinstance(file.get(key) or kind(), kind) for key, kind in kinds.items()
    ):
        raise BuildError(f"{name} is no environment file, with a list of `dependencies`.")
    return file


def _is_locked_by_pixi(config: Config, names: Sequence[str]) -> bool:
    chosen = config.settings.lock_file
    is_only = chosen is True and not set(locks.NAMES) & set(names)
    is_only &= config.environment_type not in ("virtualenv", "uv")
    if PIXI[0] in names and chosen is True and not is_only:
        logger.info('pixi.lock is not used. `"lock_file": "pixi.lock"` would use it')
    return PIXI[0] in names and (is_only or chosen == PIXI[0])


def _from_pixi(config: Config, revision: NamedCommit, folder: str) -> CondaPlan:
    texts = {name: revision.read(folder, name) for name in PIXI}
    chosen = next(iter(config.settings.groups), "default")

    def list_packages() -> str:
        with ExitStack() as stack:
            scratch = stack.enter_context(TemporaryFolder())
            for name, text in texts.items():
                if text is not None:
                    Path(scratch, name).write_text(text, errors="surrogateescape")
            if not (pixi := shutil.which("pixi")):
                lease = obtain(config, CondaRequirements(["pixi"]), "pixi itself")
                pixi = str(stack.enter_context(closing(lease)).path / "bin" / "pixi")
            options = ["--frozen", "--no-install", "--json", f"--environment={chosen}"]
            listed = _run([pixi, "list", *options, f"--manifest-path={scratch}"], config)
            return listed.replace(str(scratch), ".")

    key = digest(json.dumps([texts, chosen]))
    packages = json.loads(memoized(config.cache_dir, key, list_packages))
    urls = [package["url"] for package in packages if package["kind"] == "conda"]
    lines = [line for one in packages if one["kind"] != "conda" for line in _for_pip(one)]
    return CondaPlan(CondaRequirements(urls), lines, folder)


def _for_pip(package: dict[str, Any]) -> list[str]:
    url = package.get("url") or package.get("source") or ""
    if "://" not in url:
        return [url if url.startswith((".", "/")) else f"./{url}"]
    if url.startswith("git+"):
        address, _, commit = url.partition("#")
        address, _, query = address.partition("?")
        inside = "".join(f"#subdirectory={one}" for one in parse_qs(query).get("subdirectory", []))
        url = f"{address}@{commit}{inside}"
    return [f"{package['name']} @ {url.removeprefix('direct+')}"]
