"""Writing index.html and what it loads."""

import hashlib
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._util.masking import masked
from ..config import Config
from ..history.asv_files import machine_name
from ..history.reading import MachineHistory
from ..history.side_files import read_explanations
from ..protocol.cases import cases_of
from ..protocol.metrics import MEMORY, TIME
from ..vcs.release_history import upstream_of
from .data import Breaks, MachineData
from .outline import Outline
from .relative import AddSeries
from .site import OWN_FOLDER
from .verdict_table import LETTERS

STATIC = Path(__file__).with_name("static")
FORMAT = 1


class Dashboard:
    """Making one does most of the work, and needs nothing of the site that asv is writing."""

    def __init__(
        self,
        config: Config,
        machines: Sequence[MachineHistory],
        outline: Outline,
        add_series: AddSeries,
    ) -> None:
        self.config, self.settings = config, config.settings
        machines = [
            machine for machine in machines if machine.facts.keys() & outline.commits.keys()
        ]
        # The page opens on the first: the publisher's own machine, or else the fullest.
        own = machine_name()
        machines.sort(key=lambda one: (one.machine != own, -len(one.facts) * len(one.cases)))
        self.machines = [
            MachineData(machine, outline, self.settings, add_series) for machine in machines
        ]
        self.explained = [
            read_explanations(config.results_dir / machine.machine, machine.environment)
            for machine in machines
        ]

    def write(self, site: Path, breaks: Breaks) -> None:
        explored = _explored(site)
        data = {
            "format": FORMAT,
            "project": self.config.project,
            "threshold": self.settings.threshold,
            "verdicts": {letter: verdict for verdict, letter in LETTERS.items()},
            "scales": {
                metric.unit: metric.scales
                for metric in (
                    TIME,
                    MEMORY,
                    *(c.case.metric for m in self.machines for c in m.cases),
                )
            },
            "upstream": _web_address(upstream_of(self.config)),
            "commitUrl": _web_address(self.config.show_commit_url),
            "tracks": [
                machine.whole(explained, breaks, explored)
                for machine, explained in zip(self.machines, self.explained, strict=True)
            ],
        }
        _write_files(site, data)


def _write_files(site: Path, data: dict[str, Any]) -> None:
    folder = site / OWN_FOLDER
    shutil.copytree(STATIC, folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)  # the package may be installed read-only
    # A script and no JSON file, which a page opened from disk may not fetch. A string is parsed
    # faster than the same object as a literal.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    (folder / "data.js").write_text(f"const SITE = JSON.parse({json.dumps(text)});\n")
    for page in list(folder.glob("*.html")):
        (site / page.name).write_text(_stamped(page.read_text(), site))
        page.unlink()


def _explored(site: Path) -> dict[str, int]:
    """Each case's number among those of its benchmark in the explorer."""
    benchmarks = json.loads((site / "index.json").read_text())["benchmarks"]
    return {case.name: case.index for one in benchmarks.values() for case in cases_of(one)}


def _stamped(page: str, site: Path) -> str:
    """With each file's digest in its address, a browser can't mix two publications."""

    def stamp(match: re.Match[str]) -> str:
        return f'"{match[1]}?{hashlib.sha256((site / match[1]).read_bytes()).hexdigest()[:8]}"'

    return re.sub(r'"(\w+/[\w.-]+)"', stamp, page)


def _web_address(url: str | None) -> str | None:
    return masked(url) if url and re.match("https?://", url) else None
