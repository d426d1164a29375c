"""Cached checkouts, from which an existing environment imports a revision."""

import logging
import os
import shutil
import zipfile
from pathlib import Path

from .._util.errors import BuildError
from .._util.files import TemporaryFolder
from ..vcs.git import GitError, NamedCommit, git_paths
from .cache import Lease
from .locks import read_toml
from .requirements import is_met
from .virtualenvs import Environments

logger = logging.getLogger(__name__)


def check_out(environments: Environments, revision: NamedCommit, built: str | None = None) -> Lease:
    """`built` is a folder of it, whose compiled code is built for the `base` environment."""
    repo, generated = revision.repo, _generated_modules(revision.repo.path)

    def build(path: Path) -> None:
        path.mkdir()
        repo.check_out(revision.commit, path / "project")
        for name in generated:
            copy = path / "project" / name
            if (copy.parent / "__init__.py").exists() and not copy.exists():
                shutil.copy(repo.path / name, copy)
        if built is not None:
            _build_in_place(environments, path / "project", built, revision.label)

    contents = [(name, (repo.path / name).read_bytes().hex()) for name in generated]
    key = environments.key(revision.commit, repo.state, contents, built)
    try:
        return environments.entry(key, build)
    except GitError as error:
        raise BuildError(f"Can't check out {revision.label}: {error}") from None
    except BuildError as error:
        raise BuildError(f"Can't build {revision.label}: {error}") from None


def _generated_modules(root: Path) -> list[str]:
    """An editable install may have written some, such as _version.py, that git ignores."""
    if not (root / ".git").exists():
        return []
    options = ["--others", "--ignored", "--exclude-standard", "--directory"]
    names = git_paths(root, "ls-files", *options)
    return [name for name in names if name.endswith(".py") and (root / name).is_file()]


def _build_in_place(environments: Environments, root: Path, folder: str, label: str) -> None:
    """The checkout gets the files of its wheel that it lacks, beside the package's others."""
    base = environments.base
    assert base is not None
    source, toml = root / folder, read_toml(root / folder / "pyproject.toml")
    if not ((source / "setup.py").exists() or "build-system" in toml):
        return
    logger.info(f"Building {label}, as the compiled code differs")
    # Code that is compiled against torch has to see the environment's.
    tools = toml.get("build-system", {}).get("requires", ["setuptools"])
    has_tools = all(is_met(line, base.packages) for line in tools)
    variables = {**base.variables, "PYTHONDONTWRITEBYTECODE": "1"}
    if has_tools:
        path = f"{base.python.parent}:{os.environ.get('PATH', os.defpath)}"
        variables |= {"UV_NO_BUILD_ISOLATION": "1", "PATH": variables.get("PATH", path)}
    with TemporaryFolder() as scratch:
        copy = shutil.copytree(root, scratch / "project", symlinks=True)
        environments.installer.build_wheel(str(base.python), copy / folder, scratch, variables)
        with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
            for name in wheel.namelist():
                top = name.partition("/")[0]
                homes = (file.parents[1] for file in sorted(source.glob(f"*/{top}/__init__.py")))
                home = source if (source / top).exists() else next(homes, source)
                if not (top.endswith((".dist-info", ".data")) or (home / name).exists()):
                    Path(wheel.extract(name, home)).chmod(0o755)
