"""Explanations, kept beside the results: a file for two commits in one environment."""

import glob
import logging
from itertools import chain
from pathlib import Path

from filelock import FileLock

from .._util.files import set_aside, write_atomically
from .._util.masking import masked
from ..analysis.comparison import Comparison, Report
from .asv_format import Damaged, former_names
from .notes import read_side_file

logger = logging.getLogger(__name__)

SUFFIX = ".explained"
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
    path = machine_dir / f"{commits}-{environment}{SUFFIX}"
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
    patterns = (f"{'?' * 8}-{'?' * 8}-{glob.escape(n)}{SUFFIX}" for n in [*former, environment])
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
