"""Explanations and culprits in the terminal."""

from rich.text import Text

from ..analysis.comparison import Comparison
from ..analysis.culprits import Culprit, Findings
from ..analysis.operators import Operator, Site
from .console import out, plural
from .digits import quantity, ratio_of

MOST_ENVIRONMENT_LINES = 12
LONGEST_VALUE = 60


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
        for seconds, what in ((outside, "outside operators, such as Python"), (rest, "the rest")):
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
        outcome = outcome or f"does not reproduce the change: {found.reason}"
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
                _print_culprit(culprit)
        elif case.verdict == "same":
            out.print(f"\n{case.name} doesn't differ between {ends}, so there is no culprit.")
        elif case.verdict == "unsure":
            out.print(f"\n{case.name} may not differ between {ends}, so no culprit was sought.")
    for commit, reason in findings.broken.items():
        out.print(f"Stepped around {commit[:8]}: {reason}", style="dim")


def _print_culprit(culprit: Culprit) -> None:
    name = culprit.tag or culprit.commit[:8]
    if len(culprit.suspects) > 1:
        count = plural(len(culprit.suspects), "commit")
        out.print(f"  {culprit.good.label}..{name}: {count} that could not be told apart")
    else:
        out.print(f"  {name} {culprit.subject}")
    out.print(f"    {ratio_of(culprit) or culprit.verdict} against {culprit.good.label}")
    if culprit.upstream:
        out.print(f"    {culprit.upstream}")
