"""Sweeps, kept beside the results: a compressed file for two commits in one environment."""

import gzip
import json
import logging
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from .._util.errors import TorchpaceError
from .._util.files import set_aside, write_atomically
from .._util.masking import masked
from ..analysis.comparison import Comparison
from .asv_format import Damaged, masked_header

logger = logging.getLogger(__name__)

SUFFIX = ".sweep"
KEPT = {"name", "verdict", "threshold", "reason", "screening", "pairs", "newly_skipped"}
KEPT |= {"before", "ratio", "low", "high"}


class StoredSweep(BaseModel):
    format: Literal[1] = 1
    headers: tuple[dict[str, Any], dict[str, Any]]
    """Of the two revisions, as in asv's results."""
    environments: tuple[dict[str, Any], dict[str, Any]]
    """As in their notes."""
    cases: list[Comparison]
    uses: dict[str, dict[str, float]] = {}
    """For the cases of models, each operator's share of their time on the later revision."""

    @property
    def commits(self) -> tuple[str, str]:
        return self.headers[0]["commit_hash"], self.headers[1]["commit_hash"]

    @property
    def machine(self) -> str:
        return str(self.headers[1]["params"]["machine"])

    @property
    def environment(self) -> str:
        return str(self.headers[1]["env_name"])

    def dumps(self) -> bytes:
        data = self.model_dump(exclude={"cases"})
        data["cases"] = [
            case.model_dump(include=KEPT, exclude_defaults=True) for case in self.cases
        ]
        rounded = json.loads(
            json.dumps(masked(data)), parse_float=lambda text: float(f"{float(text):.4g}")
        )
        return gzip.compress(json.dumps(rounded, separators=(",", ":")).encode(), mtime=0)


def sweep_path(results_dir: Path, sweep: StoredSweep) -> Path:
    commits = "-".join(commit[:8] for commit in sweep.commits)
    return Path(results_dir, sweep.machine, f"{commits}-{sweep.environment}{SUFFIX}")


def sweep_paths(results_dir: Path) -> list[Path]:
    return sorted(results_dir.glob(f"*/*{SUFFIX}"))


def save_sweep(results_dir: Path, sweep: StoredSweep, replace: bool = True) -> int:
    """Adds its cases to those that are there, and returns how many were new."""
    path = sweep_path(results_dir, sweep)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.parent / ".lock"):
        earlier = sweep.model_copy(update={"cases": []})
        try:
            earlier = read_sweep(path) if path.exists() else earlier
        except Damaged:
            logger.warning(f"{path} is damaged. It is kept as {set_aside(path).name}.")
        under, over = (earlier, sweep) if replace else (sweep, earlier)
        cases = {case.name: case for case in (*under.cases, *over.cases)}
        whole = {"cases": list(cases.values()), "uses": under.uses | over.uses}
        write_atomically(path, over.model_copy(update=whole).dumps())
    return len(cases) - len(earlier.cases)


def read_sweep(path: Path) -> StoredSweep:
    try:
        sweep = StoredSweep.model_validate_json(gzip.decompress(path.read_bytes()))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Damaged(str(error)) from None
    except ValidationError as invalid:
        if invalid.errors()[0]["loc"] == ("format",):
            raise TorchpaceError(f"{path} is in a newer format. Upgrade torchpace.") from None
        raise Damaged(invalid.errors()[0]["msg"]) from None
    sweep.headers = masked_header(sweep.headers[0]), masked_header(sweep.headers[1])
    # Going through every field of thousands of cases would double the time of publishing.
    texts = sweep.environments, [(case.name, case.reason) for case in sweep.cases]
    return sweep if masked(texts) == texts else masked(sweep)


def read_sweeps(results_dir: Path) -> Iterator[StoredSweep]:
    for path in sweep_paths(results_dir):
        try:
            yield read_sweep(path)
        except Damaged as damage:
            logger.warning(f"{path} is damaged ({damage}), and is left out.")


def in_a_row(sweeps: Iterable[StoredSweep], order: Sequence[str]) -> list[StoredSweep]:
    """Sweeps that don't overlap, oldest first.

    They cover the most cases and revisions, and do so in the most steps.
    """
    place = {commit: at for at, commit in enumerate(order)}
    ending: dict[str, list[StoredSweep]] = defaultdict(list)
    for sweep in sweeps:
        if place.get(sweep.commits[0], len(order)) < place.get(sweep.commits[1], 0):
            ending[sweep.commits[1]].append(sweep)
    best: list[tuple[int, list[StoredSweep]]] = []
    for at, commit in enumerate(order):
        rows = best[-1:] or [(0, [])]
        for sweep in ending[commit]:
            start = place[sweep.commits[0]]
            covered, row = best[start]
            rows.append((covered + (at - start) * len(sweep.cases), [*row, sweep]))
        best.append(max(rows, key=lambda one: (one[0], len(one[1]))))
    return best[-1][1] if best else []
