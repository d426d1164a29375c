"""`torchpace compare`"""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .._util.errors import BuildError
from .._util.text import plural
from ..analysis.comparison import Comparison, Report, compare
from ..analysis.measurements import Measurement
from ..measure.executor import LocalExecutor, Task
from ..measure.sampling import StoppingRule, measure
from ..measure.sides import RestartPolicy, Side
from ..protocol.cases import Case
from ..report.files import output_path, write_report
from ..report.junit import junit
from ..report.markdown import escape, markdown
from ..report.progress import progress_bar
from ..report.terminal import print_report
from ..store.journal import Journal, folder_digest
from .contenders import Contest, Request, contest
from .explaining import explained, store
from .workspace import Choices, Workspace

logger = logging.getLogger(__name__)

NOT_THERE_YET = re.compile(
    r"ImportError|ModuleNotFoundError|AttributeError: .* has no attribute"
    r"|TypeError: .* (unexpected keyword argument|positional argument)"
)
"""How a benchmark fails on a revision that lacks the interface which it uses."""


@dataclass(frozen=True)
class Files:
    json: Path | None = None
    markdown: Path | None = None
    junit: Path | None = None


def compare_revisions(choices: Choices, request: Request, files: Files, explain: bool) -> int:
    files = Files(**{name: output_path(path) for name, path in vars(files).items()})
    with (
        closing(Workspace(choices)) as workspace,
        _failure_in(files.markdown),
        contest(workspace, request) as running,
    ):
        plans = workspace.plans(running.cases, running.sides)
        installations = [(side.label, side.installation) for side in running.sides]
        inputs = [(label, i.source, i.packages) for label, i in installations]
        cache, suite = workspace.settings.cache_path, folder_digest(workspace.suite)
        config = vars(workspace.conf), choices.environment, choices.scheduler is None
        journal = Journal(cache, Comparison, inputs, config, suite, plans, explain)
        compared = _compare_all(workspace.crew, running, plans, journal, explain)
        before, after = running.revisions()

    report = Report(before=before, after=after, cases=compared)
    print_report(report)
    write_report(files.json, report)
    write_report(files.markdown, markdown(report))
    write_report(files.junit, junit(report))
    store(workspace, running, report)
    journal.discard()
    return report.exit_code()


@contextmanager
def _failure_in(summary: Path | None) -> Iterator[None]:
    """A pull request's summary should say why there is no comparison."""
    try:
        yield
    except BuildError as error:
        write_report(summary, f"### Nothing was compared\n\n{escape(str(error))}\n")
        raise


def _compare_all(
    crew: LocalExecutor,
    running: Contest,
    plans: Sequence[StoppingRule],
    journal: Journal[Comparison],
    explain: bool,
) -> list[Comparison]:
    cases, sides = running.cases, running.sides
    done = {case.name: found for case in cases if (found := journal.get(case.name))}
    if done:
        logger.info(
            f"Resuming: {plural(len(done), 'case')} had been compared before the interruption"
        )
    tasks = [
        Task(c, sides, plan) for c, plan in zip(cases, plans, strict=True) if c.name not in done
    ]
    runnable = {t.case for t in tasks if not any(side.why_not(t.case) for side in sides)}
    work = _compare_and_explain if explain else compare_case
    with progress_bar(runnable) as step:
        for task, result in crew.perform(work, tasks, step):
            done[task.case.name] = compared = result.value
            compared.machine = result.machine
            if compared.verdict not in ("failed", "skipped"):  # those get another chance
                journal.put(task.case.name, compared)
    return [done[case.name] for case in cases]


def _compare_and_explain(
    case: Case, sides: Sequence[Side], plan: StoppingRule, renewal: RestartPolicy
) -> Comparison:
    compared = compare_case(case, sides, plan, renewal)
    if compared.verdict != "slower":
        return compared
    return explained(Contest(list(sides), [case], renewal, False), case, plan, compared)


def compare_case(
    case: Case, sides: Sequence[Side], plan: StoppingRule, renewal: RestartPolicy
) -> Comparison:
    measured = measure(case, sides, plan, renewal)
    if sides[0].installation.source != sides[1].installation.source:
        skip_missing_api(measured)
    return conclude(case, measured, (sides[0].label, sides[1].label), plan)


def conclude(
    case: Case, measured: Measurement, labels: tuple[str, str], plan: StoppingRule
) -> Comparison:
    return compare(case.name, measured, labels, plan.rule)


def skip_missing_api(measured: Measurement) -> None:
    """A case is skipped on revisions older than its model. Where the model has gone, it fails."""
    statuses = [series.status for series in measured.sides]
    for series in measured.sides[: statuses.index("ok") if "ok" in statuses else 0]:
        if series.status == "failed" and NOT_THERE_YET.match(series.reason or ""):
            series.status, series.reason = "skipped", f"not in this revision yet ({series.reason})"
