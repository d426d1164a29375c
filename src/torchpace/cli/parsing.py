"""What typer lacks: dataclasses as groups of options, and a `-- COMMAND` after the options."""

import inspect
import shutil
from collections.abc import Callable, Collection
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand


def add_command(
    app: typer.Typer, name: str, function: Callable[..., None], without: Collection[str] = ()
) -> None:
    """A parameter whose type is a dataclass becomes one option for each of its fields.

    The fields named in `without` keep their defaults. A field `command` gets what follows `--`.
    """
    parameters = inspect.signature(function).parameters
    options: dict[str, inspect.Parameter] = {}
    for key, parameter in parameters.items():
        options |= _fields(parameter.annotation) if _is_group(parameter) else {key: parameter}
    for key in without:
        del options[key]
    parser = _TakesCommand if options.pop("command", None) else TyperCommand

    def call(**values: Any) -> None:
        for key, parameter in parameters.items():
            if _is_group(parameter):
                given = _fields(parameter.annotation).keys() & values.keys()
                values[key] = parameter.annotation(**{field: values.pop(field) for field in given})
        function(**values)

    by_keyword = [option.replace(kind=option.KEYWORD_ONLY) for option in options.values()]
    vars(call)["__signature__"] = inspect.Signature(by_keyword)
    app.command(name, cls=parser, help=function.__doc__)(call)


def _is_group(parameter: inspect.Parameter) -> bool:
    return is_dataclass(parameter.annotation)


def _fields(group: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(group).parameters)


class _TakesCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        if at < len(args) and not _are_revisions(args[at + 1 :]):
            args, ctx.params["command"] = args[:at], args[at + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


def _are_revisions(words: list[str]) -> bool:
    """`--` also just ends the options, as it does for other programs."""
    if len(words) not in (1, 2) or shutil.which(words[0]):
        return False
    from ..vcs.git import GitRepo

    ends = [end for word in words for end in word.replace("...", "..").split("..") if end]
    return bool(ends) and all(map(GitRepo(Path.cwd()).find, ends))
