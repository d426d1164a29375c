"""Targets in an environment that already exists. Nothing is installed or written in it."""

import glob
import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from .._util.errors import BuildError
from ..config import Config
from ..processes.target import Target
from ..protocol import env_vars
from ..vcs.git import NamedCommit
from .cache import Lease, closed_on_error
from .checkouts import check_out
from .distributions import installed_versions, site_of
from .interpreters import Interpreter
from .matrix import (
    PRIVATE_RUNNER,
    MatrixEntry,
    benchmark_variables,
    fallback_path,
    harness_path,
    is_opted_in,
)
from .overrides import Overrides, require_imported
from .requirements import Requirements
from .virtualenvs import Environments, in_virtualenv

logger = logging.getLogger(__name__)

NOT_ITS_OWN = re.compile(
    r"tests?|docs?|examples?|_?vendor(ed)?|third.?party|extern(al)?|node_modules"
)
LEFT_AS_IT_IS = (
    "The revisions differ in that dependency. --with NAME==VERSION gives both one version, and "
    '`"lock_file": false` leaves the environment as it is.'
)


@dataclass(frozen=True)
class ExistingSpec:
    config: Config
    entry: MatrixEntry
    interpreter: Interpreter
    label: str
    revision: NamedCommit | None = None
    """Its code comes first. Without one, the project's folder serves only what isn't installed."""

    overrides: Overrides = field(default_factory=Overrides)
    """They go into a virtualenv on top of it."""
    needs: Requirements | None = None
    """So do these dependencies of the revision."""
    builds: bool = False
    """Whether its compiled code is built."""

    def build(self) -> Target:
        config, interpreter, revision = self.config, self.interpreter, self.revision
        environments = Environments(config, str(interpreter.python))
        with closed_on_error() as hold:
            key = environments.key("scratch", interpreter.packages)
            leases = [hold(environments.entry(key, self._link_bytecode))]
            built = self._built(revision) if revision and self.builds else None
            if revision:
                leases.append(hold(built or check_out(environments, revision)))
            target = Target(
                self.label,
                interpreter.python,
                self._variables(leases[0].path, leases[-1].path.resolve() / "project"),
                [interpreter.python.parent],
                interpreter.packages,
                revision.commit if revision else None,
                revision.code if revision else None,
                leases,
                is_opted_in(config),
                interpreter.sites,
                has_binaries=bool(built and any(built.path.rglob("*.so"))),
            )
            if self.overrides or self.needs:
                target = with_overrides(config, target, interpreter, self.overrides, self.needs)
        return target

    def _built(self, revision: NamedCommit) -> Lease | None:
        """If that fails, the cases may not need it. Their traces will tell."""
        environments = Environments(
            self.config, str(self.interpreter.python), base=self.interpreter
        )
        try:
            return check_out(environments, revision, self.config.repo_subdir)
        except BuildError as error:
            logger.warning(str(error))
            return None

    def _link_bytecode(self, scratch: Path) -> None:
        """Python looks for it nowhere else, and would compile all that torch imports again."""
        scratch.mkdir()
        standard = self.interpreter.python.resolve().parents[1].glob("lib/python3*")
        for folder, folders, names in chain(*map(os.walk, [*self.interpreter.sites, *standard])):
            folders[:] = {*folders} - {"test", "tests", "site-packages", "include"}
            if folder.endswith("/__pycache__"):
                own = Path(f"{scratch}/bytecode{folder}").parent
                own.mkdir(parents=True, exist_ok=True)
                for name in (name for name in names if ".opt-" not in name):
                    with suppress(FileExistsError):  # a site that is on the path twice
                        (own / name).symlink_to(f"{folder}/{name}")

    def _variables(self, scratch: Path, checkout: Path) -> dict[str, str]:
        config, interpreter = self.config, self.interpreter
        first, last = [], [str(fallback_path(config.cache_dir))]
        variables = {
            **interpreter.variables,
            **benchmark_variables(config, self.entry.name, self.entry.variables, scratch),
            "ASV_ENV_TYPE": "existing",
            # Python would write bytecode beside the source, and without any torch imports slowly.
            "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
            "NUMBA_CACHE_DIR": os.environ.get("NUMBA_CACHE_DIR", str(scratch / "numba")),
        }
        order: dict[str, object] = {"last": last}
        if self.revision:
            first = _code_folders(checkout / config.repo_subdir, config.project)
            repo = self.revision.repo.path.resolve()
            order |= {"first": first, "repo": str(repo), "checkout": str(checkout)}
            order["suite"] = str(config.benchmark_dir.resolve())
            order["packages"] = list(_packages_below(checkout / config.repo_subdir))
            variables["ASV_COMMIT"] = self.revision.commit
            variables[env_vars.CHECKOUT] = str(checkout)
            variables["TORCH_EXTENSIONS_DIR"] = str(checkout.parent / "extensions")
        elif config.repo_path.is_dir():
            last[:0] = _code_folders(config.repo_path / config.repo_subdir, config.project)
        if interpreter.packages.get("asv-runner") != version("asv-runner"):
            variables[env_vars.ASV_RUNNER] = PRIVATE_RUNNER
        path = [str(harness_path(config.cache_dir)), *first, *interpreter.search_path]
        return variables | {
            "PYTHONPATH": os.pathsep.join(path),
            env_vars.IMPORTS: json.dumps(order),
        }


def with_overrides(
    config: Config,
    target: Target,
    base: Interpreter,
    overrides: Overrides,
    needs: Requirements | None = None,
) -> Target:
    """They go into a virtualenv that has the target's sites on its path, after its own."""
    try:
        with closed_on_error() as hold:
            environments = Environments(config, str(base.python), overrides, base)
            lease = hold(environments.obtain_overrides(target.label, needs or Requirements()))
            site = site_of(lease.path)
            target = replace(
                in_virtualenv(target, lease.path),
                packages={**target.packages, **installed_versions([site])},
                leases=[*target.leases, lease],
                sites=[site, *target.sites],
                is_layered=True,
            )
            if package := environments.overrides.package:
                require_imported(
                    target, package, lease.path, lease.path if target.commit else Path()
                )
    except BuildError as error:
        remedy = f" {LEFT_AS_IT_IS}" if needs else ""
        raise BuildError(f"Can't install {target.label}: {error}{remedy}") from None
    return target


def this_process(label: str) -> Target:
    """This interpreter, with the modules that it can import now."""
    path = os.pathsep.join(dict.fromkeys(str(Path(entry).absolute()) for entry in sys.path))
    return Target(label, Path(sys.executable), {"PYTHONPATH": path, "KINETO_LOG_LEVEL": "6"})


def _code_folders(root: Path, project: str) -> list[str]:
    """Its root, src/, and any other folder that holds a package of the project's name."""
    package = project.replace("-", "_").lower()
    holding = (
        path.parents[1] for path in sorted(root.glob(f"*/{glob.escape(package)}/__init__.py"))
    )
    folders = [
        f for f in (root / "src", *holding) if f.is_dir() and not (f / "__init__.py").exists()
    ]
    return list(dict.fromkeys(os.path.normpath(folder) for folder in (root, *folders)))


def _packages_below(folder: Path, depth: int = 4) -> Iterator[str]:
    """The top-level packages that may be the project's own code, wherever it keeps them."""
    for path in sorted(folder.glob("[!.]*/")):
        if path.is_symlink() or NOT_ITS_OWN.fullmatch(path.name):
            continue
        if (path / "__init__.py").exists():
            if path.name.isidentifier():
                yield str(path)
        elif depth > 1:
            yield from _packages_below(path, depth - 1)
