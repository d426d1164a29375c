"""Numbers with no more digits than their noise supports."""

import math

from ..protocol.metrics import Metric
from ..stats.comparison import CHANGED, Comparison, Judgement

WIDE = 0.1
"""An interval wider than this, in the logarithm, leaves a value two digits."""


def quantity(value: float, metric: Metric, digits: int = 3) -> str:
    if not metric.scales and value == round(value) and abs(value) < 1e15:
        return f"{value:,.0f}"
    rounded = float(f"{value:.{digits}g}")
    scales = metric.scales or ((1, ""),)
    scale, name = next((entry for entry in scales if abs(rounded) >= entry[0]), scales[-1])
    return f"{_significant(rounded / scale, 0 if name == 'B' else digits)} {name}".strip()


def signed(change: float, metric: Metric, digits: int = 3) -> str:
    return f"{'+' if change > 0 else ''}{quantity(change, metric, digits)}"


def values_of(case: Comparison) -> list[str]:
    """Before and after."""
    return ["" if v is None else quantity(v, case.metric, digits_of(case)) for v in ends_of(case)]


def ends_of(case: Comparison) -> tuple[float | None, float | None]:
    """Two raw times each have their own drift, and may contradict the paired ratio."""
    if case.metric.drifts and (before := case.mean_before or case.before) and case.ratio:
        return before, before * case.ratio
    return case.before, case.after


def digits_of(case: Comparison) -> int:
    """Two for a noisy case, unless they could hide the change that its verdict names."""
    if not (case.ratio and case.low and case.high) or math.log(case.high / case.low) <= WIDE:
        return 3
    return 3 if case.verdict in CHANGED and abs(math.log(case.ratio)) < WIDE else 2


def ratio_of(case: Judgement) -> str:
    """Such as `1.12 (1.10 to 1.14)`. The interval is rounded outward."""
    if case.ratio is None or case.low is None or case.high is None:
        return ""
    if case.low == case.high:
        return f"{_significant(case.ratio, 3)} (exact)"
    if case.high > 1000 * case.low:
        return f"{_significant(case.ratio, 2)} (very uncertain)"
    # One digit of the narrower half of the interval, or two if that digit is a 1.
    half = min(case.ratio - case.low, case.high - case.ratio)
    places = max(0, -math.floor(math.log10(min(half / 2, case.low))))
    gap = max(case.low - 1, 1 - case.high, 0)
    if gap and case.verdict != "same":  # it must still be seen to exclude 1
        places = max(places, min(-math.floor(math.log10(gap)), 5))
    step = 10**places
    low, high = math.floor(case.low * step) / step, math.ceil(case.high * step) / step
    return f"{case.ratio:.{places}f} ({low:.{places}f} to {high:.{places}f})"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def duration(seconds: float) -> str:
    """As --budget takes it, rounded up."""
    if seconds < 100:
        return f"{math.ceil(seconds)}s"
    return f"{math.ceil(seconds / 60)}m" if seconds < 6000 else f"{math.ceil(seconds / 3600)}h"


def _significant(value: float, digits: int) -> str:
    if value and not 1e-6 <= abs(value) < 1e15:
        return f"{value:.{max(digits - 1, 0)}e}"
    places = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(places, 0)}f}"
