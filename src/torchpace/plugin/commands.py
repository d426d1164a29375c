"""What happens around each of asv's commands: the history is prepared, and errors stay short."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from asv import util
from asv.commands import Command

from .._util.errors import TorchpaceError, describe_os_error
from ..config import ENVIRONMENT_TYPE
from .repo import Repository, use_history

REVISION_ARGUMENTS = ("revision1", "revision2", "base", "branch")


def install() -> None:
    for command in util.iter_subclasses(Command):
        if "run_from_conf_args" in vars(command):
            command.run_from_conf_args = staticmethod(_guarded(command.run_from_conf_args))


def _guarded(run: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(conf: Any, args: Namespace, **kwargs: Any) -> Any:
        try:
            _prepare(conf, args)
            return run(conf, args, **kwargs)
        except TorchpaceError as error:
            raise util.UserError(str(error)) from None
        except OSError as error:
            raise util.UserError(describe_os_error(error)) from None
        except KeyboardInterrupt:
            raise util.UserError("Interrupted.") from None

    return guarded


def _prepare(conf: Any, args: Namespace) -> None:
    use_history(conf)
    if conf.environment_type == ENVIRONMENT_TYPE and hasattr(args, "parallel"):
        args.parallel = 1  # asv would install in other processes; uv is parallel by itself
    if hasattr(args, "launch_method"):
        args.launch_method = args.launch_method or conf.launch_method  # `asv find` forgets to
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


def _may_be_stored_hash(name: str) -> bool:
    """`asv compare` takes the hash of a commit that only the results still know."""
    return len(name) >= 7 and set(name) <= set("0123456789abcdef")
