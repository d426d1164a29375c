"""`torchpace list`"""

from collections import Counter
from contextlib import closing

from rich.text import Text

from .._util.text import plural
from ..project.selection import select
from ..report.console import out
from .contenders import newest
from .workspace import Choices, Workspace


def list_cases(choices: Choices, revision: str | None) -> None:
    workspace = Workspace(choices)
    if revision:
        side = workspace.side(workspace.entry(), workspace.history.resolve(revision))
    else:
        latest = newest(workspace)
        side = workspace.side(workspace.entry(), latest.commit, history=latest.history)
    with closing(side):
        benchmarks = side.discover()
        cases = workspace.select(benchmarks)
        side.survey(cases)
    reasons = {case: why for case in cases if (why := side.why_not(case))}

    # Runnable cases are whole names on lines of their own, ready for -b.
    out.print("".join(f"{case.name}\n" for case in cases if case not in reasons), end="")
    for reason, count in Counter(reasons.values()).most_common():
        out.print(Text(f"\nCan't run here, {plural(count, 'case')}: {reason}", style="yellow"))
        names = [case.name for case, why in reasons.items() if why == reason]
        shown = (
            names
            if choices.bench or count <= 3
            else [*names[:2], "... (-b lists all that it matches)"]
        )
        out.print("\n".join(f"  {name}" for name in shown), style="dim")

    presets = workspace.settings.presets
    source = " in the preset 'default'" if not workspace.patterns and "default" in presets else ""
    runnable = len(cases) - len(reasons)
    out.print(f"\n{runnable:,} of {plural(len(cases), 'case')}{source} can run with {side.label}.")
    if presets:
        sizes = [f"{name} ({len(select(benchmarks, [name], presets)):,})" for name in presets]
        out.print(f"Presets: {', '.join(sizes)}. Choose one with --preset, or any case with -b.")
