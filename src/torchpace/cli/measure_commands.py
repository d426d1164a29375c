"""The commands that measure. Each imports late, so that --help is quick."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from .._util.errors import TorchpaceError
from .._util.masking import masked
from .option_groups import Measuring, ProfileFiles, ReportFiles, TwoSides, Variants, flag

if TYPE_CHECKING:
    from ..actions.compare import ExplainResult
    from ..report.document import Document
    from ..stats.bisection import BisectReport
    from ..stats.comparison import Report

logger = logging.getLogger(__name__)

Before = Annotated[
    str | None, Argument(help="The revision before, or A...B for B against their merge base.")
]
After = Annotated[str | None, Argument(help="The revision after. By default the working tree.")]


class SomethingIsSlower(Exception):
    """The only way to exit code 1."""


def run(
    options: Measuring,
    ranges: Annotated[
        list[str] | None,
        Argument(
            metavar="[RANGE]...",
            help="Revisions, ranges such as A..B, or ALL, NEW or TAGS. By default the newest.",
        ),
    ] = None,
) -> None:
    """Measure revisions in rotation, into results/."""
    from ..actions.record import run
    from ..report.summaries import run_document
    from ..report.terminal import print_document
    from .progress_bar import progress_bar

    with _interruptible():
        results = run(options.for_api(), ranges or [], progress_bar)
    for result in results:
        print_document(run_document(result))
    raise Exit(max(result.exit_code() for result in results))


def compare(
    sides: TwoSides,
    options: Measuring,
    files: ReportFiles,
    a: Before = None,
    b: After = None,
    strict: Annotated[
        bool, flag("--strict", "Exit 3 if a case is unsure or different, and none is slower.")
    ] = False,
    explain: Annotated[
        bool, flag("--explain", "Profile each slower case, and name its cause.")
    ] = False,
) -> None:
    """Say for each case whether B is slower than A.

    Exit code: 0 nothing is slower, 1 something is, 2 wrong usage, 3 it could not tell.
    """
    from ..actions.compare import compare
    from ..report.compare_document import compare_document
    from ..report.junit import refusal_to_junit, to_junit
    from ..report.markdown import escape
    from .output_files import write_report
    from .progress_bar import progress_bar

    args, common, stacks = sides.for_api(a, b), options.for_api(files), files.html is not None
    try:
        with _interruptible():
            report = compare(common, args, explain, progress_bar, stacks=stacks)
    except TorchpaceError as error:  # a pull request should say why, and show no earlier report
        write_report(files.junit, refusal_to_junit(masked(str(error))))
        write_report(files.markdown, f"### Nothing was compared\n\n{escape(str(error))}\n")
        raise
    _show(compare_document(report), report, files)
    write_report(files.junit, to_junit(report, strict))
    code = report.exit_code(strict)
    raise SomethingIsSlower if code == 1 else Exit(code)


def explain(
    sides: TwoSides,
    options: Measuring,
    files: ReportFiles,
    profiles: ProfileFiles,
    a: Before = None,
    b: After = None,
) -> None:
    """Say which operators and functions account for the change from A to B."""
    from ..actions.compare import explain
    from ..report.compare_document import explain_document
    from ..report.terminal import out
    from .progress_bar import progress_bar

    args, reproduce = sides.for_api(a, b), profiles.reproduce is not None
    stacks = bool(profiles.flame_graph or files.html)
    with _interruptible():
        result = explain(
            options.for_api(files), args, profiles.traces, reproduce, stacks, progress_bar
        )
    written = [*result.traces, *_write_profiles(result, profiles)]
    _show(explain_document(result.report), result.report, files)
    if written:
        out.print("\n" + "\n".join(f"Wrote {path}" for path in written))
    raise Exit(3 if result.is_late or result.report.has_failed else 0)


def bisect(
    sides: TwoSides,
    options: Measuring,
    files: ReportFiles,
    good: Annotated[str | None, Argument(help="A revision from before the change.")] = None,
    bad: Annotated[str | None, Argument(help="A later revision that has it.")] = None,
) -> None:
    """Find the revisions, releases or packages with which a case changed."""
    from ..actions.bisect import bisect
    from ..report.bisect_document import bisect_document
    from ..stats.comparison import Report
    from .progress_bar import progress_bar

    with _interruptible():
        found = bisect(options.for_api(files), sides.for_api(good, bad), progress_bar)
    _show(bisect_document(found), found, files)
    ends = Report(before=found.before, after=found.after, cases=found.cases)
    raise Exit(3 if ends.has_failed or not found.finished else 0)


def rank(
    variants: Variants,
    options: Measuring,
    files: ReportFiles,
    words: Annotated[
        list[str] | None,
        Argument(metavar="[REV]...", help="The revisions. By default the working tree."),
    ] = None,
    strict: Annotated[
        bool, flag("--strict", "Exit 3 if a verdict or a tie is unsure, or a variant different.")
    ] = False,
) -> None:
    """Put revisions, modes, thread counts, commands, environments or versions in order."""
    from ..actions.rank import rank
    from ..report.rank_document import rank_document
    from .progress_bar import progress_bar

    with _interruptible():
        ranking = rank(options.for_api(files), variants.for_api(words or ()), progress_bar)
    _show(rank_document(ranking), ranking, files)
    raise Exit(ranking.exit_code(strict))


def _show(document: "Document", result: "Report | BisectReport", files: ReportFiles) -> None:
    from ..report.html import to_page
    from ..report.markdown import to_markdown
    from ..report.provenance import provenance
    from ..report.terminal import print_document
    from .output_files import write_report

    print_document(document)
    write_report(files.json, result)
    if files.markdown:
        write_report(files.markdown, to_markdown(document))
    if files.html:
        sections = [provenance(result, sys.argv[1:]), *document.sections]
        write_report(files.html, to_page(replace(document, sections=sections)))


@contextmanager
def _interruptible() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as stop:
        from ..actions.two_sides import Unfinished
        from ..report.compare_document import compare_document
        from ..report.terminal import print_document

        if isinstance(stop, Unfinished) and stop.report.cases:
            stop.report.notes.insert(0, "This is what was known at the interruption.")
            print_document(compare_document(masked(stop.report)))
        print("\nInterrupted. The same command goes on from here.", file=sys.stderr)
        raise Exit(130) from None


def _write_profiles(result: "ExplainResult", files: ProfileFiles) -> Iterator[Path]:
    """Yields the paths that it has written."""
    from ..actions.explain import file_stem
    from ..report.bug_report import bug_report
    from ..report.compare_document import flame_graph_document
    from ..report.html import to_page
    from .output_files import write_report

    for case in result.report.cases:
        if files.reproduce and case.reproduction:
            text = bug_report(result.report, case, result.machine, result.versions, result.upstream)
            for name, content in (("reproduce.py", case.reproduction.script), ("report.md", text)):
                write_report(path := files.reproduce / file_stem(case.name) / name, content)
                yield path
        elif files.reproduce and case.cause and not case.check:
            logger.warning(
                f"No script for {case.name}: its cause is no operator that can be called by itself."
            )
    if files.flame_graph and any(case.stacks for case in result.report.cases):
        write_report(files.flame_graph, to_page(flame_graph_document(result.report)))
        yield files.flame_graph
    elif files.flame_graph:
        logger.warning("No flame graph: no time has changed in Python code that was sampled.")
