"""What a page that is passed on has to say of its measurement."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version

from ..history.asv_files import this_machine
from ..stats.bisection import BisectReport
from ..stats.comparison import Report, Revision
from .document import Items, Section


def provenance(result: Report | BisectReport, arguments: Sequence[str]) -> Section:
    lines = [f"Command: {shlex.join(['torchpace', *arguments])}"]
    lines += dict.fromkeys(map(_side, (result.before, result.after)))
    here = this_machine()
    for name in dict.fromkeys(case.machine or here["machine"] for case in result.cases):
        facts = (here.get(key) for key in ("cpu", "ram", "gpu") if name == here["machine"])
        lines.append(f"Machine: {', '.join(filter(None, [name, *facts]))}")
    lines.append(
        f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}, torchpace {version('torchpace')}"
    )
    return Section(blocks=[Items(lines)])


def _side(side: Revision) -> str:
    facts = [f"commit {side.commit[:12]}"] if side.commit else []
    facts += [f"{name} {number}" for name, number in side.versions.items()]
    return ": ".join(filter(None, [side.label, ", ".join(facts)]))
