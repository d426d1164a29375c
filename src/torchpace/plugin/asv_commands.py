"""Around each of asv's commands: its arguments are prepared, pairs are tried, errors stay short."""

import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asv import util
from asv.commands import Command
from asv.console import log

from .._util.crashes import crash_message
from .._util.errors import TorchpaceError, describe_os_error
from .._util.files import cleaning_up
from .._util.masking import masked
from ..config import ENVIRONMENT_TYPE
from ..history.asv_files import machine_name
from ..history.merge import rename_files_with_secrets
from . import paired_commands, unpaired
from .asv_context import NotPaired
from .asv_project import Repository, config_of, use_history

INTERRUPTED = 130
REVISION_ARGUMENTS = ("revision1", "revision2", "base", "branch")
PAIRED: dict[str, Callable[..., int]] = {
    "Run": paired_commands.run,
    "Compare": paired_commands.compare,
    "Continuous": paired_commands.continuous,
    "Find": paired_commands.find,
}

_message = log._message


def install() -> None:
    log._message = _masked_message
    for command in util.iter_subclasses(Command):
        if "run_from_conf_args" in vars(command):
            run = command.run_from_conf_args
            if command.__name__ in PAIRED:
                run = _paired_or(PAIRED[command.__name__], run)
            run = _as_a_gate(_guarded(run)) if command.__name__ == "Continuous" else _guarded(run)
            command.run_from_conf_args = staticmethod(run)


def _masked_message(routine: Any, message: object, *args: Any, **kwargs: Any) -> None:
    _message(routine, masked(str(message)), *args, **kwargs)


def _paired_or(paired: Callable[..., int], stock: Callable[..., Any]) -> Callable[..., Any]:
    def either(conf: Any, args: Namespace, **kwargs: Any) -> Any:
        if not getattr(args, "dry_run", False):
            rename_files_with_secrets(Path(conf.results_dir))
        try:
            if config_of(conf).settings.paired_asv:
                return paired(conf, args, **kwargs)
        except NotPaired as obstacle:
            if obstacle.args:
                log.warning(f"{obstacle}, so this runs asv's own way.")
        unpaired.install()
        return stock(conf, args, **kwargs)

    return either


def _guarded(run: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(conf: Any, args: Namespace, **kwargs: Any) -> Any:
        try:
            with cleaning_up():
                _prepare(conf, args)
                return run(conf, args, **kwargs)
        except TorchpaceError as error:
            raise util.UserError(str(error)) from error
        except OSError as error:
            raise util.UserError(describe_os_error(error)) from error
        except KeyboardInterrupt as error:
            raise util.UserError("Interrupted.") from error

    return guarded


def _as_a_gate(run: Callable[..., Any]) -> Callable[..., Any]:
    """asv exits 1 on any error, and for a gate that means that something is worse."""

    def gate(conf: Any, args: Namespace, **kwargs: Any) -> Any:
        try:
            return run(conf, args, **kwargs)
        except util.UserError as error:
            log.error(str(error))
            if isinstance(cause := error.__cause__ or TorchpaceError, KeyboardInterrupt):
                return INTERRUPTED
            return getattr(cause, "exit_code", paired_commands.CANNOT_TELL)
        except Exception as error:
            log.error(crash_message(error))
            return paired_commands.CANNOT_TELL

    return gate


def _prepare(conf: Any, args: Namespace) -> None:
    use_history(conf)
    if conf.environment_type == ENVIRONMENT_TYPE and hasattr(args, "parallel"):
        args.parallel = 1  # asv would install in other processes; uv is parallel by itself
    if hasattr(args, "launch_method"):
        args.launch_method = args.launch_method or conf.launch_method  # `asv find` forgets to
    if hasattr(args, "revision1") and not args.machine:
        args.machine = _machine_to_compare(Path(conf.results_dir))
    if conf.dvcs != Repository.dvcs:
        return
    repo = Repository(conf.repo, conf.project)
    if getattr(args, "range", None) == "TAGS":
        # asv would store results under the tags' names in place of their hashes.
        args.range = list(dict.fromkeys(reversed(repo.get_tags().values())))
    if Repository.is_local_repo(conf.repo):
        for name in filter(None, (getattr(args, key, None) for key in REVISION_ARGUMENTS)):
            if not _may_be_stored_hash(name):
                repo.history.resolve(name)


def _machine_to_compare(results_dir: Path) -> str | None:
    """Our own, or else the one with most files. Of several, asv insists on being told."""
    names = sorted(path.parent.name for path in results_dir.glob("*/machine.json"))
    if machine_name() in names:
        return machine_name()
    if len(names) < 2:
        return next(iter(names), None)
    fullest = max(names, key=lambda name: len(list((results_dir / name).iterdir())))
    others = ", ".join(name for name in names if name != fullest)
    print(f"These are the results of {fullest}. -m chooses another: {others}.", file=sys.stderr)
    return fullest


def _may_be_stored_hash(name: str) -> bool:
    """`asv compare` takes the hash of a commit that only the results still know."""
    return len(name) >= 7 and set(name) <= set("0123456789abcdef")
