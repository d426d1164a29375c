"""A command line that may end in `-- COMMAND`."""

import shutil
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

KEY = "torchpace.command"


class TakesCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        if at < len(args) and not _are_revisions(args[at + 1 :]):
            args, ctx.meta[KEY] = args[:at], args[at + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND]"]


def typed_command(context: typer.Context) -> list[str] | None:
    return context.meta.get(KEY)


def _are_revisions(words: list[str]) -> bool:
    """`--` also just ends the options, as it does for other programs."""
    if len(words) not in (1, 2) or shutil.which(words[0]):
        return False
    from ..vcs.git import GitRepo

    ends = [end for word in words for end in word.replace("...", "..").split("..") if end]
    return bool(ends) and all(map(GitRepo(Path.cwd()).find, ends))
