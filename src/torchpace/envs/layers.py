"""A commit's own code, in a thin virtualenv on top of the shared one that has its dependencies."""

import json
import logging
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from asv.util import UserError, interpolate_command
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .._util.errors import BuildError
from .._util.files import write_atomically
from ..config import Config
from ..vcs.git import GitRepo
from .cache import Lease
from .environments import Environments
from .manifest import Manifest
from .uv_sources import read_sources
from .wheels import wheel_name, wheel_requirements

logger = logging.getLogger(__name__)

FORMAT = 2
"""Part of a layer's key. Raise it when the same commit would now be built otherwise."""
NEEDS = "torchpace-needs.json"
LOCAL = "torchpace-local"
"""Holds the wheels of the dependencies that are part of the commit."""
BUILD_TOOLS = ["pip", "build", "setuptools", "wheel"]
"""What asv's own environments offer to a build_command."""


@dataclass(frozen=True)
class ProjectLayerBuilder:
    config: Config
    environments: Environments
    requirements: Sequence[str]
    """Those of asv's matrix."""
    variables: Mapping[str, str]
    """The matrix's build variables, and asv's own."""

    def obtain(self, repo: GitRepo, commit: str, manifest: Manifest, label: str) -> list[Lease]:
        """Lease the commit's layer and the environment under it, in that order."""
        config = self.config

        def build(layer: Path) -> None:
            logger.info(f"Building {label}")
            self._build(layer, repo, commit, manifest, label)

        commands = [config.repo_subdir, config.build_command, config.install_command]
        # Compiled code fits only the torch that it was built against.
        settings = self.environments.settings
        packages = [self.requirements, settings.requirements, self.environments.torch]
        key = self.environments.key(FORMAT, commit, repo.state, commands, packages, self.variables)
        with ExitStack() as unless_done:
            layer = unless_done.enter_context(closing(self.environments.entry(key, build)))
            base = self._base(layer.path, json.loads((layer.path / NEEDS).read_text()), label)
            unless_done.callback(base.close)
            _link(layer.path, base.path)
            unless_done.pop_all()
        return [layer, base]

    def _base(self, layer: Path, needs: Sequence[str], label: str) -> Lease:
        local = sorted((layer / LOCAL).glob("*.whl"))
        return self.environments.obtain([*self.requirements, *needs], label, local)

    def _build(
        self,
        layer: Path,
        repo: GitRepo,
        commit: str,
        manifest: Manifest,
        label: str,
    ) -> None:
        config, installer = self.config, self.environments.installer
        installer.create_virtualenv(self.environments.python, layer)
        repo.check_out(commit, layer / "project")
        source, wheels = layer / "project" / config.repo_subdir, layer / "wheels"
        wheels.mkdir()
        tools = [*BUILD_TOOLS, *manifest.build_requirements]
        tools = tools if config.build_command or config.install_command else []
        tools += self._install_sources(layer, source, tools)
        needs = [*manifest.requirements, *tools]
        names = {"commit": commit, "env_dir": layer, "build_dir": source, "build_cache_dir": wheels}

        def run(commands: Sequence[str], cwd: Path) -> None:
            with closing(self._base(layer, needs, label)) as base:
                _link(layer, base.path)
                for command in commands:
                    self._run(command, names, cwd, [layer / "bin", base.path / "bin"])

        if config.build_command:
            run(config.build_command, source)
        elif config.build_command is None and manifest.is_package:
            installer.build_wheel(self.environments.python, source, wheels, self.variables)
        if wheel := self._own_wheel(wheels):
            names["wheel_file"] = wheel
            needs = list(dict.fromkeys([*(_dependencies(wheel) or manifest.requirements), *tools]))
        if config.install_command:
            run(config.install_command, source)
        elif wheel:
            installer.install(layer / "bin" / "python", [wheel.as_uri()])
        else:  # no package: the checkout is the code
            folders = [folder for folder in (source, source / "src") if folder.is_dir()]
            (_site(layer) / "torchpace-project.pth").write_text("".join(f"{f}\n" for f in folders))
        if wheel and not (config.build_command or config.install_command):
            shutil.rmtree(layer / "project")
        shutil.rmtree(wheels)
        (layer / NEEDS).write_text(json.dumps(needs))

    def _install_sources(self, layer: Path, source: Path, tools: Sequence[str]) -> list[str]:
        """Put local dependencies in the layer. Returns those that come from git or a URL."""
        environments, installer = self.environments, self.environments.installer
        added = [*tools, *self.requirements, *environments.settings.requirements]
        sources = read_sources(source, layer / "project", environments.python, installer, added)
        for warning in sources.warnings:
            logger.warning(warning)
        (local := layer / LOCAL).mkdir()
        for path in sources.local.values():
            if path.suffix == ".whl":
                shutil.copy(path, local)
            else:
                installer.build_wheel(environments.python, path, local, self.variables)
        if wheels := [wheel.as_uri() for wheel in local.glob("*.whl")]:
            installer.install(layer / "bin" / "python", wheels)
        return sources.remote

    def _own_wheel(self, folder: Path) -> Path | None:
        """`pip wheel` also leaves the wheels of the dependencies there."""
        wheels = {wheel_name(path): path for path in folder.glob("*.whl")}
        needed = {
            canonicalize_name(Requirement(line).name)
            for wheel in wheels.values()
            for line in _dependencies(wheel)
        }
        roots = [path for name, path in wheels.items() if name not in needed]
        own = wheels.get(canonicalize_name(self.config.project))
        if own is None and len(roots) > 1:
            raise BuildError('build_command made several wheels. Name yours as "project".')
        return own or next(iter(roots), None)

    def _run(self, command: str, names: Mapping[str, object], cwd: Path, path: list[Path]) -> None:
        asv = {f"ASV_{name.upper()}": str(value) for name, value in names.items()}
        variables = {**self.variables, **asv, "ASV_CONF_DIR": str(self.config.folder)}
        known = {name[4:].lower(): v for name, v in variables.items() if name.startswith("ASV_")}
        try:
            args, extra, codes, folder = interpolate_command(command, known)
        except UserError as error:
            raise BuildError(str(error)) from None
        env = {**os.environ, **variables, **extra, "PIP_USER": "false"}
        env["PATH"] = os.pathsep.join([*map(str, path), env.get("PATH", os.defpath)])
        env.pop("PYTHONPATH", None)
        if args[0] == "pip":  # the script belongs to the shared environment, and would change it
            args = ["python", "-m", *args]
        try:
            done = subprocess.run(
                args,
                cwd=folder or cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self.config.install_timeout,
            )
        except subprocess.TimeoutExpired:
            raise BuildError(f'`{command}` took too long. Raise "install_timeout".') from None
        if codes is not None and done.returncode not in codes:
            tail = "\n".join(done.stdout.decode(errors="replace").splitlines()[-15:])
            raise BuildError(f"`{command}` exited with status {done.returncode}:\n{tail}")


def _dependencies(wheel: Path) -> list[str]:
    return [line for line in wheel_requirements(wheel) if "extra ==" not in line]


def _site(environment: Path) -> Path:
    return next(environment.glob("lib/*/site-packages"))


def _link(layer: Path, base: Path) -> None:
    # Named to be read last, so that the commit's own code comes first on the path.
    path = _site(layer) / "zz-torchpace-base.pth"
    text = f"import site; site.addsitedir({str(_site(base))!a})\n"
    if not path.exists() or path.read_text() != text:
        write_atomically(path, text)
