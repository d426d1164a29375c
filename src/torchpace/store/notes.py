"""The side file of a result file: what was installed, and what there is to say about each case."""

import json
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from .._util.errors import TorchpaceError
from .._util.masking import masked
from ..analysis.measurements import GpuRecord, Method, Status
from .asv_format import Damaged

SUFFIX = ".notes"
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
        notes = read_side_file(result_path.with_suffix(SUFFIX), Notes)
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
