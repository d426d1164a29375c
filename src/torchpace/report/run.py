"""What `run` stored, in the terminal."""

from .._util.text import plural, shown
from ..api.run import RunResult
from ..stats.comparison import CHANGED
from .console import err, out
from .terminal import print_report


def print_run(result: RunResult) -> None:
    if not (result.revisions or result.broken):
        out.print("There is no new revision to measure.")
        return
    for step in result.steps:
        whole = result.revisions <= 2 and step is result.steps[-1]
        print_report(step, None if whole else CHANGED)
    for revision, case, reason in result.failed:
        err.print(f"Failed on {revision}: {case}: {reason}", style="yellow")
    for reason in [] if result.numbers else dict.fromkeys(result.skipped):
        err.print(f"Skipped: {reason}", style="yellow")
    out.print(
        f"\n{shown(result.results_dir)}/ holds {plural(result.numbers, 'result')} of these cases "
        f"for {plural(result.revisions, 'revision')} in {result.environment}; "
        f"{len(result.skipped)} skipped, {len(result.failed)} failed. "
        "`torchpace publish` makes the dashboard."
    )
