"""The files beside asv's, which hold what its format has no room for."""

import glob
import gzip
import json
import logging
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from asv.results import get_filename
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from .._util.errors import TorchpaceError
from .._util.files import set_aside, write_atomically
from .._util.masking import masked
from ..stats.comparison import Comparison, Report
from ..stats.samples import GpuRecord, Method, Status
from .asv_files import Damaged, ResultFile, former_names, masked_header, read_results

logger = logging.getLogger(__name__)

NOTES_SUFFIX = ".notes"
"""Not .json, which asv would read as results."""

Model = TypeVar("Model", bound=BaseModel)


class Paired(BaseModel):
    model_config = ConfigDict(extra="allow")

    rotation: str
    """The same in the notes of all revisions that were measured together."""
    levels: dict[str, list[float]]
    """For this commit and each anchor, a log time a process with the drift taken out."""
    output_differs: list[str] = []
    """The commits of the rotation that compute something else."""
    apart: bool = False
    """The processes didn't fit in memory together, and took no turns."""
    size: int | None = None
    """How many revisions the rotation had."""
    measured_at: int = 0
    """In milliseconds since 1970."""


class AmongModes(BaseModel):
    """How a case fared against the other modes of its model, on one revision."""

    model_config = ConfigDict(extra="allow")

    rotation: str
    baseline: str
    place: int
    tie: str | None = None
    verdict: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


class CaseNote(BaseModel):
    model_config = ConfigDict(extra="allow")

    status: Status
    version: str | None = None
    reason: str | None = None
    notes: list[str] = []
    flags: dict[str, bool] = {}
    """The backend flags while the case ran."""
    batch: int | None = None
    higher_is_better: bool | None = None
    """If the benchmark or the config says so. asv's discovery drops it from a class."""
    page_faults: int | None = None
    method: Method | None = None
    mean: float | None = None
    calls: int | None = None
    cpu_model: str | None = None
    """If the revision's has become another since."""
    gpu: GpuRecord | None = None
    gpu_seconds: float | None = None
    paired: Paired | None = None
    replaced: list[Paired] = []
    """The rotations of earlier results, which may be all that links other revisions."""
    modes: AmongModes | None = None


class _Reported(Protocol):
    notes: list[str]
    flags: dict[str, bool]
    batch: int | None


def case_note(status: Status, reason: str | None, reported: _Reported) -> CaseNote:
    """`reported` is what the harness said while the case ran."""
    more = {"notes": reported.notes, "flags": reported.flags, "batch": reported.batch}
    return CaseNote.model_validate({"status": status, "reason": reason, **more})


class Notes(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: Literal[1] = 1
    environment: dict[str, Any] = {}
    cases: dict[str, CaseNote] = {}

    def mask(self) -> None:
        """Only what holds text is looked at, as a long history has a million notes."""
        texts = {name: (note.reason, note.notes) for name, note in self.cases.items()}
        self.environment, without = masked((self.environment, texts))
        if without != texts:
            self.cases = masked(self.cases)

    def dumps(self) -> str:
        self.mask()
        data = {"format": self.format, **self.model_dump(exclude_defaults=True)}
        return json.dumps(data, sort_keys=True, separators=(",", ":"))


def read_notes(result_path: Path) -> Notes:
    try:
        notes = read_side_file(result_path.with_suffix(NOTES_SUFFIX), Notes)
    except FileNotFoundError:
        return Notes()
    notes.mask()
    return notes


def read_side_file(path: Path, kind: type[Model]) -> Model:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        if problem["loc"] == ("format",):
            raise TorchpaceError(f"{path} is in a newer format. Upgrade torchpace.") from None
        raise Damaged(problem["msg"]) from None


T = TypeVar("T")


@dataclass(frozen=True)
class RevisionFiles:
    """The result file and notes of one commit, in one environment, on one machine."""

    results_dir: Path
    header: dict[str, Any]

    @property
    def path(self) -> Path:
        header = self.header
        name = get_filename(header["params"]["machine"], header["commit_hash"], header["env_name"])
        return self.results_dir / str(name)

    def read(self) -> tuple[ResultFile, Notes]:
        with self._lock() if self.path.parent.is_dir() else nullcontext():
            return self._read()

    @contextmanager
    def edit(self) -> Iterator[tuple[ResultFile, Notes]]:
        """Yields the files as they are now, so that another process's cases are kept."""
        with self._lock():
            results, notes = self._read()
            yield results, notes
            # Notes first: a number must never stand without the note that qualifies it.
            write_atomically(self.path.with_suffix(NOTES_SUFFIX), notes.dumps())
            write_atomically(self.path, results.dumps())

    def _lock(self) -> FileLock:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path.parent / ".lock")

    def _read(self) -> tuple[ResultFile, Notes]:
        results = self._unless_damaged(self.path, read_results) or ResultFile({"durations": {}})
        results.header.update(self.header)
        notes = self._unless_damaged(self.path.with_suffix(NOTES_SUFFIX), read_notes) or Notes()
        return results, notes

    def _unless_damaged(self, path: Path, read: Callable[[Path], T]) -> T | None:
        try:
            return read(path) if path.exists() else None
        except Damaged as damage:
            logger.warning(f"{path} is damaged ({damage}). It is kept as {set_aside(path).name}.")
            return None


EXPLAINED_SUFFIX = ".explained"
"""Not .json, which asv would read as results."""


def save_explanations(
    machine_dir: Path,
    environment: str,
    report: Report,
    replace: bool = True,
) -> None:
    """Adds the report's explained cases to those that are there."""
    cases = {case.name: case for case in report.cases if case.operators or case.delta_seconds}
    if not cases:
        return
    commits = "-".join(str(side.commit)[:8] for side in (report.before, report.after))
    path = machine_dir / f"{commits}-{environment}{EXPLAINED_SUFFIX}"
    machine_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(machine_dir / ".lock"):
        try:
            earlier = read_side_file(path, Report).cases if path.exists() else []
        except Damaged:
            logger.warning(f"{path} is damaged. It is kept as {set_aside(path).name}.")
            earlier = []
        kept = {case.name: case for case in earlier}
        merged = kept | cases if replace else cases | kept
        whole = masked(report.model_copy(update={"cases": list(merged.values())}))
        write_atomically(path, whole.model_dump_json(exclude={"cases": {"__all__": {"samples"}}}))


def read_explanations(
    machine_dir: Path, environment: str
) -> dict[str, dict[tuple[str, str], Comparison]]:
    """By case, and by the two commits."""
    found: dict[str, dict[tuple[str, str], Comparison]] = {}
    former = [old for old, new in former_names(machine_dir).items() if new == environment]
    patterns = (
        f"{'?' * 8}-{'?' * 8}-{glob.escape(n)}{EXPLAINED_SUFFIX}" for n in [*former, environment]
    )
    for path in chain.from_iterable(map(machine_dir.glob, patterns)):
        try:
            report = masked(read_side_file(path, Report))
        except Damaged:
            logger.warning(f"{path} is damaged, and is left out.")
            continue
        for case in report.cases:
            found.setdefault(case.name, {})[str(report.before.commit), str(report.after.commit)] = (
                case
            )
    return found


SWEEP_SUFFIX = ".sweep"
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
    return Path(results_dir, sweep.machine, f"{commits}-{sweep.environment}{SWEEP_SUFFIX}")


def sweep_paths(results_dir: Path) -> list[Path]:
    return sorted(results_dir.glob(f"*/*{SWEEP_SUFFIX}"))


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
