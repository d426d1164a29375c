"""asv.conf.json as one frozen, typed value."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from ..processes.target import LaunchMethod
from ..protocol import env_vars
from .settings import Settings

ENVIRONMENT_TYPE = "torchpace"
CONDA_TYPES = ("conda", "mamba", "rattler")


@dataclass(frozen=True, kw_only=True)
class Config:
    """asv's keys have asv's names and defaults. Every path is absolute."""

    folder: Path
    """Where the file is."""
    cache_dir: Path
    benchmark_dir: Path
    results_dir: Path
    html_dir: Path
    env_dir: Path
    settings: Settings
    project: str = "project"
    repo: str = "."
    """As it was written: a URL, or a folder or release list that `repo_path` locates."""
    repo_subdir: str = ""
    dvcs: str | None = None
    branches: tuple[str | None, ...] = (None,)
    pythons: tuple[str, ...] = ("{}.{}".format(*sys.version_info),)
    matrix: Mapping[str, Any] = field(default_factory=dict)
    include: tuple[Mapping[str, Any], ...] = ()
    exclude: tuple[Mapping[str, Any], ...] = ()
    environment_type: str | None = None
    conda_channels: tuple[str, ...] = ()
    conda_environment_file: str | None = None
    launch_method: LaunchMethod = "forkserver"
    build_command: tuple[str, ...] | None = None
    install_command: tuple[str, ...] | None = None
    install_timeout: float = 600
    default_benchmark_timeout: float = 60
    show_commit_url: str | None = None
    needs_cuda: bool = False
    """Set by `--device cuda`: a torch that can't use the GPU is then not worth installing."""
    has_file: bool = True
    keys: Mapping[str, Any] = field(default_factory=dict)
    """The whole file, for asv's own commands."""

    @property
    def repo_path(self) -> Path:
        return Path(os.path.normpath(self.folder / self.repo))

    @property
    def release_list(self) -> Path | None:
        return self.repo_path if self.repo.endswith(".json") else None

    @property
    def images(self) -> Path | None:
        return self.settings.images and self.folder / self.settings.images.expanduser()


def cache_dir(folder: Path, setting: Path | None = None) -> Path:
    chosen = os.environ.get(env_vars.CACHE) or setting
    return folder / Path(chosen or platformdirs.user_cache_dir("torchpace")).expanduser()
