"""Writing the page, and the files that it loads."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from .._util.masking import masked
from .._util.text import digest
from ..config import Config
from ..history.asv_files import machine_name
from ..history.reading import MachineHistory
from ..history.relative_series import RelativePoint
from ..history.repeats import SIZE_ERROR
from ..protocol.metrics import MEMORY, TIME
from ..vcs.release_history import upstream_of
from .machine_data import AddSeries, Breaks, MachineData
from .outline import Outline
from .site import OWN_FOLDER
from .verdict_table import LETTERS

STATIC = Path(__file__).with_name("static")
FORMAT = 1
RELATIVE_FORMAT = 1


class Dashboard:
    """Making one does most of the work, and needs nothing of the site that asv is writing."""

    def __init__(
        self,
        config: Config,
        machines: Sequence[MachineHistory],
        outline: Outline,
        add_series: AddSeries,
    ) -> None:
        self.config, self.outline = config, outline
        machines = [
            machine for machine in machines if machine.facts.keys() & outline.commits.keys()
        ]
        # The page opens on the first: the publisher's own machine, or else the fullest.
        own = machine_name()
        machines.sort(key=lambda one: (one.machine == own, _fullness(one)), reverse=True)
        self.machines = [
            MachineData(machine, outline, config.settings, add_series) for machine in machines
        ]

    def write(self, site: Path, breaks: Breaks) -> None:
        _remove_asvs_page(site)
        metrics = [stored.case.metric for machine in self.machines for stored in machine.cases]
        data = {
            "format": FORMAT,
            "project": self.config.project,
            "threshold": self.config.settings.threshold,
            "verdicts": {letter: verdict for verdict, letter in LETTERS.items()},
            "scales": {metric.unit: metric.scales for metric in (TIME, MEMORY, *metrics)},
            "upstream": _web_address(upstream_of(self.config)),
            "commitUrl": _web_address(self.config.show_commit_url),
            "sizeError": SIZE_ERROR,
            "tracks": [machine.as_json(breaks) for machine in self.machines],
        }
        _write_files(site, data)


def _fullness(machine: MachineHistory) -> tuple[int, int]:
    """The results whose method is known count first."""
    values = [raw for case in machine.cases.values() for raw in case.history.raw_values.values()]
    return sum(raw.scale is not None for raw in values), len(values)


def _write_files(site: Path, data: dict[str, Any]) -> None:
    folder = site / OWN_FOLDER
    shutil.copytree(STATIC, folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)  # the package may be installed read-only
    # A script and no JSON file, which a page opened from disk may not fetch. A string is parsed
    # faster than the same object as a literal.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    (folder / "data.js").write_text(f"const SITE = JSON.parse({json.dumps(text)});\n")
    page = _stamped((folder / "index.html").read_text(), site)
    (folder / "index.html").unlink()
    for name in ("index.html", "explorer.html"):  # people have links to both
        (site / name).write_text(page)


def _stamped(page: str, site: Path) -> str:
    """With each file's digest in its address, a browser can't mix two publications."""

    def stamp(match: re.Match[str]) -> str:
        return f'"{match[1]}?{digest((site / match[1]).read_bytes(), length=8)}"'

    return re.sub(r'"(\w+/[\w.-]+)"', stamp, page)


def _web_address(url: str | None) -> str | None:
    return masked(url) if url and re.match("https?://", url) else None


def _remove_asvs_page(site: Path) -> None:
    """It needs three CDNs. Its data stays, for other programs to read."""
    for path in site.iterdir():
        if path.is_file() and path.suffix not in (".json", ".xml"):
            path.unlink()
        elif path.is_dir() and path.name != "graphs":
            shutil.rmtree(path)


@contextmanager
def relative_file(path: Path) -> Iterator[AddSeries]:
    """relative.json, which has the drift-free series of each case.

    It is written a series at a time, as a long history has a million points.
    """
    with path.open("wb") as file:
        file.write(b'{"format":%d,"series":[' % RELATIVE_FORMAT)
        separator, dump = b"", TypeAdapter(dict[str, Any]).dump_json

        def add(machine: MachineHistory, name: str, points: Mapping[str, RelativePoint]) -> None:
            nonlocal separator
            if points:
                rows = [
                    {"commit": commit, "ratio": ratio, "error": error, "reference": reference}
                    for commit, (ratio, error, reference) in points.items()
                ]
                origin = {"machine": machine.machine, "environment": machine.environment}
                file.write(separator + dump({**origin, "name": name, "points": rows}))
                separator = b","

        yield add
        file.write(b"]}")
