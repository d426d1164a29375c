"""The files beside asv's, which hold what its format has no room for.

None has the suffix .json, which asv would read as results.
"""

import gzip
import json
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self

from asv.results import get_filename
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from .._util.files import write_atomically
from .._util.masking import masked
from ..protocol.cases import Case
from ..protocol.harness import case_version
from ..stats.comparison import Comparison, Report, Revision
from ..stats.samples import GpuRecord, Method, Status
from .asv_files import (
    Damaged,
    NewerFormat,
    ResultFile,
    former_names,
    masked_header,
    read_or_set_aside,
    read_or_skip,
    read_results,
)
from .repeats import Repeat

Step = tuple[str, str]
"""Two commits, the older first."""

KEPT_OF_SWEEP = {"name", "verdict", "threshold", "reason", "screening", "pairs", "newly_skipped"}
KEPT_OF_SWEEP |= {"before", "ratio", "low", "high"}


class SideFile(BaseModel):
    """JSON with a format number. Secrets are masked on the way in and on the way out."""

    SUFFIX: ClassVar[str]

    format: Literal[1] = 1

    @classmethod
    def paths(cls, results_dir: Path) -> list[Path]:
        return sorted(results_dir.glob(f"*/*{cls.SUFFIX}"))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises Damaged."""
        try:
            return cls.model_validate_json(cls.unpack(path.read_bytes())).without_secrets()
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            if problem["loc"] == ("format",):
                raise NewerFormat(f"{path} is in a newer format. Upgrade torchpace.") from None
            raise Damaged(problem["msg"]) from None

    @staticmethod
    def unpack(content: bytes) -> bytes:
        return content

    def without_secrets(self) -> Self:
        return masked(self)

    def dumps(self) -> str | bytes:
        raise NotImplementedError


class Paired(BaseModel):
    """Here and in CaseNote, a plain default would be copied a million times in a long history."""

    model_config = ConfigDict(extra="allow")

    rotation: str
    """The same in the notes of all revisions that were measured together."""
    levels: dict[str, list[float]]
    """For this commit and each anchor, a log time a process with the drift taken out."""
    servers: dict[str, list[int]] = Field(default_factory=dict)
    """For each of those levels, a number that the forks of one server share."""
    output_differs: list[str] = Field(default_factory=list)
    """The commits of the rotation that compute something else."""
    differences: dict[str, str] = Field(default_factory=dict)
    """For each of them, what differs. Earlier releases took other random numbers for such."""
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
    notes: list[str] = Field(default_factory=list)
    flags: dict[str, bool] = Field(default_factory=dict)
    """The backend flags while the case ran."""
    batch: int | None = None
    higher_is_better: bool | None = None
    """If the benchmark or the config says so. asv's discovery drops it from a class."""
    floor: float | None = None
    page_faults: int | None = None
    method: Method | None = None
    mean: float | None = None
    calls: int | None = None
    cpu_model: str | None = None
    """If the revision's has become another since."""
    gpu: GpuRecord | None = None
    gpu_seconds: float | None = None
    paired: Paired | None = None
    replaced: list[Paired] = Field(default_factory=list)
    """The rotations of earlier results, which may be all that links other revisions."""
    modes: AmongModes | None = None
    checksum: str | None = None
    """Of all that the case runs and reads in this revision."""
    carried_from: str | None = None
    """The commit whose result this is, if the case was not measured here."""
    measured_at: int = 0
    """In milliseconds since 1970."""


class _Reported(Protocol):
    notes: list[str]
    flags: dict[str, bool]
    batch: int | None


def case_note(status: Status, reason: str | None, reported: _Reported) -> CaseNote:
    """`reported` is what the harness said while the case ran."""
    more = {"notes": reported.notes, "flags": reported.flags, "batch": reported.batch}
    return CaseNote.model_validate({"status": status, "reason": reason, **more})


class Notes(SideFile):
    """Of one result file: what was installed, and what there is to say about each case."""

    SUFFIX = ".notes"
    model_config = ConfigDict(extra="allow")

    environment: dict[str, Any] = {}
    cases: dict[str, CaseNote] = {}

    def without_secrets(self) -> Self:
        """Only what holds text is looked at, as a long history has a million notes."""
        texts = (
            [
                (note.reason, note.notes)
                for note in self.cases.values()
                if note.reason or note.notes
            ],
            "\n".join(self.cases),
        )
        self.environment, without = masked((self.environment, texts))
        if without != texts:
            self.cases = masked(self.cases)
        return self

    def dumps(self) -> str:
        data = {"format": self.format, **self.without_secrets().model_dump(exclude_defaults=True)}
        return json.dumps(data, sort_keys=True, separators=(",", ":"))


def read_notes(result_path: Path) -> Notes:
    """Empty if there are none, or if they are damaged."""
    return read_or_skip(result_path.with_suffix(Notes.SUFFIX), Notes.read) or Notes()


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
        with _lock(self.path.parent) if self.path.parent.is_dir() else nullcontext():
            return self._read()

    @contextmanager
    def edit(self) -> Iterator[tuple[ResultFile, Notes]]:
        """Yields the files as they are now, so that another process's cases are kept."""
        with _lock(self.path.parent):
            results, notes = self._read()
            yield results, notes
            # Notes first: a number must never stand without the note that qualifies it.
            write_atomically(self.path.with_suffix(Notes.SUFFIX), notes.dumps())
            write_atomically(self.path, results.dumps())

    def _read(self) -> tuple[ResultFile, Notes]:
        results = read_or_set_aside(self.path, read_results) or ResultFile({"durations": {}})
        results.header.update(self.header)
        notes = read_or_set_aside(self.path.with_suffix(Notes.SUFFIX), Notes.read) or Notes()
        return results, notes


class StepFile(SideFile):
    """Comparisons of two commits in one environment, in MACHINE/A-B-ENVIRONMENT.SUFFIX."""

    cases: list[Comparison]

    @property
    def commits(self) -> Step:
        raise NotImplementedError

    def path(self, machine_dir: Path, environment: str) -> Path:
        before, after = self.commits
        return machine_dir / f"{before[:8]}-{after[:8]}-{environment}{self.SUFFIX}"

    def save(self, machine_dir: Path, environment: str, replace: bool = True) -> int:
        """Adds its cases to those that are there, and returns how many were new."""
        path = self.path(machine_dir, environment)
        with _lock(machine_dir):
            earlier = read_or_set_aside(path, self.read) or self.model_copy(update={"cases": []})
            whole = self.merged_over(earlier) if replace else earlier.merged_over(self)
            write_atomically(path, whole.dumps())
        return len(whole.cases) - len(earlier.cases)

    def merged_over(self, other: Self) -> Self:
        cases = {case.name: case for case in (*other.cases, *self.cases)}
        return self.model_copy(update={"cases": list(cases.values())})


def environment_in(step_path: Path) -> str:
    return step_path.stem.split("-", 2)[-1]


class Explanations(StepFile, Report):
    """What has been measured of two commits beside their results. `cases` are the profiled ones."""

    SUFFIX = ".explained"

    repeats: dict[str, list[Repeat]] = {}
    """By case, oldest first."""

    @model_validator(mode="after")
    def _count_each_profiled_case(self) -> Self:
        """Earlier releases kept no other measurement."""
        self.repeats = {one.name: [Repeat.of(one)] for one in self.cases} | self.repeats
        return self

    @property
    def commits(self) -> Step:
        return str(self.before.commit), str(self.after.commit)

    def merged_over(self, other: Self) -> Self:
        repeats = {name: [*own] for name, own in other.repeats.items()}
        for name, own in self.repeats.items():
            known = repeats.setdefault(name, [])
            known += [one for one in own if one not in known]
            known.sort(key=lambda one: one.measured_at)
        return super().merged_over(other).model_copy(update={"repeats": repeats})

    def dumps(self) -> str:
        return self.without_secrets().model_dump_json(exclude={"cases": {"__all__": {"samples"}}})


def save_repeats(
    machine_dir: Path,
    environment: str,
    revisions: tuple[Revision, Revision],
    compared: Sequence[tuple[Case, Comparison]],
    count: bool = True,
) -> None:
    """Adds them to those that are there, with the explanation of any that was profiled.

    Unless they `count`, only the explanations are kept.
    """
    now, repeats = int(1000 * time.time()), {}
    for case, one in compared:
        version = case_version(case.benchmark.get("version"), case.params)
        repeats[case.name] = [Repeat.of(one, version, now)] if count else []
    cases, (before, after) = [one for _, one in compared if one.is_profiled], revisions
    if cases or any(repeats.values()):
        file = Explanations(before=before, after=after, cases=cases, repeats=repeats)
        file.save(machine_dir, environment)


@dataclass
class FollowUps:
    """Of one case, by the two commits."""

    repeats: dict[Step, list[Repeat]] = field(default_factory=dict)
    explanations: dict[Step, Comparison] = field(default_factory=dict)


def read_follow_ups(machine_dir: Path, environment: str) -> dict[str, FollowUps]:
    """By case."""
    found: dict[str, FollowUps] = {}
    former = [old for old, new in former_names(machine_dir).items() if new == environment]
    paths = sorted(machine_dir.glob(f"*{Explanations.SUFFIX}"))
    for name in (*former, environment):
        for path in paths:
            if environment_in(path) == name and (file := read_or_skip(path, Explanations.read)):
                for case, repeats in file.repeats.items():
                    found.setdefault(case, FollowUps()).repeats[file.commits] = repeats
                for one in file.cases:
                    found[one.name].explanations[file.commits] = one
    return found


class StoredSweep(StepFile):
    SUFFIX = ".sweep"

    headers: tuple[dict[str, Any], dict[str, Any]]
    """Of the two revisions, as in asv's results."""
    environments: tuple[dict[str, Any], dict[str, Any]]
    """As in their notes."""
    uses: dict[str, dict[str, float]] = {}
    """For the cases of models, each operator's share of their time on the later revision."""

    @property
    def commits(self) -> Step:
        return self.headers[0]["commit_hash"], self.headers[1]["commit_hash"]

    @property
    def machine(self) -> str:
        return str(self.headers[1]["params"]["machine"])

    @property
    def environment(self) -> str:
        return str(self.headers[1]["env_name"])

    def merged_over(self, other: Self) -> Self:
        return super().merged_over(other).model_copy(update={"uses": other.uses | self.uses})

    @staticmethod
    def unpack(content: bytes) -> bytes:
        try:
            return gzip.decompress(content)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Damaged(str(error)) from None

    def without_secrets(self) -> Self:
        self.headers = masked_header(self.headers[0]), masked_header(self.headers[1])
        # Going through every field of thousands of cases would double the time of publishing.
        texts = self.environments, [(case.name, case.reason) for case in self.cases]
        return self if masked(texts) == texts else masked(self)

    def dumps(self) -> bytes:
        data = self.model_dump(exclude={"cases"})
        data["cases"] = [
            case.model_dump(include=KEPT_OF_SWEEP, exclude_defaults=True) for case in self.cases
        ]
        rounded = json.loads(
            json.dumps(masked(data)), parse_float=lambda text: float(f"{float(text):.4g}")
        )
        return gzip.compress(json.dumps(rounded, separators=(",", ":")).encode(), mtime=0)


def save_sweep(results_dir: Path, sweep: StoredSweep, replace: bool = True) -> int:
    return sweep.save(results_dir / sweep.machine, sweep.environment, replace)


def read_sweeps(results_dir: Path) -> Iterator[StoredSweep]:
    paths = StoredSweep.paths(results_dir)
    return filter(None, (read_or_skip(path, StoredSweep.read) for path in paths))


def _lock(machine_dir: Path) -> FileLock:
    machine_dir.mkdir(parents=True, exist_ok=True)
    return FileLock(machine_dir / ".lock")
