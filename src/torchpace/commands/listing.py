"""`torchpace list`"""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path

from rich.text import Text

from ..cases import Case
from ..errors import BuildError
from ..measure.processes import IMPORT_TIMEOUT, NoNumber
from ..measure.sides import Side
from ..report.console import out, plural
from .workspace import Workspace


def list_cases(
    config: Path, revision: str | None, bench: Sequence[str], preset: str | None
) -> None:
    workspace = Workspace(config)
    patterns = workspace.patterns(bench, preset)
    commit = workspace.history.resolve(revision) if revision else workspace.heads()[0]
    with closing(workspace.side(workspace.entries()[0], commit)) as side:
        benchmarks = side.discover()
        cases = workspace.select(benchmarks, patterns)
        reasons = _reasons(side, cases)

    # Runnable cases are whole names on lines of their own, ready for -b.
    out.print("".join(f"{case.name}\n" for case in cases if case not in reasons), end="")
    for reason, count in Counter(reasons.values()).most_common():
        out.print(Text(f"\nCan't run here, {plural(count, 'case')}: {reason}", style="yellow"))
        names = [case.name for case, why in reasons.items() if why == reason]
        shown = names if bench or count <= 3 else [*names[:2], "... (-b lists all that it matches)"]
        out.print("\n".join(f"  {name}" for name in shown), style="dim")

    presets = workspace.settings.presets
    source = " in the preset 'default'" if not patterns and "default" in presets else ""
    runnable = len(cases) - len(reasons)
    out.print(f"\n{runnable:,} of {plural(len(cases), 'case')}{source} can run with {side.label}.")
    if presets:
        sizes = [f"{name} ({len(workspace.select(benchmarks, [name])):,})" for name in presets]
        out.print(f"Presets: {', '.join(sizes)}. Choose one with --preset, or any case with -b.")


def _reasons(side: Side, cases: list[Case]) -> dict[Case, str]:
    reasons = {}
    for name, group in groupby(cases, lambda case: case.benchmark["name"]):
        asked = list(group)
        try:
            reply = side.ask_once(
                "survey", IMPORT_TIMEOUT, name=name, cases=[c.params for c in asked]
            )
        except NoNumber as error:
            raise BuildError(f"Can't tell which cases of {name} run: {error.reason}") from None
        reasons.update({c: why for c, why in zip(asked, reply["reasons"], strict=True) if why})
    return reasons
