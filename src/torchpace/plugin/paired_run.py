"""`asv run`, with its revisions in rotation."""

import shutil
import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from asv.commands.run import Run as AsvRun
from asv.console import log
from asv.results import get_existing_hashes
from asv.util import pick_n

from .._util.errors import TorchpaceError
from .._util.temporary import TemporaryFolder
from ..api.run import Run, RunOptions, RunResult
from ..config import ENVIRONMENT_TYPE
from ..history.asv_files import result_paths
from ..report.terminal import print_report
from ..stats.comparison import CHANGED
from .pairing import NotPaired, Setup
from .progress import RunLog

FAILED = 2
"""asv's exit code."""


def run(conf: Any, args: Namespace, _machine_file: str | None = None) -> int:
    if args.bench == ["just-discover"]:
        raise NotPaired
    setup = Setup(conf, args, _machine_file)
    if not (commits := _selected(conf, args, setup)):
        raise TorchpaceError("No commit hashes selected")
    if args.skip_existing_commits:
        paths = result_paths(setup.config.results_dir, setup.machine["machine"])
        stored = {path.name[:8] for path in paths}
        if not (commits := [commit for commit in commits if commit[:8] not in stored]):
            log.info("Each of these commits has results")
            return 0
    how = RunOptions(
        keep_done=args.skip_existing or args.skip_existing_successful,
        keep_failed=args.skip_existing or args.skip_existing_failed,
        append=args.append_samples,
        timeout=setup.timeout,
    )
    shown, broken = RunLog(args.show_stderr), False
    with ExitStack() as stack:
        if args.dry_run:
            copy = stack.enter_context(TemporaryFolder())
            shutil.copytree(setup.config.results_dir, copy, dirs_exist_ok=True)
            setup.config = replace(setup.config, results_dir=copy)
        for env in setup.environments:
            with closing(setup.project(env, args.bench)) as project:
                announce(setup, project.entry().name, args)
                result = Run(project, project.entry(), how, shown.progress).all(commits)
            broken |= has_broken_revisions(result, env)
            log.flush()
            for step in result.steps if shown.cases else ():
                print_report(step, CHANGED)
    if args.durations:
        log.info(AsvRun.format_durations(shown.seconds, args.durations))
    return FAILED * (broken or shown.has_failures)


def announce(setup: Setup, environment: str, args: Namespace) -> None:
    by_preset = not args.bench and "default" in setup.config.settings.presets
    log.info(f"Benchmarking {environment}" + ", with the preset 'default'" * by_preset)


def has_broken_revisions(result: RunResult, env: Any) -> bool:
    if result.broken and env.tool_name != ENVIRONMENT_TYPE:
        log.warning('With the setting "paired_asv": false, asv installs revisions by itself')
    return bool(result.broken)


def _selected(conf: Any, args: Namespace, setup: Setup) -> list[str]:
    """Newest first, and just those that asv would take."""
    repo, spec = setup.repo, args.range
    stored = get_existing_hashes(conf.results_dir) if spec in ("NEW", "EXISTING") else []
    if isinstance(spec, list):
        commits = spec
    elif spec in (None, "HEAD"):
        names = [repo.get_branch_name(name) for name in conf.branches] if spec is None else [spec]
        commits = list(map(repo.history.resolve, names))
    elif spec == "EXISTING":
        commits = _known(setup, stored)
    elif spec in ("NEW", "ALL"):
        commits = repo.get_new_branch_commits(conf.branches, stored)
    elif spec.startswith("HASHFILE:"):
        name = spec.partition(":")[2]
        commits = _known(
            setup, (sys.stdin.read() if name == "-" else Path(name).read_text()).split()
        )
    else:
        commits = repo.get_hashes_from_range(spec)
    if args.date_period is not None:
        earlier = stored if spec == "NEW" else None
        commits = repo.filter_date_period(commits, args.date_period, earlier)
    return list(dict.fromkeys(pick_n(commits, args.steps) if args.steps else commits))


def _known(setup: Setup, names: list[str]) -> list[str]:
    found = {name: setup.repo.history.find(name) for name in names}
    for name in (name for name in found if not found[name]):
        log.warning(f"Unknown commit hash {name}, which is left out")
    return list(filter(None, found.values()))
