"""Write the findings that come with the package, from the recorded history in results/."""

import math
from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path

from torchpace.causes.explanation import leading
from torchpace.causes.recorded import FINDINGS, PATH, RecordedFinding
from torchpace.history.reading import MachineHistory, read_histories
from torchpace.history.side_files import StoredSweep
from torchpace.history.sweep_findings import followed, in_a_row

MACHINE = "epyc-2core"
RESULTS = Path(__file__).parents[2] / "results"
LEAST_RATIO = 1.2
MENDED = 1 / 3
"""With no more than this share of it left."""


def recorded_findings() -> list[RecordedFinding]:
    """The sweep's. An operator that it hasn't found slower may have one from a model's profile."""
    machine = _machine()
    swept = list(_of_sweeps(machine))
    found = {(one.operator, one.since): one for one in _of_explanations(machine)}
    others = [one for one in found.values() if one.operator not in {o.operator for o in swept}]
    large = (one for one in (*swept, *others) if one.ratio >= LEAST_RATIO)
    return sorted(large, key=lambda one: (one.operator, one.since))


def largest_lasting(count: int) -> list[tuple[str, str, str]]:
    """The sweep's regressions by what is left of them: the cause and the two releases of each."""
    machine = _machine()
    sweeps = _in_order(machine)
    slower = [one for one in followed([s.cases for s in sweeps]) if one.verdict == "slower"]
    slower.sort(key=lambda one: -one.now)
    ends = [[_release(machine, commit) for commit in sweep.commits] for sweep in sweeps]
    return [(one.cause, ends[one.step][0], ends[one.step][1]) for one in slower[:count]]


def _machine() -> MachineHistory:
    (machine,) = (one for one in read_histories(RESULTS) if one.machine == MACHINE)
    return machine


def _in_order(machine: MachineHistory) -> list[StoredSweep]:
    return in_a_row(machine.sweeps, sorted(machine.dates, key=machine.dates.__getitem__))


def _of_sweeps(machine: MachineHistory) -> Iterator[RecordedFinding]:
    sweeps = _in_order(machine)
    for finding in followed([sweep.cases for sweep in sweeps]):
        if finding.verdict == "slower" and "::" in finding.cause:
            ends = sweeps[finding.step].commits
            one = _finding(machine, finding.cause, ends, finding.cases[0].ratio or 1)
            one.types = sorted(finding.values("dtype"))
            if (step := finding.undone_at(MENDED * math.log(one.ratio))) is not None:
                one.mended = _release(machine, sweeps[step].commits[1])
            yield one


def _of_explanations(machine: MachineHistory) -> Iterator[RecordedFinding]:
    found = []
    for stored in machine.cases.values():
        for ends, case in stored.explanations.items():
            operator = leading(case.operators)
            if case.verdict == "slower" and operator and operator.change == "slower per call":
                ratio = operator.after_seconds / operator.before_seconds
                found.append(_finding(machine, operator.name, ends, ratio))
    yield from sorted(found, key=lambda one: one.ratio)


def _finding(
    machine: MachineHistory, operator: str, ends: tuple[str, str], ratio: float
) -> RecordedFinding:
    # A revision that only a sweep has lacks what the harness notes.
    facts = ChainMap(*machine.facts.values())
    return RecordedFinding(
        operator=operator,
        good=_release(machine, ends[0]),
        since=_release(machine, ends[1]),
        ratio=round(ratio, 2),
        hardware=" with ".join(filter(None, (facts["cpu"], facts.get("cpu_capability")))),
    )


def _release(machine: MachineHistory, commit: str) -> str:
    return machine.facts[commit]["torch"].partition("+")[0]


def main() -> None:
    PATH.write_bytes(FINDINGS.dump_json(recorded_findings(), indent=1, exclude_none=True) + b"\n")
    print(f"Wrote {PATH}")
