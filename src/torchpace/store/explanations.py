"""Explanations, kept beside the results: a file for two commits in one environment."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from ..analysis.comparison import Report
from ..errors import TorchpaceError
from .atomic import set_aside, write_atomically

SUFFIX = ".explained"
"""Not .json, which asv would read as results."""


def save_explanations(
    machine_dir: Path,
    environment: str,
    report: Report,
    warn: Callable[[str], None],
    replace: bool = True,
) -> None:
    """Adds the report's explained cases to those that are there."""
    cases = {case.name: case for case in report.cases if case.operators or case.delta_seconds}
    if not cases:
        return
    commits = f"{report.before.commit[:8]}-{report.after.commit[:8]}"
    path = machine_dir / f"{commits}-{environment}{SUFFIX}"
    machine_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(machine_dir / ".lock"):
        try:
            earlier = Report.model_validate_json(path.read_bytes()).cases if path.exists() else []
        except ValidationError as invalid:
            if invalid.errors()[0]["loc"] == ("format",):
                raise TorchpaceError(f"{path} is in a newer format. Upgrade torchpace.") from None
            warn(f"{path} is damaged. It is kept as {set_aside(path).name}.")
            earlier = []
        kept = {case.name: case for case in earlier}
        merged = kept | cases if replace else cases | kept
        whole = report.model_copy(update={"cases": list(merged.values())})
        write_atomically(path, whole.model_dump_json())
