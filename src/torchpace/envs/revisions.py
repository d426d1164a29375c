"""Targets in cached virtualenvs, which hold one revision and what it asks for.

A commit's own code goes in a thin virtualenv, on top of a shared one that has its dependencies.
"""

import json
import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from asv.util import UserError, interpolate_command
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .._util.errors import BuildError, TorchpaceError, describe_os_error
from .._util.tools import run_tool
from ..config import CONDA_TYPES, Config
from ..processes.target import Target
from ..protocol import env_vars
from ..vcs.git import GitError, NamedCommit
from . import conda, locks
from .cache import Lease, closed_on_error
from .conda import CondaPlan, conda_plan
from .distributions import (
    copy_scripts,
    distributions,
    installed_versions,
    link_sites,
    site_of,
    wheel_extras,
    wheel_name,
    wheel_requirements,
)
from .installer import torch_backend
from .interpreters import find_interpreter, find_python
from .manifest import REQUIREMENTS, Manifest, direct_names, read_manifest, refuse_namesakes
from .matrix import MatrixEntry, asv_variables, benchmark_variables, is_opted_in
from .overrides import Overrides, require_imported
from .requirements import (
    Requirements,
    RequirementsReader,
    applies,
    parsed,
    requirement_name,
    unpin,
    with_extras,
)
from .virtualenvs import Environments

logger = logging.getLogger(__name__)


FORMAT = 3
"""Part of the key of its virtualenv. Raise it when the same commit would now be built otherwise."""
NEEDS = "torchpace-needs.json"
LOCAL = "torchpace-local"
"""Holds the wheels of the dependencies that are part of the commit."""
OWN = "torchpace-own"
"""Holds the name of the commit's own package."""
BUILD_TOOLS = ["pip", "build", "setuptools", "wheel"]
"""What asv's own environments offer to a build_command."""


@dataclass(frozen=True)
class RevisionSpec:
    config: Config
    entry: MatrixEntry
    revision: NamedCommit
    overrides: Overrides = field(default_factory=Overrides)

    def build(self) -> Target:
        name, package = self.revision.repo.label(self.revision.commit), self.overrides.package
        name += f" with {package.name} {package.version}" if package else ""
        try:
            with closed_on_error() as hold:
                return self._target(name, hold)
        except (BuildError, GitError) as error:
            raise BuildError(f"Can't install {name}: {error}") from None
        except OSError as error:
            raise BuildError(f"Can't install {name}. {describe_os_error(error)}") from None

    def _target(self, name: str, hold: Callable[[Lease], Lease]) -> Target:
        config, repo, commit = self.config, self.revision.repo, self.revision.commit
        folder = os.path.normpath(f"./{config.repo_subdir}")
        folder = "" if folder == "." else folder
        if not (names := repo.files(commit, folder)):
            raise BuildError(f'it has no files in {folder or "its root"}. Check "repo_subdir".')
        plan = conda_plan(config, self.entry, self.revision, folder, names)
        conda_leases = [hold(conda.obtain(config, plan.needs, name))] if plan else []
        try:
            base = find_interpreter(str(conda_leases[0].path)) if conda_leases else None
        except TorchpaceError as error:
            raise BuildError(f"its conda environment has no Python that will do. {error}") from None
        python = str(base.python) if base else find_python(self.entry.python)
        environments = Environments(config, python, self.overrides, base)
        builder = ProjectEnvBuilder(config, self.entry, self.revision, name, environments, plan)
        leases = list(map(hold, builder.obtain(folder, names)))
        own, shared = leases[0].path, leases[-1].path
        variables = benchmark_variables(config, self.entry.name, self.entry.variables, shared)
        places = {"repo": repo.path, "suite": config.benchmark_dir}
        variables[env_vars.IMPORTS] = json.dumps({k: str(v.resolve()) for k, v in places.items()})
        variables |= {"ASV_ENV_DIR": str(own), "ASV_COMMIT": commit}
        variables["TORCH_EXTENSIONS_DIR"] = str(own / "extensions")
        sites = [site_of(lease.path) for lease in leases]
        packages = installed_versions(sites)
        if (own / OWN).exists():
            packages.pop((own / OWN).read_text(), None)
        target = Target(
            self.revision.label,
            own / "bin" / "python",
            {**base.variables, **variables} if base else variables,
            [lease.path / "bin" for lease in [*leases, *conda_leases]],
            {**base.packages, **packages} if base else packages,
            commit,
            self.revision.code,
            [*leases, *conda_leases],
            is_opted_in(config),
            [*sites, *(base.sites if base else [])],
            [folder for folder in (sites[0], own / "project") if own != shared],
            bool(config.build_command or config.install_command) or any(sites[0].rglob("*.so")),
        )
        if package := environments.overrides.package:
            require_imported(target, package, shared, shared)
        return target


@dataclass(frozen=True)
class ProjectEnvBuilder:
    config: Config
    entry: MatrixEntry
    revision: NamedCommit
    label: str
    environments: Environments
    conda: CondaPlan | None

    @property
    def requirements(self) -> list[str]:
        """Those of asv's matrix that conda doesn't install."""
        return [
            _requirement(package, version)
            for package, version in self.entry.requirements.items()
            if package.startswith("pip+") or self.config.environment_type not in CONDA_TYPES
        ]

    @property
    def variables(self) -> dict[str, str]:
        """The matrix's build variables, and asv's own."""
        return {**self.entry.build_variables, **asv_variables(self.config, self.entry.name)}

    def obtain(self, folder: str, names: list[str]) -> list[Lease]:
        """The virtualenv to run in comes first, and the one with the dependencies last.

        `names` are the files in the project's `folder` of the revision.
        """
        config, environments, revision = self.config, self.environments, self.revision
        if names == [REQUIREMENTS] and not self.conda:  # as in a history of releases
            lines = (revision.read(folder, REQUIREMENTS) or "").splitlines()
            if all(map(parsed, lines)):
                needs = Requirements(requirements=[*self.requirements, *lines])
                return [environments.obtain(needs, self.label)]
        commands = [config.repo_subdir, config.build_command, config.install_command]
        # Compiled code fits only the torch that it was built against.
        chosen = config.settings.model_dump(
            include={"requirements", "extras", "groups", "lock_file"}
        )
        for_pip = self.conda.for_pip if self.conda else []
        packages = [self.requirements, for_pip, chosen, environments.overrides.requirements]
        code = [revision.commit, revision.repo.state]
        key = environments.key(FORMAT, code, commands, packages, torch_backend(), self.variables)
        with closed_on_error() as hold:
            venv = hold(environments.entry(key, self._build))
            needs = Requirements.model_validate_json((venv.path / NEEDS).read_bytes())
            return [venv, self._shared(venv.path, needs)]

    def _shared(self, venv: Path, needs: Requirements) -> Lease:
        shared = self.environments.obtain(needs, self.label, sorted((venv / LOCAL).glob("*.whl")))
        link_sites(venv, [site_of(shared.path)])
        copy_scripts(venv, [shared.path / "bin"])
        return shared

    def _build(self, venv: Path) -> None:
        logger.info(f"Building {self.label}")
        config, revision, python = self.config, self.revision, self.environments.python
        self.environments.installer.create_virtualenv(python, venv)
        revision.repo.check_out(revision.commit, root := venv / "project")
        source, wheels = Path(os.path.normpath(root / config.repo_subdir)), venv / "wheels"
        wheels.mkdir()
        (venv / LOCAL).mkdir()
        reader = RequirementsReader(source, python, config.cache_dir)
        manifest = self._manifest(root, reader)
        has_commands = bool(config.build_command or config.install_command)
        tools = [*BUILD_TOOLS, *manifest.build_requirements] if has_commands else []
        declared = Requirements(requirements=[*self.requirements, *tools]) | manifest.needs
        declared = self._with_local(venv, declared)
        installer = self.environments.installer.for_requirements(declared)

        def with_dependencies(lines: Sequence[str]) -> Requirements:
            # As in uv, a source takes the place of a version.
            lines = unpin(lines, direct_names(manifest.folders))
            needs = self._with_local(venv, declared | reader.lines(lines, "pyproject.toml"))
            asked = needs | Requirements(requirements=list(config.settings.requirements))
            refuse_namesakes(manifest.folders, asked, [*map(wheel_name, (venv / LOCAL).iterdir())])
            return needs

        names = {"commit": revision.commit, "env_dir": venv, "build_dir": source}
        names["build_cache_dir"] = wheels
        needs = with_dependencies(manifest.dependencies)
        if config.build_command:
            self._run_all(config.build_command, names, venv, needs)
        elif config.build_command is None and manifest.is_package:
            installer.build_wheel(python, source, wheels, self._environ([]))
        if wheel := self._own_wheel(wheels):
            names["wheel_file"] = wheel
            (venv / OWN).write_text(wheel_name(wheel))
            needs = with_dependencies(self._needed_by(wheel, manifest))
        if config.install_command:
            self._run_all(config.install_command, names, venv, needs)
        elif wheel:
            installer.install(venv / "bin" / "python", [wheel.as_uri()])
        else:  # no package: the checkout is the code
            folders = "".join(
                f"{folder}\n" for folder in (source, source / "src") if folder.is_dir()
            )
            (site_of(venv) / "torchpace-project.pth").write_text(folders)
        if wheel and not has_commands:
            shutil.rmtree(root)
        shutil.rmtree(wheels)
        (venv / NEEDS).write_text(needs.model_dump_json())

    def _manifest(self, root: Path, reader: RequirementsReader) -> Manifest:
        settings, for_pip = self.config.settings, Requirements()
        if self.conda:
            beside_conda = replace(reader, project=root / self.conda.folder)
            for_pip = beside_conda.lines(self.conda.for_pip, "conda environment file")
        if self.conda and settings.lock_file is True:  # it would hide conda's packages
            settings = settings.model_copy(update={"lock_file": False})
            if lock := next((n for n in locks.NAMES if (reader.project / n).exists()), None):
                logger.info(
                    f'{lock} is not used beside conda. `"lock_file": "{lock}"` would use it'
                )
        lock_reader = locks.LockReader(reader, self.environments.installer, settings)
        return read_manifest(root, lock_reader, for_pip)

    def _with_local(self, venv: Path, needs: Requirements) -> Requirements:
        """Put the local dependencies in the virtualenv. The needs then have their names."""
        installer, names = self.environments.installer.for_requirements(needs), []
        for path, extras in needs.local.items():
            built = venv / "built" / os.path.relpath(path, "/")
            if not path.exists():
                name = os.path.relpath(path, venv / "project")
                raise BuildError(
                    f"it depends on {name}, which is not in the revision. Use --python."
                )
            if not built.exists():
                built.mkdir(parents=True)
                if path.is_dir() and not path.is_relative_to(venv):
                    logger.warning(f"{path} is not in the revision. It is kept as it is now.")
                if path.suffix == ".whl":
                    shutil.copy(path, built)
                else:
                    installer.build_wheel(self.environments.python, path, built, self._environ([]))
                wheel = Path(shutil.copy(next(built.glob("*.whl")), venv / LOCAL))
                installer.install(venv / "bin" / "python", [wheel.as_uri()])
            names.append(with_extras(wheel_name(next(built.glob("*.whl"))), extras))
        return needs.model_copy(update={"local": {}}) | Requirements(requirements=names)

    def _needed_by(self, wheel: Path, manifest: Manifest) -> list[str]:
        """With the chosen extras. One of them may name the package's own other extras."""
        extras = {str(canonicalize_name(extra)) for extra in manifest.extras}
        if missing := sorted(extras - wheel_extras(wheel)):
            logger.warning(f"A revision of {wheel_name(wheel)} has no extra {missing[0]}.")
        while True:
            chosen = [
                requirement
                for requirement in map(Requirement, wheel_requirements(wheel))
                if any(
                    applies(requirement.marker, self.environments.python, extra=extra)
                    for extra in ("", *extras)
                )
            ]
            own = [one for one in chosen if canonicalize_name(one.name) == wheel_name(wheel)]
            if not (more := {canonicalize_name(e) for one in own for e in one.extras} - extras):
                break
            extras |= more
        for requirement in chosen:
            requirement.marker = None
        return [str(requirement) for requirement in chosen if requirement not in own]

    def _run_all(
        self, commands: Sequence[str], names: Mapping[str, object], venv: Path, needs: Requirements
    ) -> None:
        with closing(self._shared(venv, needs)) as shared:
            for command in commands:
                self._run(command, names, [venv / "bin", shared.path / "bin"])
            self._restore_pinned(venv, shared.path, needs)

    def _restore_pinned(self, venv: Path, dependencies: Path, needs: Requirements) -> None:
        """Remove what a command has put over a locked package, or one from the command line."""
        overrides, shared = self.environments.overrides, distributions([site_of(dependencies)])
        kept = set(map(requirement_name, [*needs.locked, *overrides.requirements]))
        package, own = overrides.package, distributions([site_of(venv)])
        if package and package.key in shared:
            kept |= set(map(requirement_name, shared[package.key].requires))
            kept |= set(filter(package.moves, own))
        built = {wheel_name(wheel) for wheel in venv.glob("*/*.whl")}
        if names := sorted(own.keys() & shared.keys() & kept - built):
            self.environments.installer.uninstall(venv / "bin" / "python", names)
        for name in (name for name in names if own[name].version != shared[name].version):
            logger.info(
                f"Keeping {name} {shared[name].version}, in place of the {own[name].version} "
                "that a command of asv.conf.json installs"
            )

    def _environ(self, path: Sequence[Path]) -> dict[str, str]:
        base = self.environments.base
        env = {**os.environ, **(base.variables if base else {}), **self.variables}
        programs = [*path, *([base.python.parent] if base else [])]
        return env | {"PATH": os.pathsep.join([*map(str, programs), env.get("PATH", os.defpath)])}

    def _own_wheel(self, folder: Path) -> Path | None:
        """`pip wheel` also leaves the wheels of the dependencies there."""
        wheels = {wheel_name(path): path for path in folder.glob("*.whl")}
        needed = {
            requirement_name(line)
            for wheel in wheels.values()
            for line in wheel_requirements(wheel)
            if "extra ==" not in line
        }
        roots = [path for name, path in wheels.items() if name not in needed]
        own = wheels.get(canonicalize_name(self.config.project))
        if own is None and len(roots) > 1:
            raise BuildError('build_command made several wheels. Name yours as "project".')
        return own or next(iter(roots), None)

    def _run(self, command: str, names: Mapping[str, object], path: list[Path]) -> None:
        asv = {f"ASV_{name.upper()}": str(value) for name, value in names.items()}
        variables = {**self.variables, **asv, "ASV_CONF_DIR": str(self.config.folder)}
        known = {name[4:].lower(): v for name, v in variables.items() if name.startswith("ASV_")}
        try:
            args, extra, codes, folder = interpolate_command(command, known)
        except UserError as error:
            raise BuildError(str(error)) from None
        env = {**self._environ(path), **variables, **extra, "PIP_USER": "false"}
        env.pop("PYTHONPATH", None)
        if args[0] == "pip":  # the script belongs to the shared environment, and would change it
            args = ["python", "-m", *args]
        too_long = BuildError(f'`{command}` took too long. Raise "install_timeout".')
        folder, timeout = folder or names["build_dir"], (self.config.install_timeout, too_long)
        done = run_tool(args, folder=str(folder), env=env, timeout=timeout, interleaved=True)
        if codes is not None and done.returncode not in codes:
            tail = "\n".join(done.stdout.splitlines()[-15:])
            raise BuildError(f"`{command}` exited with status {done.returncode}:\n{tail}")


def _requirement(name: str, version: str) -> str:
    name, version = name.removeprefix("pip+"), str(version)
    return f"{name}=={version}" if version[:1].isdigit() else f"{name} {version}".strip()
