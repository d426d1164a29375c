"""Which environments a command runs in: the config's matrix, or one that already exists."""

import logging
import os
import re
from dataclasses import replace

from .._util.errors import TorchpaceError, suggestion
from ..config import Config
from ..envs.interpreters import find_interpreter
from ..envs.matrix import MatrixEntry, existing_entry, matrix_entries
from ..vcs.git import NamedCommit, changed_files
from .options import CommonOptions, CompareArgs
from .packages import option_of, typed_packages
from .programs import Programs, active_python

logger = logging.getLogger(__name__)

EMPTY = "\0"
"""In place of a Python: one without any package."""
_NEEDS_A_BUILD = re.compile(
    r"\.(c|cc|cpp|cxx|cu|cuh|h|hpp|pyx|pxd|rs|f90|lock)$"
    r"|(^|/)((requirements|constraints)[^/]*\.txt|pylock[^/]*\.toml|pixi\.toml)$"
    r"|(^|/)(pyproject\.toml|setup\.py|setup\.cfg|environment\.ya?ml)$"
)


def names_an_interpreter(options: CommonOptions, args: CompareArgs) -> bool:
    return bool(args.pythons or options.python is not None or _existing(options.environment))


def with_default_environment(
    options: CommonOptions, args: CompareArgs, config: Config, typed: Programs
) -> CommonOptions:
    """The same options, unless what was typed has to run in a Python that they don't name."""
    is_chosen = names_an_interpreter(options, args) or bool(options.environment or options.build)
    if typed.python and is_chosen:
        raise TorchpaceError(
            f"The command names {typed.python}, and an option chooses another environment. "
            "Write plain `python` or `pytest`, which is then each side's own."
        )
    if typed.python:
        return replace(options, python=typed.python)
    packages = typed_packages(args)
    if is_chosen or config.has_file or options.scheduler or not (typed or packages):
        return options
    python = active_python(options)
    is_active = bool(os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"))
    if not packages or is_active or packages[0].key in find_interpreter(python).packages:
        return replace(options, python=python)
    project = config.repo_path / config.repo_subdir
    is_project = (config.repo_path / ".git").exists() and any(
        _NEEDS_A_BUILD.search(path.name) for path in project.iterdir()
    )
    return options if is_project else replace(options, python=EMPTY)


def chosen_entries(config: Config, options: CommonOptions, args: CompareArgs) -> list[MatrixEntry]:
    """With `--pythons`, one for each side."""
    name, package = options.environment, option_of(args) if args.torch or args.package else None
    obstacle = "--scheduler" if options.scheduler is not None else "--build" * options.build
    if options.python == EMPTY:
        return [existing_entry(config, find_interpreter("same").emptied())]
    if names_an_interpreter(options, args):
        typed = {"--pythons": args.pythons, "--python": options.python, f"-E {name}": name}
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
        return _as_they_are(config, args.pythons or (str(python),), may_install)

    entries = matrix_entries(config)
    if (python := _existing(config.environment_type)) and name not in [e.name for e in entries]:
        if obstacle := obstacle or package or "A release list" * bool(config.release_list):
            logger.warning(f'{obstacle} installs packages, so "existing" does not apply.')
        else:
            entries = _as_they_are(config, (python,), bool(options.added))
    if chosen := [entry for entry in entries if name in (None, entry.name)]:
        return chosen
    remedy = suggestion(str(name), [*(entry.name for entry in entries), "existing"])
    raise TorchpaceError(f"There is no environment {name!r}. {remedy}")


def unmeasured_change(entry: MatrixEntry, one: NamedCommit, other: NamedCommit) -> str | None:
    """An existing environment takes a revision's Python files, and nothing that needs a build."""
    files = changed_files(one, other) if entry.interpreter else []
    if not (unbuilt := list(filter(_NEEDS_A_BUILD.search, files))):
        return None
    more = f" and {len(unbuilt) - 1} more" if unbuilt[1:] else ""
    return (
        f"the change to {unbuilt[0]}{more} is not measured: nothing is compiled or installed in an "
        "existing environment. --build makes one for each revision"
    )


def _existing(kind: str | None) -> str | None:
    """The Python of asv's `existing`, or of `existing:PYTHON`."""
    tool, _, python = (kind or "").partition(":")
    return (python or "same") if tool == "existing" else None


def _as_they_are(config: Config, pythons: tuple[str, ...], may_install: bool) -> list[MatrixEntry]:
    """`may_install` is for packages that go on top of them."""
    entries = [existing_entry(config, find_interpreter(python)) for python in pythons]
    keys = {**config.keys, **config.keys.get("torchpace", {})}
    names = ["matrix", "build_command", "install_command", "requirements", "extras", "groups"]
    names += ["index"] * (not may_install)
    if unused := [f'"{name}"' for name in names if keys.get(name)]:
        logger.info(
            f"Nothing is installed in an existing environment: ignoring {', '.join(unused)}"
        )
    return entries
