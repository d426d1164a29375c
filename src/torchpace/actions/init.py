"""Writing the config and the suite that a project starts with."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._util.errors import TorchpaceError
from .._util.masking import masked
from ..config.load import load_config
from ..vcs.git import GitError, GitRepo, checkout_root, git
from .workflows import TEMPLATES, workflows

ASV_CONFIGS = [
    f"{folder}asv.conf.{suffix}"
    for folder in ("", "benchmarks/", "asv_bench/", "asv_benchmarks/", "benchmark/")
    for suffix in ("json", "jsonc")
]
SUITE_FOLDERS = ("benchmarks", "benchmark", "bench")
"""setuptools takes none of these for a package of the project."""


@dataclass
class InitResult:
    config: Path
    existed: bool = False
    branch: str | None = None
    """For a new project, the one to compare with."""
    tests: list[str] = field(default_factory=list)
    """Where there are pytest benchmarks that the config doesn't name."""
    files: dict[Path, bool] = field(default_factory=dict)
    """Whether each was written. Otherwise it was there already."""


def init(
    config: Path, releases: bool = False, github: bool = False, source: str | None = None
) -> InitResult:
    if source and not github:
        raise TorchpaceError("--source is for the workflows. Add --github.")
    if masked(source) != source:
        raise TorchpaceError(
            "--source has a secret, which the workflow files would show. Put the URL in a "
            "repository secret, and pass --source '${{ secrets.TORCHPACE_SOURCE }}'."
        )
    config = config.absolute()
    nearby = [] if releases or config.name != "asv.conf.json" else ASV_CONFIGS
    places = [config, *(config.parent / name for name in nearby)]
    root = _git_root(config.parent) if github else None
    if existing := next((path for path in places if path.exists()), None):
        result = InitResult(existing, existed=True)
    elif releases:
        result = InitResult(config, files=_write_new(_release_workspace(config)))
    else:
        files, branch = _project_files(config)
        result = InitResult(config, branch=branch, files=_write_new(files))
    if not releases and b'"pytest"' not in result.config.read_bytes():
        result.tests = _benchmark_tests(result.config.parent)
    if root:
        files = workflows(load_config(result.config), result.config.name, root, source)
        result.files |= _write_new(files)
    return result


def _benchmark_tests(folder: Path) -> list[str]:
    """Their first folders, or the files themselves."""
    use = r"(^|[^.[:alnum:]_])benchmark(\.pedantic)?\(|mark\.benchmark"
    try:
        found = git(folder, "grep", "-lzE", use, "--", "*test_*.py", "*_test.py")
    except GitError:  # also if there is none
        return []
    return sorted({name.partition("/")[0] for name in found.split("\0")[:-1]})


def _write_new(files: Mapping[Path, str]) -> dict[Path, bool]:
    written = dict.fromkeys(files, False)
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
            file.write(text)
            written[path] = True
    return written


def _release_workspace(config: Path) -> dict[Path, str]:
    package = Path(__file__).resolve().parents[1]
    source = package / "workspace" if (package / "workspace").is_dir() else package.parents[1]
    paths = [source / "releases.json", *sorted((source / "benchmarks").glob("*.py"))]
    files = {config.parent / path.relative_to(source): path.read_text() for path in paths}
    outputs = [config.parent / "html" / "index.json", config.parent / "results" / "benchmarks.json"]
    used = [mark.parent for mark in outputs if not (_is_free(mark.parent) or mark.exists())]
    for path in files:
        if (
            path.exists()
            and path.name != "__init__.py"
            and path.read_bytes() != files[path].encode()
        ):
            used.append(path)
    if used:
        raise TorchpaceError(
            f"The workspace needs {os.path.relpath(used[0])}, which is in use. "
            "Run this in a new folder."
        )
    return {**files, config: (source / "asv.conf.json").read_text()}


def _project_files(config: Path) -> tuple[dict[Path, str], str]:
    folder = config.parent
    root = _git_root(folder)
    branch = _default_branch(GitRepo(root))
    suite = next((name for name in SUITE_FOLDERS if _is_free(folder / name)), None)
    if suite is None:
        raise TorchpaceError(
            f"{', '.join(SUITE_FOLDERS)} are all in use, and asv would import every file in them. "
            "Rename one of these folders."
        )
    keys: dict[str, Any] = {
        "version": 1,
        "project": _project_name(folder),
        "repo": os.path.relpath(root, folder.resolve()),
        "repo_subdir": os.path.relpath(folder.resolve(), root),
        "dvcs": "git",
        "branches": [branch],
        "benchmark_dir": suite,
        **{f"{name}_dir": _output_folder(folder, name) for name in ("results", "html")},
        "env_dir": ".asv/env",
        "plugins": [".torchpace.plugin"],
        "environment_type": "torchpace",
        "launch_method": "forkserver",
        "default_benchmark_timeout": 900,
        "install_timeout": 3600,
        "torchpace": {
            "threshold": "5%",
            "requirements": ["torch", "numpy", "setuptools"],
            "requirements_when": {"torch<2.3": ["numpy<2", "setuptools<70"]},
        },
    }
    if keys["repo_subdir"] == ".":
        del keys["repo_subdir"]
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in keys.items())
    files = {
        folder / suite / "__init__.py": "",
        folder / suite / "models.py": (TEMPLATES / "models.py.txt").read_text(),
        config: f"{{\n{lines}\n}}\n",  # last: with it there, `init` has nothing left to do
    }
    return files, branch


def _output_folder(project: Path, name: str) -> str:
    """Hidden if the name is in use, or if setuptools would take the folder for a package."""
    files = [project / file for file in ("pyproject.toml", "setup.py", "setup.cfg")]
    text = "".join(path.read_text(errors="replace") for path in files if path.is_file())
    explicit = re.search(
        r"\bpackages *=|py.modules|package.dir|build-backend *= *.(?!setuptools)\w", text
    )
    guesses = bool(text) and not explicit and not (project / "src").is_dir()
    return f".asv/{name}" if guesses or not _is_free(project / name) else name


def _is_free(folder: Path) -> bool:
    return not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir()))


def _git_root(folder: Path) -> Path:
    try:
        nearest = next(path for path in (folder, *folder.parents) if path.is_dir())
        return checkout_root(nearest)
    except GitError:
        raise TorchpaceError(
            f"{folder} is in no git repository, so it has no commits to compare. Run `git init` "
            "and commit. Only `torchpace init --releases`, without --github, needs none."
        ) from None


def _default_branch(repo: GitRepo) -> str:
    def symbolic(name: str) -> list[str]:
        try:
            return [git(repo.path, "symbolic-ref", "--short", name).strip()]
        except GitError:
            return []

    remote = [name.removeprefix("origin/") for name in symbolic("refs/remotes/origin/HEAD")]
    usual = [name for name in (*remote, "main", "master", "trunk") if repo.find(name)]
    return [*usual, *symbolic("HEAD"), "HEAD"][0]


def _project_name(folder: Path) -> str:
    with suppress(OSError, ValueError, LookupError):
        return str(tomllib.loads((folder / "pyproject.toml").read_text())["project"]["name"])
    return folder.resolve().name
