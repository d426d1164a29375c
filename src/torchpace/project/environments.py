"""Which environments a command runs in: the config's matrix, or one that already exists."""

import logging
import re
from dataclasses import replace

from .._util.errors import TorchpaceError, suggestion
from ..config import Config
from ..envs.interpreters import find_interpreter
from ..envs.matrix import MatrixEntry, existing_entry, matrix_entries
from ..vcs.git import NamedCommit, changed_files
from .options import CommonOptions, CompareArgs
from .programs import Programs, active_python

logger = logging.getLogger(__name__)

_NEEDS_A_BUILD = re.compile(
    r"\.(c|cc|cpp|cxx|cu|cuh|h|hpp|pyx|pxd|rs|f90|lock)$"
    r"|(^|/)(requirements[^/]*\.txt|pyproject\.toml|setup\.py|setup\.cfg|environment\.ya?ml)$"
)


def names_an_interpreter(options: CommonOptions, args: CompareArgs) -> bool:
    return bool(args.pythons or options.python is not None or _existing(options.environment))


def with_default_environment(
    options: CommonOptions, args: CompareArgs, config: Config, typed: Programs
) -> CommonOptions:
    """The same options, unless a typed command has to run in a Python that they don't name."""
    is_chosen = names_an_interpreter(options, args)
    is_chosen |= bool(options.environment or options.build or args.torch)
    if typed.python and is_chosen:
        raise TorchpaceError(
            f"The command names {typed.python}, and an option chooses another environment. "
            "Write plain `python` or `pytest`, which is then each side's own."
        )
    if typed.python or (typed and not (is_chosen or config.has_file or options.scheduler)):
        return replace(options, python=typed.python or active_python(options))
    return options


def chosen_entries(config: Config, options: CommonOptions, args: CompareArgs) -> list[MatrixEntry]:
    """With `--pythons`, one for each side."""
    name = options.environment
    obstacle = "--torch" if args.torch else "--scheduler" if options.scheduler is not None else None
    obstacle = obstacle or ("--build" if options.build else None)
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
        python = options.python if options.python is not None else _existing(name)
        return _as_they_are(config, args.pythons or (str(python),))

    entries = matrix_entries(config)
    if (python := _existing(config.environment_type)) and name not in [e.name for e in entries]:
        if obstacle := obstacle or ("A release list" if config.release_list else None):
            logger.warning(f'{obstacle} installs packages, so "existing" does not apply.')
        else:
            entries = _as_they_are(config, (python,))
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


def _as_they_are(config: Config, pythons: tuple[str, ...]) -> list[MatrixEntry]:
    entries = [existing_entry(config, find_interpreter(python)) for python in pythons]
    keys = {**config.keys, **config.keys.get("torchpace", {})}
    names = ("matrix", "build_command", "install_command", "requirements", "index")
    if unused := [f'"{name}"' for name in names if keys.get(name)]:
        logger.info(
            f"Nothing is installed in an existing environment: ignoring {', '.join(unused)}"
        )
    return entries
