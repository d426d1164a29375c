"""The error rates of the real stopping logic, over the tests' simulated workers."""

import sys
from importlib import import_module

from torchpace.stats.verdicts import ERROR_RATE, SAME_ERROR_RATE

from ..lab import ROOT, table

REPORTS = 400
"""Of five cases each."""


def simulated() -> dict[str, bool]:
    sys.path.insert(0, str(ROOT / "tests"))
    noises = import_module("noises")
    rates = {noise.__name__: noises.error_rates(noise, REPORTS) for noise in noises.ALL}
    names = list(next(iter(rates.values())))
    rows = [
        [name.replace("_", " "), *(f"{own[n]:.1%}" for n in names)] for name, own in rates.items()
    ]
    table(["noise", *names], rows)
    return {
        "both error rates hold in simulation": all(
            own[noises.FALSE_ALARMS] <= ERROR_RATE
            and max(own[noises.SAME_MISSES], own[noises.SAME_AT_THRESHOLD]) <= SAME_ERROR_RATE
            for own in rates.values()
        )
    }
