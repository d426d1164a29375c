"""`torchpace export`"""

import functools
import io
import logging
import sys
from pathlib import Path

from .._util.errors import TorchpaceError, suggestion
from .._util.text import plural
from ..report.export import rows_of, write_csv, write_jsonl
from ..report.files import output_path, write_report
from ..store.asv_format import result_paths
from ..store.entries import read_archive
from ..vcs.ranges import oldest_first
from .workspace import Choices, Workspace

logger = logging.getLogger(__name__)

WRITERS = {"csv": write_csv, "jsonl": write_jsonl}


def export(choices: Choices, file: Path | None, form: str | None) -> None:
    form = (form or (file.suffix[1:] if file else "") or "csv").lower()
    if form not in WRITERS:
        raise TorchpaceError(f"Can't write the format {form!r}. {suggestion(form, WRITERS)}")
    file = output_path(file)
    workspace = Workspace(choices)
    if not any(result_paths(workspace.results_dir)):
        raise TorchpaceError(f"There are no results in {workspace.results_dir}/. `run` makes some.")
    entries = list(read_archive(workspace.results_dir))
    if workspace.patterns and entries:
        benchmarks = {entry.case.benchmark["name"]: entry.case.benchmark for entry in entries}
        wanted = set(workspace.select(list(benchmarks.values()), whole_suite=False))
        entries = [entry for entry in entries if entry.case in wanted]
    if not entries:
        raise TorchpaceError("None of these cases has a result. `torchpace run` measures them.")

    dates = {entry.commit: entry.header["date"] for entry in entries}
    known = workspace.history.existing(list(dates))
    lost = sorted(dates.keys() - known, key=dates.__getitem__)  # by a rebase, or a shallow clone
    order = [*lost, *(oldest_first(workspace.history, known) if known else [])]
    label = functools.cache(lambda c: workspace.history.label(c) if c in known else c[:8])
    rows, text = rows_of(entries, order, label), io.StringIO()
    WRITERS[form](rows, text)
    if file is None:
        sys.stdout.write(text.getvalue())
    else:
        write_report(file, text.getvalue())
        logger.info(f"Wrote {plural(len(rows), 'row')} to {file}")
