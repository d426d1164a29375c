"""relative.json in the published site: the drift-free series of each case."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from ..history.reading import MachineHistory
from ..history.relative_series import RelativePoint

FORMAT = 1

AddSeries = Callable[[MachineHistory, str, Mapping[str, RelativePoint]], None]


@contextmanager
def relative_file(path: Path) -> Iterator[AddSeries]:
    """Written a series at a time, as a long history has a million points."""
    with path.open("w") as file:
        file.write(f'{{"format": {FORMAT}, "series": [')
        separator = ""

        def add(machine: MachineHistory, name: str, points: Mapping[str, RelativePoint]) -> None:
            nonlocal separator
            if points:
                rows = [{"commit": commit, **vars(point)} for commit, point in points.items()]
                series = {
                    "machine": machine.machine,
                    "environment": machine.environment,
                    "name": name,
                }
                file.write(separator + json.dumps({**series, "points": rows}))
                separator = ", "

        yield add
        file.write("]}")
