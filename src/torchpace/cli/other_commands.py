"""The commands that measure nothing. Each imports late, so that --help is quick."""

import io
import json
import os
import shlex
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from .._util.errors import TorchpaceError, suggestion
from .._util.text import plural, shown
from ..plan.request import CONFIG, CommonOptions
from .option_groups import Bench, Config, Selection, flag, option


def init(
    releases: Annotated[
        bool, flag("--releases", "Track torch's releases with the bundled suite.")
    ] = False,
    github: Annotated[bool, flag("--github", "Also write GitHub Actions workflows.")] = False,
    source: Annotated[
        str | None, option("URL", "Where the workflows get torchpace, for pip.")
    ] = None,
    config: Config = CONFIG,
) -> None:
    """Start tracking the Python project in this folder. Nothing is overwritten."""
    from ..actions.init import init
    from ..report.terminal import out

    result = init(config, releases, github, source)
    if result.existed:
        out.print(f"{os.path.relpath(result.config)} is already there, and works as it is.")
        advice = "`torchpace list` shows its cases, and `torchpace compare A B` compares them."
    elif result.branch:
        next_step = f"torchpace compare {shlex.quote(result.branch)}"
        advice = f"Next: put your model in models.py, then run `{next_step}`."
    else:
        advice = (
            "Next: `torchpace run main~1 main --preset quick`. Add your own files to benchmarks/."
        )
    for path, written in result.files.items():
        name = os.path.relpath(path)
        out.print(f"Wrote {name}" if written else f"Kept {name}, which was already there")
    if result.config != CONFIG.absolute():
        advice += f" Give each command `--config {shlex.quote(os.path.relpath(result.config))}`."
    out.print(advice)
    if result.tests:
        out.print(
            f"There are pytest benchmarks in {', '.join(result.tests)}. `torchpace compare "
            f"{shlex.quote(result.branch or 'HEAD')} -- pytest {shlex.join(result.tests)}` "
            f'compares them. To track them, add "pytest": {json.dumps(result.tests)} '
            'under "torchpace".'
        )


def list_cases(
    selection: Selection,
    revision: Annotated[
        str | None, Argument(help="The revision to ask. By default the newest.")
    ] = None,
) -> None:
    """Show cases, presets, and why a case can't run on this machine."""
    from ..actions.list_cases import list_cases
    from ..report.summaries import list_document
    from ..report.terminal import print_document

    listing = list_cases(selection.for_api(), revision)
    print_document(list_document(listing, everything=bool(selection.bench)))


def export(
    file: Annotated[
        Path | None, Argument(help="A .csv or .jsonl file. By default standard output.")
    ] = None,
    form: Annotated[
        str | None, option("csv|jsonl", "Default: by FILE, or csv.", "--format")
    ] = None,
    bench: Bench = None,
    config: Config = CONFIG,
) -> None:
    """Write the stored results as a table, one row for each case on each revision."""
    from ..config.load import load_config
    from ..history.reading import stored_results
    from ..plan.planner import Planner
    from ..report.terminal import err
    from ..report.tidy_table import WRITERS, rows_of
    from .output_files import output_path, write_report

    form = (form or (file.suffix[1:] if file else "") or "csv").lower()
    if form not in WRITERS:
        raise TorchpaceError(f"Can't write the format {form!r}. {suggestion(form, WRITERS)}")
    file = output_path(file)
    loaded = load_config(config)
    planner = Planner(loaded.settings, CommonOptions(config=config, bench=bench))
    select = partial(planner.select, whole_suite=False) if planner.patterns else None
    stored = stored_results(loaded, select)
    rows, text = rows_of(stored, loaded.settings), io.StringIO()
    WRITERS[form](rows, text)
    if file is None:
        sys.stdout.write(text.getvalue())
    else:
        write_report(file, text.getvalue())
        err.print(f"Wrote {plural(len(rows), 'row')} to {file}", style="dim")


def merge(
    folders: Annotated[
        list[Path],
        Argument(metavar="FOLDER...", help="Results folders, which stay as they are."),
    ],
    rename: Annotated[str | None, option("NAME", "Give their machine this name.", "--as")] = None,
    config: Config = CONFIG,
) -> None:
    """Add the results of other machines or runs to results/."""
    from ..config.load import load_config
    from ..history.merge import Merger
    from ..report.terminal import err, out

    merger = Merger(load_config(config).results_dir, rename)
    merger.check(folders)
    for folder in folders:
        merger.add(folder)
    for reason in merger.left:
        err.print(f"Left in {reason}", style="yellow")
    out.print(f"Added {plural(merger.added, 'result')} to {shown(merger.results_dir)}/.")
    if merger.left:
        out.print(f"{len(merger.left):,} could not be added, so keep the folders that hold them.")
        raise Exit(3)


def releases(
    update: Annotated[
        bool, flag("--update", "Append the releases that are new on the index.")
    ] = False,
    since: Annotated[str | None, option("VERSION", "For --update: leave out older ones.")] = None,
    config: Config = CONFIG,
) -> None:
    """Show or extend the release history."""
    from ..actions.releases import listed_releases, release_list, update_releases
    from ..config.load import load_config
    from ..report.terminal import out

    if since is not None and not update:
        raise TorchpaceError("--since goes with --update.")
    loaded = load_config(config)
    releases = update_releases(loaded, since) if update else listed_releases(loaded)
    for release in releases:
        out.print(f"v{release.version:<9} {release.date}  {release.commit or ''}".rstrip())
    if update:
        path, count = shown(release_list(loaded)), plural(len(releases), "release")
        out.print(f"Added {count} to {path}." if releases else f"{path} is up to date.")


def publish(
    serve: Annotated[bool, flag("--serve", "Then show it on loopback.")] = False,
    port: Annotated[int, Option(min=0, max=65535, help="For --serve; 0 picks one.")] = 8765,
    config: Config = CONFIG,
) -> None:
    """Write the dashboard."""
    from ..config.load import load_config
    from ..dashboard.site import server_for
    from ..plugin import publish_site
    from ..report.terminal import out

    publish_site(loaded := load_config(config))
    site = loaded.html_dir
    if not serve:
        out.print(f"Published {shown(site)}/. Open {(site / 'index.html').as_uri()}")
        return
    with server_for(site, port) as server, suppress(KeyboardInterrupt):
        address = f"http://127.0.0.1:{server.server_port}/"
        out.print(f"Published {shown(site)}/. Showing it at {address} until you press Ctrl-C.")
        server.serve_forever()


def doctor(config: Config = CONFIG) -> None:
    """Show hardware, versions, the sandbox and sources of noise, with remedies."""
    from rich.table import Table
    from rich.text import Text

    from .._util.masking import masked
    from ..actions.doctor import doctor
    from ..report.terminal import out

    table = Table.grid(padding=(0, 2))
    for finding in map(masked, doctor(config)):
        mark = Text("warn", style="yellow") if finding.remedy else Text("ok", style="green")
        text = Text(finding.fact)
        if finding.remedy:
            text.append(f"\n{finding.remedy}", style="yellow")
        table.add_row(mark, finding.topic, text)
    out.print(table, soft_wrap=False)
