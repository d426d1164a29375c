"""Explanations in the terminal."""

from rich.text import Text

from ..causes.operators import Operator, Site
from ..protocol.metrics import MEMORY, PLAIN, TIME
from ..stats.comparison import Comparison
from .console import out
from .digits import quantity

MAX_ENVIRONMENT_LINES = 12
MAX_VALUE_LENGTH = 60
REST = "the rest: small changes, noise, and what profiling adds to the lines above"


def print_explanation(case: Comparison) -> None:
    out.print(Text(f"\n{case.name}", style="bold"))
    if case.contributors:
        for one in case.contributors:
            change = quantity(one.after - one.before, case.metric)
            out.print(f"  {'+' * (one.after > one.before) + change:>14}  {one.text}")
    elif case.delta_seconds is None:
        out.print(f"  {case.cause}")
    else:
        each = "step" if case.step else "call"
        out.print(f"  {_signed(case.delta_seconds)} a {each}, of which:\n")
        for operator in case.operators:
            _print_operator(operator)
        outside = case.outside_operators_seconds or 0.0
        rest = case.delta_seconds - outside - sum(o.delta_seconds for o in case.operators)
        for seconds, what in ((outside, "outside operators, such as Python"), (rest, REST)):
            out.print(f"  {_figures(seconds, seconds / case.delta_seconds)}  {what}")
    if case.functions:
        out.print("\n  By Python function:")
        for function in case.functions:
            out.print(f"  {_signed(function.delta_seconds):>9}  {function.text}")
    if case.kernels:
        out.print("\n  The same by GPU kernel:")
        for kernel in case.kernels:
            _print_operator(kernel)

    lines = [
        f"{name}: {' to '.join(quantity(v, MEMORY if 'memory' in name else PLAIN) for v in values)}"
        for name, values in case.counts.items()
        if "memory" not in name or len({quantity(v, MEMORY) for v in values}) > 1
    ]
    lines += [f"{n}: {' to '.join(map(_short, values))}" for n, values in case.environment.items()]
    if lines:
        out.print("\n  Also changed:")
        out.print("\n".join(f"    {line}" for line in lines[:MAX_ENVIRONMENT_LINES]))
        if len(lines) > MAX_ENVIRONMENT_LINES:
            out.print(f"    and {len(lines) - MAX_ENVIRONMENT_LINES} more, which --json has")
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
    return f"{'+' if seconds > 0 else ''}{quantity(seconds, TIME, 2)}"


def _short(value: object) -> str:
    text = "none" if value is None else str(value)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}..."
