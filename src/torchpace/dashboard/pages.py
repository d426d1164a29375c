"""Writing the front page, the explorer, and the files that they load."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from .._util.masking import masked
from .._util.text import digest
from ..config import Config
from ..history.asv_files import machine_name
from ..history.reading import MachineHistory
from ..history.relative_series import RelativePoint
from ..history.side_files import read_explanations
from ..protocol.cases import cases_of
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
        machines.sort(key=lambda one: (one.machine != own, -len(one.facts) * len(one.cases)))
        self.machines = [
            MachineData(machine, outline, config.settings, add_series) for machine in machines
        ]
        self.explained = [
            read_explanations(config.results_dir / machine.machine, machine.environment)
            for machine in machines
        ]

    def write(self, site: Path, breaks: Breaks) -> None:
        _install_explorer(site, self.outline)
        explored = _explorer_indices(site)
        metrics = [stored.case.metric for machine in self.machines for stored in machine.cases]
        data = {
            "format": FORMAT,
            "project": self.config.project,
            "threshold": self.config.settings.threshold,
            "verdicts": {letter: verdict for verdict, letter in LETTERS.items()},
            "scales": {metric.unit: metric.scales for metric in (TIME, MEMORY, *metrics)},
            "upstream": _web_address(upstream_of(self.config)),
            "commitUrl": _web_address(self.config.show_commit_url),
            "tracks": [
                machine.as_json(explained, breaks, explored)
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


def _explorer_indices(site: Path) -> dict[str, int]:
    """Each case's number among those of its benchmark in the explorer."""
    benchmarks = json.loads((site / "index.json").read_text())["benchmarks"]
    return {case.name: case.index for one in benchmarks.values() for case in cases_of(one)}


def _stamped(page: str, site: Path) -> str:
    """With each file's digest in its address, a browser can't mix two publications."""

    def stamp(match: re.Match[str]) -> str:
        return f'"{match[1]}?{digest((site / match[1]).read_bytes(), length=8)}"'

    return re.sub(r'"(\w+/[\w.-]+)"', stamp, page)


def _web_address(url: str | None) -> str | None:
    return masked(url) if url and re.match("https?://", url) else None


def _install_explorer(site: Path, outline: Outline) -> None:
    """asv-tachyon's page over asv's data, in a form that also opens from disk.

    It takes the place of asv's page, which needs three CDNs.
    """
    for path in site.iterdir():
        if path.is_file() and path.suffix not in (".json", ".xml"):
            path.unlink()
        elif path.is_dir() and path.name != "graphs":
            shutil.rmtree(path)
    subjects = {name: commit.subject for name, commit in outline.commits.items() if commit.subject}
    (site / "commits.json").write_text(json.dumps(subjects))
    labelled = _with_labels(json.loads((site / "index.json").read_text()), subjects, outline)

    # A page on disk can load scripts and nothing else, so each data file gets a twin that is one.
    # static/explorer.js loads these in place of `fetch`.
    folder = site / "explorer"
    (folder / "data").mkdir(parents=True)
    files = {}
    for path in sorted(site.rglob("*.json")):
        text = labelled.get(str(path.relative_to(site))) or path.read_text()
        twin = f"document.currentScript.body = {json.dumps(text)};\n".encode()
        name = files[str(path.relative_to(site))] = f"{digest(twin)}.js"
        (folder / "data" / name).write_bytes(twin)
    (folder / "files.js").write_text(f"const EXPLORER_FILES = {json.dumps(files)};\n")

    tachyon = distribution("asv-tachyon")
    for path in Path(str(tachyon.locate_file("asv_tachyon/static/assets"))).iterdir():
        if path.suffix == ".js":  # a module, which can't be loaded from disk either
            script = f'(() => {{"use strict";\n{path.read_text("utf-8")}\n}})();\n'
            (folder / "tachyon.js").write_text(script, "utf-8")
        else:
            shutil.copyfile(path, folder / ("tachyon.css" if path.suffix == ".css" else path.name))
    (folder / "LICENSE").write_text(tachyon.read_text("licenses/LICENSE") or "")


def _with_labels(
    index: dict[str, Any], subjects: dict[str, str], outline: Outline
) -> dict[str, str]:
    """The explorer names a revision by its hash, so it is given the labels as hashes."""
    labels = {commit: one.label for commit, one in outline.commits.items()}
    names = {at: labels.get(c, c[:8]) for at, c in index["revision_to_hash"].items()}
    index |= {"revision_to_hash": names, "hash_length": max(map(len, names.values()), default=8)}
    by_label = {labels[commit]: subject for commit, subject in subjects.items()}
    return {"index.json": json.dumps(index), "commits.json": json.dumps(by_label)}


@contextmanager
def relative_file(path: Path) -> Iterator[AddSeries]:
    """relative.json, which has the drift-free series of each case.

    It is written a series at a time, as a long history has a million points.
    """
    with path.open("w") as file:
        file.write(f'{{"format": {RELATIVE_FORMAT}, "series": [')
        separator = ""

        def add(machine: MachineHistory, name: str, points: Mapping[str, RelativePoint]) -> None:
            nonlocal separator
            if points:
                rows = [{"commit": commit, **vars(point)} for commit, point in points.items()]
                origin = {"machine": machine.machine, "environment": machine.environment}
                file.write(separator + json.dumps({**origin, "name": name, "points": rows}))
                separator = ", "

        yield add
        file.write("]}")
