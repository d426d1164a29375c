"""Conda environments, made by micromamba, mamba or conda. Virtualenvs go on top of them."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .._util.errors import BuildError
from .._util.text import without_colours
from .._util.tools import run_tool
from ..config import Config
from .cache import Lease
from .environments import Environments

logger = logging.getLogger(__name__)

PROGRAMS = ("micromamba", "mamba", "conda")
FORGE = "conda-forge"


@dataclass(frozen=True)
class CondaNeeds:
    specs: list[str]
    """Such as `numpy=1.26`, or else the URLs of a whole environment."""
    channels: list[str] = field(default_factory=lambda: [FORGE])
    variables: dict[str, str] = field(default_factory=dict)


def obtain(config: Config, needs: CondaNeeds, label: str) -> Lease:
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
            run(create, config)
        (path / "conda-meta" / "state").write_text(json.dumps({"env_vars": needs.variables}))

    if odd := [text for text in [*needs.specs, *needs.channels] if text.startswith("-")]:
        raise BuildError(f"{odd[0]!r} is no conda package or channel. Correct it.")
    environments = Environments(config, "conda")
    return environments.entry(environments.key(asdict(needs)), build)


def run(command: Sequence[str], config: Config) -> str:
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
