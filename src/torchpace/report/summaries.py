"""The documents of `run` and `list`: what is stored now, and what could run."""

from collections import Counter
from collections.abc import Collection

from .._util.text import plural, shown
from ..actions.list_cases import Listing
from ..actions.record import RunResult
from ..stats.comparison import CHANGED, Report
from ..stats.verdicts import Verdict
from .compare_document import verdict_section
from .document import Blank, Block, Document, Items, Lines, Section


def run_document(result: RunResult) -> Document:
    if not (result.revisions or result.broken):
        nothing = Lines(["There is no new revision to measure."])
        return Document(result.environment, [Section(blocks=[nothing])])
    sections = []
    for step in result.steps:
        whole = result.revisions <= 2 and step is result.steps[-1]
        if whole or not step.is_unchanged:
            sections.append(verdict_section(step, None if whole else CHANGED))
    problems = [f"Failed on {label}: {case}: {reason}" for label, case, reason in result.failed]
    if result.is_late:
        problems.append("The time of --total ran out. The same command goes on from here.")
    elif not result.numbers:
        problems += [f"Skipped: {reason}" for reason in dict.fromkeys(result.skipped)]
    total = (
        f"{shown(result.results_dir)}/ holds {plural(result.numbers, 'result')} of these cases "
        f"for {plural(result.revisions, 'revision')} in {result.environment}; "
        f"{f'{result.carried:,} carried over, ' if result.carried else ''}"
        f"{len(result.skipped)} skipped, {len(result.failed)} failed. "
        f"{'' if result.has_config else 'After `torchpace init`, '}"
        "`torchpace publish` makes the dashboard."
    )
    sections.append(Section(blocks=[Items(problems, "error"), Blank(), Lines([total])]))
    return Document(result.environment, sections)


def changes_document(steps: list[Report], only: Collection[Verdict]) -> Document:
    """The cases with these verdicts, in each step of a run."""
    return Document(
        "Changes", [verdict_section(step, only) for step in steps if not step.is_unchanged]
    )


def list_document(listing: Listing, everything: bool) -> Document:
    """Runnable cases are whole names on lines of their own, ready for -b."""
    runnable = [case.name for case, reason in listing.cases.items() if not reason]
    blocks: list[Block] = [Items(runnable)]
    for reason, count in Counter(filter(None, listing.cases.values())).most_common():
        names = [case.name for case, why in listing.cases.items() if why == reason]
        if count > 3 and not everything:
            names = [*names[:2], "... (-b lists all that it matches)"]
        heading = Lines([f"Can't run here, {plural(count, 'case')}: {reason}"], "warning")
        blocks += [Blank(), heading, Items([f"  {name}" for name in names], "dim")]

    among = plural(len(listing.cases), "case")
    if listing.is_default:
        among += " in the preset 'default'"
    totals = [f"{len(runnable):,} of {among} can run with {listing.label}."]
    if sizes := ", ".join(f"{name} ({size:,})" for name, size in listing.presets.items()):
        totals.append(f"Presets: {sizes}. Choose one with --preset, or any case with -b.")
    return Document(listing.label, [Section(blocks=[*blocks, Blank(), Lines(totals)])])
