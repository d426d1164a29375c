"""`torchpace explain`"""

import logging
from dataclasses import replace
from pathlib import Path

from ..analysis.comparison import Comparison, Report
from ..measure.pairs import SideFailed
from ..measure.profiles import Profiling
from ..measure.sampling import StoppingRule
from ..protocol.cases import Case
from ..report.bug_report import bug_report
from ..report.console import out
from ..report.explain import print_explanation
from ..report.files import output_folder, output_path, write_report
from ..report.terminal import print_report
from ..store.machine import this_machine
from ..vcs.upstream import upstream_link
from .compare import compare_case
from .contenders import Contest, Request, contest
from .explaining import explained, file_stem, reproduction, store
from .workspace import Choices, Workspace

logger = logging.getLogger(__name__)


def explain(
    choices: Choices,
    request: Request,
    json: Path | None,
    traces: Path | None,
    reproduce: Path | None,
) -> int:
    json, traces, reproduce = output_path(json), output_folder(traces), output_folder(reproduce)
    workspace = Workspace(choices)
    with contest(workspace, request) as running:
        running = replace(running, cases=workspace.few(running.cases, running.sides))
        before, after = running.revisions()
        report = Report(before=before, after=after, cases=[])
        written = []
        plans = workspace.plans(running.cases, running.sides)
        for case, plan in zip(running.cases, plans, strict=True):
            logger.info(f"Comparing and profiling {case.name}")
            compared = compare_case(case, running.sides, plan, running.renewal)
            report.cases.append(compared := explained(running, case, plan, compared))
            try:
                if traces and compared.pairs and case.timed:
                    written += _write_traces(running, case, plan, traces)
                if reproduce and compared.pairs:
                    compared.reproduction = reproduction(workspace, running, case, plan, compared)
                    written += _write_script(
                        workspace, running, report, compared, reproduce / file_stem(case)
                    )
            except SideFailed as failure:
                logger.warning(f"On {failure.side.label}: {failure.problem.reason}")
            store(workspace, running, report)

    print_report(report)
    for compared in report.cases:
        if compared.cause:
            print_explanation(compared)
    if written:
        out.print("\n" + "\n".join(f"Wrote {path}" for path in written))
    write_report(json, report)
    return 3 if report.exit_code() == 3 else 0


def _write_traces(running: Contest, case: Case, plan: StoppingRule, folder: Path) -> list[Path]:
    profiling = Profiling(case, running.sides, plan.timeout, running.renewal)
    paths = [folder / f"{file_stem(case)}.{when}.json" for when in ("before", "after")]
    for side, path in zip(running.sides, paths, strict=True):
        profiling.export(side, path)
    return paths


def _write_script(
    workspace: Workspace, running: Contest, report: Report, case: Comparison, folder: Path
) -> list[Path]:
    if case.reproduction is None:
        logger.warning(
            f"No script for {case.name}: its cause is no operator that can be called by itself."
        )
        return []
    link = upstream_link(
        workspace.conf, workspace.history, report.before.commit, report.after.commit
    )
    versions = [
        {"torch": side.installation.packages.get("torch"), "commit": side.installation.commit[:12]}
        for side in running.sides
    ]
    machine = {**this_machine(), "python": f"Python {workspace.entries()[0].python}"}
    files = {
        folder / "reproduce.py": case.reproduction.script,
        folder / "report.md": bug_report(report, case, machine, versions, link),
    }
    for path, text in files.items():
        write_report(path, text)
    return list(files)
