"""Which environments a command runs in: the config's matrix, or one that already exists."""

import logging
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace

from .._util.errors import TorchpaceError, suggestion
from ..config import Config
from ..envs.interpreters import find_interpreter
from ..envs.matrix import MatrixEntry, existing_entry, matrix_entries
from ..vcs.diff import Diff
from ..vcs.git import NamedCommit
from .request import CommonOptions, SideArgs
from .typed_values import TypedProgram, typed_packages

logger = logging.getLogger(__name__)

_NEEDS_A_BUILD = re.compile(
    r"\.(c|cc|cpp|cxx|cu|cuh|h|hpp|pyx|pxd|rs|f90|lock)$"
    r"|(^|/)((requirements|constraints)[^/]*\.txt|pylock[^/]*\.toml|pixi\.toml)$"
    r"|(^|/)(pyproject\.toml|setup\.py|setup\.cfg|environment\.ya?ml)$"
)


def names_an_interpreter(options: CommonOptions, args: SideArgs) -> bool:
    return bool(args.pythons or options.python is not None or _existing(options.environment))


def is_left_open(config: Config, options: CommonOptions, args: SideArgs) -> bool:
    """Whether neither an option nor a config file says which environment to use."""
    return not (_is_chosen(options, args) or config.has_file or options.scheduler)


def chosen_entries(
    config: Config, options: CommonOptions, args: SideArgs, typed: TypedProgram | None
) -> list[MatrixEntry]:
    """With `--pythons`, one for each side."""
    if typed and typed.python:
        if _is_chosen(options, args):
            raise TorchpaceError(
                f"The command names {typed.python}, and an option chooses another environment. "
                "Write plain `python` or `pytest`, which is then each side's own."
            )
        options = replace(options, python=typed.python)
    elif is_left_open(config, options, args):
        python, packages = _active_python(options), typed_packages(args)
        is_active = bool(os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"))
        if not packages or is_active or packages[0].key in find_interpreter(python).packages:
            options = replace(options, python=python)
        elif not _is_a_project(config):
            return [existing_entry(config, find_interpreter("same").emptied())]
    obstacle = "--scheduler" if options.scheduler is not None else None
    obstacle = obstacle or ("--build" if options.build else None)
    if names_an_interpreter(options, args):
        return _named(config, options, args, obstacle)

    name, entries = options.environment, matrix_entries(config)
    if (existing := _existing(config.environment_type)) and name not in [e.name for e in entries]:
        releases = "A release list" if config.release_list else None
        if obstacle := obstacle or args.package_option or releases:
            logger.warning(f'{obstacle} installs packages, so "existing" does not apply.')
        else:
            entries = _as_they_are(config, [existing], bool(options.added))
    if chosen := [entry for entry in entries if name in (None, entry.name)]:
        return chosen
    remedy = suggestion(str(name), [*(entry.name for entry in entries), "existing"])
    raise TorchpaceError(f"There is no environment {name!r}. {remedy}")


def unmeasured_change(entry: MatrixEntry, one: NamedCommit, other: NamedCommit) -> str | None:
    """A history in an existing environment has each revision's files, and nothing else."""
    files = Diff(one, other).files if entry.interpreter else []
    if not (unbuilt := list(filter(_NEEDS_A_BUILD.search, files))):
        return None
    more = f" and {len(unbuilt) - 1} more" if unbuilt[1:] else ""
    return (
        f"the change to {unbuilt[0]}{more} is not measured: nothing is compiled or installed in an "
        "existing environment. --build makes one for each revision"
    )


def _is_chosen(options: CommonOptions, args: SideArgs) -> bool:
    return names_an_interpreter(options, args) or bool(options.environment or options.build)


def _active_python(options: CommonOptions) -> str:
    """The one that the command would get from the user's shell."""
    is_python3 = list(options.command or [])[:1] == ["python3"]
    names = ["python3", "python"] if is_python3 else ["python", "python3"]
    return next(filter(None, map(shutil.which, names)), sys.executable)


def _is_a_project(config: Config) -> bool:
    files = (config.repo_path / config.repo_subdir).iterdir()
    return (config.repo_path / ".git").exists() and any(
        _NEEDS_A_BUILD.search(f.name) for f in files
    )


def _named(
    config: Config, options: CommonOptions, args: SideArgs, obstacle: str | None
) -> list[MatrixEntry]:
    name, package = options.environment, args.package_option
    typed = {"--pythons": args.pythons or None, "--python": options.python, f"-E {name}": name}
    first, *others = (option for option, value in typed.items() if value is not None)
    if others:
        raise TorchpaceError(f"{first} and {others[0]} both choose the environment. Give one.")
    if obstacle:
        raise TorchpaceError(
            f"{obstacle} installs packages, and {first} leaves an environment as it is. "
            "Give one of them."
        )
    if package and args.pythons:
        raise TorchpaceError(f"{package} and --pythons both say what differs. Give one.")
    python = options.python if options.python is not None else _existing(name)
    may_install = bool(package or options.added or args.pythons)
    return _as_they_are(config, args.pythons or [str(python)], may_install)


def _existing(kind: str | None) -> str | None:
    """The Python of asv's `existing`, or of `existing:PYTHON`."""
    tool, _, python = (kind or "").partition(":")
    return (python or "same") if tool == "existing" else None


def _as_they_are(config: Config, pythons: Sequence[str], may_install: bool) -> list[MatrixEntry]:
    """`may_install` is for packages that go on top of them."""
    entries = [existing_entry(config, find_interpreter(python)) for python in pythons]
    keys = {**config.keys, **config.keys.get("torchpace", {})}
    names = ["matrix", "build_command", "install_command", "requirements", "extras", "groups"]
    if not may_install:
        names.append("index")
    if unused := [f'"{name}"' for name in names if keys.get(name)]:
        logger.info(
            f"Nothing is installed in an existing environment: ignoring {', '.join(unused)}"
        )
    return entries
