"""`torchpace compare`"""

import random
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from ..analysis.comparison import Comparison, Report, Revision, compare
from ..analysis.measurements import Measurement
from ..cases import Case
from ..measure.sampling import Plan, measure
from ..measure.sides import Renewal, Side
from ..report.console import plural, say
from ..report.files import output_path, write_report
from ..report.markdown import markdown
from ..report.progress import progress_bar
from ..report.terminal import print_report
from ..store.journal import Journal, folder_digest
from .workspace import Choices, Workspace

NOT_THERE_YET = re.compile(r"ImportError|ModuleNotFoundError|AttributeError: module ")


@dataclass(frozen=True)
class Files:
    json: Path | None = None
    markdown: Path | None = None


def compare_revisions(choices: Choices, a: str, b: str, files: Files) -> int:
    files = Files(**{name: output_path(path) for name, path in vars(files).items()})
    workspace = Workspace(choices)
    commits = [workspace.history.resolve(name) for name in (a, b)]
    labels = [workspace.label(name, commit) for name, commit in zip((a, b), commits, strict=True)]
    entry = workspace.entry()
    with ExitStack() as stack:
        sides = [
            stack.enter_context(closing(workspace.side(entry, commit, label)))
            for commit, label in zip(commits, labels, strict=True)
        ]
        renewal = Renewal(random.Random())
        renewal.renew(sides)
        cases = workspace.select(sides[1].discover())
        plans = workspace.plans(cases, sides)
        inputs = [[side.installation.prefix for side in sides], folder_digest(workspace.suite)]
        journal = Journal(
            workspace.settings.cache_path, Comparison, commits, labels, entry, inputs, plans
        )
        compared = _compare_all(cases, sides, plans, renewal, journal)

    before, after = (Revision(label=s.label, commit=s.installation.commit) for s in sides)
    report = Report(before=before, after=after, cases=compared)
    print_report(report)
    write_report(files.json, report)
    write_report(files.markdown, markdown(report))
    journal.discard()
    return report.exit_code()


def _compare_all(
    cases: Sequence[Case],
    sides: Sequence[Side],
    plans: Sequence[Plan],
    renewal: Renewal,
    journal: Journal[Comparison],
) -> list[Comparison]:
    done = {case.name: found for case in cases if (found := journal.get(case.name))}
    if done:
        say(f"Resuming: {plural(len(done), 'case')} had been compared before the interruption")
    pending = [pair for pair in zip(cases, plans, strict=True) if pair[0].name not in done]
    runnable = {case for case, _ in pending if not any(side.why_not(case) for side in sides)}
    with progress_bar(len(runnable)) as step:
        for case, plan in pending:
            if case in runnable:
                step(case.name)
            done[case.name] = compare_case(case, sides, plan, renewal)
            if done[case.name].verdict not in ("failed", "skipped"):  # those get another chance
                journal.put(case.name, done[case.name])
    return [done[case.name] for case in cases]


def compare_case(case: Case, sides: Sequence[Side], plan: Plan, renewal: Renewal) -> Comparison:
    measured = measure(case, sides, plan, renewal)
    excuse_older_revisions(measured)
    labels = sides[0].label, sides[1].label
    return compare(case.name, case.benchmark["unit"], measured, labels, plan.rules)


def excuse_older_revisions(measured: Measurement) -> None:
    """A case is skipped on revisions older than its model. Where the model has gone, it fails."""
    statuses = [series.status for series in measured.series]
    for series in measured.series[: statuses.index("ok") if "ok" in statuses else 0]:
        if series.status == "failed" and NOT_THERE_YET.match(series.reason or ""):
            series.status, series.reason = "skipped", f"not in this revision yet ({series.reason})"
