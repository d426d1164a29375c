"""Explanations and culprits in the terminal."""

import math
from collections.abc import Collection

from rich.text import Text

from ..analysis.comparison import Comparison
from ..analysis.culprits import Culprit, Findings
from ..analysis.operators import Operator, Site
from .console import out, plural
from .digits import percent, quantity, ratio_of

MOST_ENVIRONMENT_LINES = 12
LONGEST_VALUE = 60
MOST_SUSPECTS = 8
REST = "the rest: small changes, noise, and what profiling adds to the lines above"


def print_explanation(case: Comparison) -> None:
    out.print(Text(f"\n{case.name}", style="bold"))
    if case.delta_seconds is None:
        out.print(f"  {case.cause}")
    else:
        out.print(f"  {_signed(case.delta_seconds)} a call, of which:\n")
        for operator in case.operators:
            _print_operator(operator)
        outside = case.outside_operators_seconds or 0.0
        rest = case.delta_seconds - outside - sum(o.delta_seconds for o in case.operators)
        for seconds, what in ((outside, "outside operators, such as Python"), (rest, REST)):
            out.print(f"  {_figures(seconds, seconds / case.delta_seconds)}  {what}")
    if case.kernels:
        out.print("\n  The same by CUDA kernel:")
        for kernel in case.kernels:
            _print_operator(kernel)

    lines = [
        f"{name}: {' to '.join(quantity(v, 'bytes' if 'memory' in name else '') for v in values)}"
        for name, values in case.counts.items()
    ]
    lines += [f"{n}: {' to '.join(map(_short, values))}" for n, values in case.environment.items()]
    if lines:
        out.print("\n  Also changed:")
        out.print("\n".join(f"    {line}" for line in lines[:MOST_ENVIRONMENT_LINES]))
        if len(lines) > MOST_ENVIRONMENT_LINES:
            out.print(f"    and {len(lines) - MOST_ENVIRONMENT_LINES} more, which --json has")
    if found := case.reproduction:
        outcome = f"reproduces the change (ratio {found.ratio:.3g})" if found.reproduces else ""
        outcome = outcome or f"did not reproduce the change: {found.reason}"
        out.print(f"\n  A script of {found.operator} alone {outcome}.")


def _print_operator(operator: Operator) -> None:
    calls = " to ".join(
        dict.fromkeys(f"{n:g}" for n in (operator.calls_before, operator.calls_after))
    )
    figures = _figures(operator.delta_seconds, operator.share)
    out.print(f"  {figures}  {operator.name}: {operator.change}; calls: {calls}")
    for site in operator.sites:
        if text := _site(site, operator.name):
            out.print(f"{'':21}{text}", style="dim")


def _site(site: Site, name: str) -> str:
    inputs = " to ".join(dict.fromkeys(filter(None, (site.inputs_before, site.inputs_after))))
    parts = [inputs, f"under {site.caller}" if site.caller != name else ""]
    parts += [site.module and f"in {site.module}", site.line and f"at {site.line}"]
    return " ".join(filter(None, parts))


def _figures(seconds: float, share: float) -> str:
    return f"{_signed(seconds):>9} {round(100 * share):>4}%"


def _signed(seconds: float) -> str:
    return f"{'+' if seconds > 0 else ''}{quantity(seconds, 'seconds', 2)}"


def _short(value: object) -> str:
    text = "none" if value is None else str(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def print_findings(findings: Findings) -> None:
    ends = f"{findings.before.label} and {findings.after.label}"
    for case in findings.cases:
        culprits = [culprit for culprit in findings.culprits if culprit.case == case.name]
        if culprits:
            out.print(Text(f"\n{case.name} changed at:", style="bold"))
            for culprit in culprits:
                _print_culprit(culprit, findings.broken)
            _print_remainder(case, culprits)
        elif case.verdict == "same":
            within = f"within {percent(case.threshold)} between {ends}"
            out.print(f"\n{case.name} stays {within}, so there is no culprit.")
        elif case.verdict == "unsure":
            out.print(f"\n{case.name} may not differ between {ends}, so no culprit was sought.")
    for commit, reason in findings.broken.items():
        out.print(f"Stepped around {commit[:8]}: {reason}", style="dim")


def _print_remainder(case: Comparison, culprits: list[Culprit]) -> None:
    together = math.prod(culprit.ratio or 0 for culprit in culprits)
    if together and case.low and case.high:
        slack = 1 + case.threshold
        low, high = (math.prod(getattr(c, end) for c in culprits) for end in ("low", "high"))
        if high * slack < case.low or low > case.high * slack:
            out.print(
                f"  Together {together:.3g}, of {case.ratio:.3g} between the ends. "
                "The rest came in steps too small to follow."
            )


def _print_culprit(culprit: Culprit, broken: Collection[str]) -> None:
    short = culprit.commit[:8]
    if len(culprit.suspects) > 1:
        count = plural(len(culprit.suspects), "commit")
        blocked = all(commit in broken for commit in culprit.suspects[:-1])
        why = "only the last of which gives a number" if blocked else "none of which stands out"
        out.print(f"  {culprit.good.label}..{culprit.tag or short}: {count}, {why}")
        if len(culprit.suspects) <= MOST_SUSPECTS:
            out.print(f"    {' '.join(commit[:8] for commit in culprit.suspects)}")
    else:
        out.print(f"  {short}{f' ({culprit.tag})' if culprit.tag else ''} {culprit.subject}")
    size = {"slower": "slower", "faster": "faster"}.get(culprit.verdict, "a small step")
    out.print(f"    {size}: {ratio_of(culprit) or 'no ratio'} against {culprit.good.label}")
    if culprit.upstream:
        out.print(f"    {culprit.upstream}")
