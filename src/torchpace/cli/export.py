"""`torchpace export`"""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from .._util.errors import TorchpaceError, suggestion
from .._util.text import plural
from ..project.options import CONFIG, CommonOptions
from .options import Bench, Config


def command(
    file: Annotated[
        Path | None, typer.Argument(help="A .csv or .jsonl file. By default standard output.")
    ] = None,
    form: Annotated[
        str | None, typer.Option("--format", metavar="csv|jsonl", help="Default: by FILE, or csv.")
    ] = None,
    bench: Bench = None,
    config: Config = CONFIG,
) -> None:
    """Write the stored results as a table, one row for each case on each revision."""
    from ..api.export import stored_results
    from ..report.console import err
    from ..report.export import WRITERS, rows_of
    from .files import output_path, write_report

    form = (form or (file.suffix[1:] if file else "") or "csv").lower()
    if form not in WRITERS:
        raise TorchpaceError(f"Can't write the format {form!r}. {suggestion(form, WRITERS)}")
    file = output_path(file)
    stored = stored_results(CommonOptions(config=config, bench=bench))
    rows, text = rows_of(stored.entries, stored.labels, stored.swept), io.StringIO()
    WRITERS[form](rows, text)
    if file is None:
        sys.stdout.write(text.getvalue())
    else:
        write_report(file, text.getvalue())
        err.print(f"Wrote {plural(len(rows), 'row')} to {file}", style="dim")
