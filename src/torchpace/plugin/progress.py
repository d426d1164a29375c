"""What a paired run prints, in asv's log."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from asv.console import log
from asv.util import human_value

from .._util.text import plural
from ..api.progress import Listener
from ..protocol.cases import Case
from ..protocol.commands import NOT_APPLICABLE
from ..stats.samples import SideSamples


class RunLog(Listener):
    def __init__(self, show_stderr: bool) -> None:
        self.show_stderr = show_stderr
        self.has_failures = False
        self.cases: set[str] = set()
        self.seconds: dict[str, float] = defaultdict(float)
        """By benchmark."""
        self._running: Collection[Case] = ()
        self._skipped: Counter[str | None] = Counter()

    @contextmanager
    def progress(self, cases: Collection[Case]) -> Iterator[Listener]:
        self._running, self._skipped = cases, Counter()
        log.set_nitems(len(cases))
        yield self
        log.set_nitems(0)
        for reason, count in self._skipped.items():
            log.info(f"Skipped {plural(count, 'case')}: {reason}")

    def stored(self, case: Case, sides: Mapping[str, SideSamples], seconds: float) -> None:
        self.cases.add(case.name)
        self.seconds[case.benchmark["name"]] += seconds
        self.has_failures |= any(side.status == "failed" for side in sides.values())
        if case in self._running:
            log.step()
        if all(side.status == "skipped" for side in sides.values()):
            self._skipped.update({side.reason for side in sides.values()} - {NOT_APPLICABLE})
            return
        width, lines = max(map(len, sides)), [case.name]
        for label, side in sides.items():
            lines.append(f"{label:{width}}  {_outcome(side, case)}")
            lines += side.printed.splitlines() if self.show_stderr else ()
        with log.indent():
            log.info("\n".join(lines), color="default")


def _outcome(side: SideSamples, case: Case) -> str:
    if side.status != "ok":
        return f"{side.status}: {side.reason}"
    if not side.values:
        return "had nothing to take turns with"
    value = human_value(statistics.median(side.values), case.metric.unit)
    return "  ".join([value, *(f"({note})" for note in side.notes)])
