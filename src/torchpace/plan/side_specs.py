"""The sides of a command, from the lists of what differs between them."""

from dataclasses import replace
from itertools import product
from typing import Any

from .._util.masking import masked
from .._util.text import plural
from ..engine.interfaces import SideSpec
from ..envs.matrix import THREADS
from ..envs.overrides import Package
from ..protocol import env_vars
from .project import Project
from .request import SideArgs

Choice = tuple[str, dict[str, Any]]
"""One value of a list: its label, and what it sets."""
PARAMS = ("mode", "precision")


def sides_of(project: Project, args: SideArgs, combined: bool = False) -> list[SideSpec]:
    """A side for each position in the lists or, if they are `combined`, for each combination.

    The first has the first value of each list.
    """
    project.bring(project.revisions)
    lists = [choices for choices in _lists(project, args) if choices]
    numbered = [list(enumerate(choices)) for choices in lists]
    sides = []
    for parts in product(*numbered) if combined else zip(*numbered, strict=True):
        chosen = {name: value for _, (_, own) in parts for name, value in own.items()}
        params = tuple((name, chosen.pop(name)) for name in PARAMS if name in chosen)
        entry = chosen.pop("entry", project.entry)
        revision = chosen.pop("revision", project.revisions[0])
        package, command = chosen.pop("package", None), chosen.pop("command", 0)
        entry = replace(entry, variables={**entry.variables, **chosen})
        label = ", ".join(label for _, (label, _) in parts if label)
        # Sides that differ only in a parameter share their fork servers.
        position = [at for at, (_, own) in parts if own.keys().isdisjoint(PARAMS)]
        side = project.side(entry, revision, label, package, command, position)
        sides.append(replace(side, params=params))
    return sides


def label_of(package: Package) -> str:
    return f"{package.name} {masked(package.version).rpartition('/')[2]}"


def _lists(project: Project, args: SideArgs) -> list[list[Choice]]:
    revisions = project.revisions if len(project.revisions) > 1 else ()
    differ = any(one != revisions[0] for one in revisions)
    pythons = zip(args.pythons, project.entries, strict=False)
    return [
        [(one.label if one and differ else "", {"revision": one}) for one in revisions],
        [(text, {"entry": entry}) for text, entry in pythons],
        [(label_of(package), {"package": package}) for package in project.packages],
        [(mode.lower(), {"mode": mode}) for mode in args.modes],
        [(name.lower(), {"precision": name}) for name in args.precisions],
        [(plural(int(n), "thread"), dict.fromkeys(THREADS, n)) for n in args.threads],
        [(f"batch of {n}", {env_vars.BATCH_SIZE: n}) for n in args.batch_sizes],
        [(text, {"command": at}) for at, text in enumerate(args.commands)],
    ]
