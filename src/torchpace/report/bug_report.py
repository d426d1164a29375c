"""A report for an upstream bug, around the script of one operator."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..stats.comparison import Comparison, Report
from .digits import ratio_of, values_of
from .markdown import escape


def bug_report(
    report: Report,
    case: Comparison,
    machine: Mapping[str, Any],
    versions: Sequence[Mapping[str, str | None]],
    link: str | None,
) -> str:
    found = case.reproduction
    assert found is not None
    old, new = (escape(side.label) for side in (report.before, report.after))
    outcome = (
        f"By itself, the script below takes {found.ratio:.3g} times as long on {new}."
        if found.reproduces
        else f"The script below did **not** reproduce this: {escape(found.reason or '')}."
    )
    changes = {n: tuple(side[n] for side in versions) for n in versions[0] if versions[0][n]}
    rows = [
        f"| {escape(name)} | {' | '.join(escape(str(value or 'none')) for value in values)} |"
        for name, values in (changes | case.environment).items()
    ]
    hardware = ", ".join(
        str(machine[key]) for key in ("cpu", "gpu", "os", "arch", "python") if key in machine
    )
    subject = f"`{found.operator}`" if found.reproduces else escape(case.name)
    parts = [
        f"# {subject} is {case.verdict} in {new} than in {old}",
        f"{escape(case.name)} went from {' to '.join(values_of(case))}: a ratio of "
        f"{ratio_of(case)}, over {case.pairs} pairs of processes that took turns.",
        f"The profile shows {escape(case.cause or '')}.",
        f"## To reproduce\n\n{outcome}\n\n```python\n{found.script}```",
        f"## Environment\n\n{escape(hardware)}",
        "\n".join([f"| | {old} | {new} |", "|---|---|---|", *rows]),
        f"Changes between the two: {link}" if link else "",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
