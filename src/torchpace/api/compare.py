"""Comparing the cases of a suite on two sides."""

import logging
import uuid
from contextlib import closing

from .._util.text import plural
from ..analysis.comparison import Comparison, Report
from ..measure.executor import Task
from ..project.options import CommonOptions, CompareArgs
from ..project.project import Project
from ..store.journal import Journal, source_digest
from .cases import compare_case, explain_case_if_slower
from .progress import Progress, no_progress
from .sides import open_sides, store_explanations

logger = logging.getLogger(__name__)


def compare(
    options: CommonOptions,
    args: CompareArgs,
    explain: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """After an interruption the same call goes on where it was, if its code is known to be too."""
    with closing(Project(options, args)) as project, open_sides(project, args) as setup:
        cases, sides, config = setup.cases, setup.sides, project.config
        rules = project.planner.stopping_rules(cases, sides)
        targets = [side.target for side in sides]
        inputs = [(t.label, t.code or uuid.uuid4(), t.packages) for t in targets]
        where = config, project.entries, options.scheduler is None
        suite = source_digest(project.source.path)
        journal = Journal(config.cache_dir, Comparison, inputs, where, suite, rules, explain)

        done = {case.name: found for case in cases if (found := journal.get(case.name))}
        if done:
            logger.info(
                f"Resuming: {plural(len(done), 'case')} had been compared before the interruption"
            )
        tasks = [
            Task(c, sides, rule) for c, rule in zip(cases, rules, strict=True) if c.name not in done
        ]
        runnable = {t.case for t in tasks if not any(side.why_not(t.case) for side in sides)}
        work = explain_case_if_slower if explain else compare_case
        with progress(runnable) as step:
            for task, result in project.executor.perform(work, tasks, step):
                done[task.case.name] = compared = result.value
                compared.machine = result.machine
                compared.notes += setup.notes
                if compared.verdict not in ("failed", "skipped"):  # those get another chance
                    journal.put(task.case.name, compared)

    report = setup.empty_report()
    report.cases = [done[case.name] for case in cases]
    store_explanations(project, setup, report)
    journal.discard()
    return report
