"""The last part of `run`: measuring each step that is not `same` again, as `compare` would."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from .._util.text import plural
from ..history.repeats import DISAGREE, StepVerdict
from ..history.side_files import Step
from ..processes.failures import UNMEASURED
from ..protocol.cases import Case
from ..stats.comparison import CHANGED, Revision
from ..stats.verdicts import DecisionRule
from .record_revisions import Revisions

logger = logging.getLogger(__name__)

MAX_REPEATS = 2
"""Of a change that is not confirmed, or on which they disagree. Another `unsure` step gets one."""


def repeat_step(revisions: Revisions, step: Step, rules: Mapping[Case, DecisionRule]) -> None:
    """`rules` has the cases with a number on both revisions."""
    project, store, runner = revisions.project, revisions.store, revisions.project.runner
    before, after = (Revision(label=project.repo.label(commit), commit=commit) for commit in step)
    cases = [] if store.has_other_cpu(step[1], runner.executor.cpu_models()) else list(rules)
    for _ in range(MAX_REPEATS):
        cases = [c for c in cases if needs_repeat(store.history(c, step).judge(step, rules[c]))]
        if not cases or len(sides := list(revisions.sides(step).values())) < len(step):
            return
        logger.info(
            f"Measuring {plural(len(cases), 'case')} again: {after.label} against {before.label}"
        )
        runner.restart(sides)
        policies = project.planner.policies(cases, runner, sides)
        jobs = runner.jobs(policies, sides, replace(project.sampling, rechecks=True))
        jobs = [replace(job, home=store.home(step[1], job.case)) for job in jobs]
        cases = []
        with runner.reporting(jobs, hurry=False):
            for result in runner.measure(jobs, None):
                compared, home = result.compared, store.home(step[1], result.case)
                # Another machine's ratio says nothing of this one's.
                if home and result.machine == home and compared.reason != UNMEASURED:
                    store.put_repeat(home, (before, after), result.case, compared)
                    cases.append(result.case)
                    if not compared.pairs:
                        logger.warning(f"{compared.name} {compared.verdict}: {compared.reason}")


def needs_repeat(found: StepVerdict | None) -> bool:
    if found is None or found.confirmed:
        return False
    if found.verdict in CHANGED or found.reason == DISAGREE:
        return found.repeats < MAX_REPEATS
    return found.verdict == "unsure" and found.ratio is not None and not found.repeats
