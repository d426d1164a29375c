"""Finding the operators behind a change, with traces and a script that shows it by itself."""

import json
import logging
import re
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from .._util.errors import TorchpaceError
from .._util.files import TemporaryFolder, write_atomically
from .._util.masking import masked
from ..causes.explanation import Reproduction, leading
from ..causes.reproducer import script
from ..config.settings import Settings
from ..history.asv_files import this_machine
from ..measure.executor import Machine, Task
from ..measure.profiles import Profiling
from ..measure.servers import RestartPolicy
from ..measure.sides import Side
from ..measure.target import Source
from ..measure.workers import SideFailed
from ..project.options import CommonOptions, CompareArgs
from ..project.programs import typed_programs
from ..project.project import Project
from ..protocol.cases import Case, cases_of
from ..stats.comparison import Comparison, Report
from ..vcs.release_history import upstream_link
from .cases import compare_case, explain_case
from .checks import in_phases
from .commands import merge_command_failures
from .sides import open_sides, store_explanations

logger = logging.getLogger(__name__)

ALONE = {
    "same": "by itself the operator takes the same time on both sides",
    "unsure": "its times were too noisy to tell",
    **dict.fromkeys(["slower", "faster"], "by itself the operator changed the other way"),
}
"""Why a script counts as not reproducing a change, by its own verdict."""


@dataclass
class ExplainResult:
    report: Report
    machine: Machine
    versions: list[dict[str, str | None]]
    """For each side, what an upstream bug should say of it."""
    upstream: str | None
    traces: list[Path] = field(default_factory=list)


def explain(
    options: CommonOptions,
    args: CompareArgs,
    traces: Path | None = None,
    reproduce: bool = False,
    stacks: bool = False,
) -> ExplainResult:
    """`traces` is a folder for Chrome traces. `stacks` samples even where operators explain all."""
    if (traces or reproduce) and typed_programs(options, args).commands:
        raise TorchpaceError("--traces and --reproduce are for a suite, and not for a command.")
    with closing(Project(options, args)) as project, open_sides(project, args, True) as setup:
        sides, report = setup.sides, setup.empty_report()
        result = _described(project, sides, report)
        rules = dict(
            zip(setup.cases, project.planner.stopping_rules(setup.cases, sides), strict=True)
        )
        measured: set[Case] = set()
        for phase in in_phases(setup.cases, measured.__contains__):
            tasks = [Task(case, sides, rules[case]) for case in phase]
            work = partial(explain_case, stacks=stacks)
            for task, done in project.executor.perform(work, tasks, _announce):
                report.cases.append(compared := setup.annotate(done.value, done.machine))
                if compared.pairs:
                    measured.add(task.case)
                try:
                    if (
                        traces
                        and compared.pairs
                        and task.case.timed
                        and (compared.cause or not compared.check)
                    ):
                        result.traces += _write_traces(task, traces)
                    if reproduce and compared.pairs and not (compared.check or compared.commands):
                        compared.reproduction = _reproduction(
                            task, compared, project.config.settings
                        )
                except SideFailed as failure:
                    logger.warning(f"On {failure.side.label}: {failure.problem.reason}")
                store_explanations(project, setup, report)
    merge_command_failures(report)
    return masked(result)


def file_stem(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-")[:150]


def _announce(case: Case) -> None:
    if not (case.check or case.command):
        logger.info(f"Comparing and profiling {case.name}")


def _described(project: Project, sides: list[Side], report: Report) -> ExplainResult:
    targets = [side.target for side in sides]
    versions = [
        {"torch": t.packages.get("torch"), "commit": t.commit and t.commit[:12]} for t in targets
    ]
    python = targets[1].packages.get("python", project.entries[0].python)
    old, new = report.before.commit, report.after.commit
    link = upstream_link(project.config, project.repo, old, new) if old and new else None
    return ExplainResult(report, {**this_machine(), "python": f"Python {python}"}, versions, link)


def _write_traces(task: Task, folder: Path) -> list[Path]:
    profiling = Profiling(task.case, task.parts, task.stopping.timeout)
    stem = file_stem(task.case.name)
    paths = [folder.absolute() / f"{stem}.{when}.json" for when in ("before", "after")]
    for side, path in zip(task.parts, paths, strict=True):
        profiling.export(side, path)
        _mask_trace(path)
    return paths


def _mask_trace(path: Path) -> None:
    text = path.read_text(errors="replace")
    try:
        text = json.dumps(masked(json.loads(text)))
    except ValueError:  # the profiler doesn't escape every label
        text = masked(text)
    write_atomically(path, text)


def _reproduction(task: Task, compared: Comparison, settings: Settings) -> Reproduction | None:
    """The leading operator by itself or, if that shows nothing, the one that calls it."""
    operator = leading(compared.operators)
    if operator is None or not operator.sites:
        return None
    site = operator.sites[0]
    side, inputs = task.parts[1], site.inputs_after
    if inputs is None:
        side, inputs = task.parts[0], site.inputs_before or ""
    profiling = Profiling(task.case, task.parts, task.stopping.timeout)
    device = task.case.values.get("device", "cpu").lower()
    device = f"cuda:{settings.gpu}" if device == "cuda" else device
    tried = []
    for recipe in profiling.recipes(side, operator.name, inputs):
        text = script(recipe, device, settings.threads)
        alone = _compare_script(text, task)
        tried.append(
            Reproduction(
                operator=f"aten::{recipe['name']}",
                reproduces=alone.verdict == compared.verdict,
                ratio=alone.ratio,
                reason=ALONE.get(alone.verdict) or alone.reason,
                script=text,
            )
        )
        if tried[-1].reproduces:
            return tried[-1].model_copy(update={"reason": None})
    return next(iter(tried), None)


def _compare_script(text: str, task: Task) -> Comparison:
    with TemporaryFolder() as folder, ExitStack() as stack:
        suite = Path(folder, "suite")
        suite.mkdir()
        (suite / "__init__.py").touch()
        (suite / "script.py").write_text(text)
        source = Source("asv_suite", suite, task.sides[0].source.launch_method)
        sides = [Side(side.target, source) for side in task.sides]
        for side in sides:
            stack.callback(side.stop)
        restarts = RestartPolicy()
        restarts.restart([side.pool for side in sides])
        (case,) = cases_of(sides[1].discover()[0])
        stopping = replace(task.stopping, rule=replace(task.stopping.rule, comparisons=1))
        return compare_case(case, sides, stopping, restarts)
