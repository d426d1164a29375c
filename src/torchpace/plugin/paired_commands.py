"""`asv run`, `compare`, `continuous` and `find`, on the engine."""

import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from asv.commands.run import Run as AsvRun
from asv.console import log
from asv.environment import get_environments
from asv.repo import NoSuchNameError, get_repo
from asv.results import get_existing_hashes, iter_results_for_machine_and_hash
from asv.util import pick_n

from .._util.errors import TorchpaceError
from .._util.files import TemporaryFolder
from ..actions.asv_find import Find, FoundChange
from ..actions.record import RunOptions, RunResult, record
from ..config import ENVIRONMENT_TYPE
from ..history.asv_files import result_paths
from ..history.side_files import Notes
from ..history.stored_comparisons import is_hidden_from_asv
from ..report.digits import ratio_of
from ..report.summaries import changes_document
from ..report.terminal import print_document
from ..report.wording import ORDER, unchanged_lines
from ..stats.comparison import CHANGED, Comparison
from ..vcs.git import GitRepo
from .asv_context import AsvContext, NotPaired, RunLog
from .compare_table import BETTER, WORSE, CompareTable, nothing_measured, threshold_of

FAILED, CANNOT_TELL = 2, 3
"""asv's exit code, and a gate's."""


def run(conf: Any, args: Namespace, _machine_file: str | None = None) -> int:
    if args.bench == ["just-discover"]:
        raise NotPaired
    context = AsvContext(conf, args, _machine_file)
    if not (commits := _selected_commits(conf, args, context)):
        raise TorchpaceError("No commit hashes selected")
    if args.skip_existing_commits:
        paths = result_paths(context.config.results_dir, context.machine["machine"])
        stored = {path.name[:8] for path in paths}
        if not (commits := [commit for commit in commits if commit[:8] not in stored]):
            log.info("Each of these commits has results")
            return 0
    options = RunOptions(
        keep_done=args.skip_existing or args.skip_existing_successful,
        keep_failed=args.skip_existing or args.skip_existing_failed,
        append=args.append_samples,
        timeout=context.timeout,
    )
    run_log = RunLog(args.show_stderr)
    with ExitStack() as stack:
        if args.dry_run:
            copy = stack.enter_context(TemporaryFolder())
            shutil.copytree(context.config.results_dir, copy, dirs_exist_ok=True)
            context.config = replace(context.config, results_dir=copy)
        for result in _record(commits, options, context, args, run_log):
            log.flush()
            if run_log.cases:
                print_document(changes_document(result.steps, CHANGED))
            if result.carried:
                log.info(
                    f"{result.carried:,} of {result.numbers:,} results are carried over: nothing "
                    "that their cases run or read has changed since they were measured"
                )
    if args.durations:
        log.info(AsvRun.format_durations(run_log.seconds, args.durations))
    return FAILED if run_log.has_failures else 0


def compare(conf: Any, args: Namespace) -> int:
    names, folder = [args.revision1, args.revision2], Path(conf.results_dir)
    if not ((machine := args.machine) and (folder / machine / "machine.json").exists()):
        raise NotPaired  # asv says what is wrong
    table = CompareTable(conf, args, machine, names)
    if not any((folder / machine).glob(f"*{Notes.SUFFIX}")):
        table.say_that_nothing_is_paired()
        raise NotPaired

    repo = get_repo(conf)
    wanted = args.env_spec and [env.name for env in get_environments(conf, args.env_spec, False)]
    commits, environments = [], set()
    for name in names:
        found = [
            results
            for results in iter_results_for_machine_and_hash(folder, machine, _hash(repo, name))
            if not args.env_spec or results.env_name in (*wanted, *args.env_spec)
        ]
        if not found:
            raise nothing_measured(name)
        commits.append(found[0].commit_hash)
        environments |= {results.env_name for results in found}
    table.show(environments, (commits[0], commits[1]))
    return 0


def continuous(conf: Any, args: Namespace, _machine_file: str | None = None) -> int:
    threshold = threshold_of(args)
    context = AsvContext(conf, args, _machine_file)
    head = context.repo.history.resolve(args.branch)
    base = context.repo.history.resolve(args.base or f"{head}^")
    options = RunOptions(
        keep_done=False, append=args.append_samples, timeout=context.timeout, gate=(base, head)
    )
    run_log = RunLog(args.show_stderr)
    results = list(_record([base, head], options, context, args, run_log, threshold))
    if run_log.has_failures:
        return CANNOT_TELL

    names = [args.base or f"{args.branch}^", args.branch]
    table = CompareTable(conf, args, context.machine["machine"], names)
    marks = table.show([result.environment for result in results], (base, head), run_log.cases)
    reports = [step for result in results for step in result.steps]
    for report in reports:  # asv's table has no room for checks, nor for what was left out
        shown = [c for c in report.cases if c.blocks_the_gate or _is_changed_check(c)]
        if shown or report.unmeasured:
            print()
            print_document(changes_document([report.model_copy(update={"cases": shown})], ORDER))
        if lines := unchanged_lines(report):
            print("", *lines, sep="\n")
    codes = {report.exit_code() for report in reports}
    if is_worse := 1 in codes or not marks.isdisjoint(WORSE):
        print("\nSOME BENCHMARKS HAVE CHANGED SIGNIFICANTLY.\nPERFORMANCE DECREASED.")
    elif CANNOT_TELL in codes:
        print("\nCOULD NOT TELL WHETHER PERFORMANCE DECREASED.")
    elif marks.isdisjoint(BETTER):
        print("\nBENCHMARKS NOT SIGNIFICANTLY CHANGED.")
    else:
        print("\nSOME BENCHMARKS HAVE CHANGED SIGNIFICANTLY.\nPERFORMANCE INCREASED.")
    return 1 if is_worse else max(codes, default=CANNOT_TELL)


def _is_changed_check(case: Comparison) -> bool:
    return case.verdict in CHANGED and is_hidden_from_asv(case.name.partition("(")[0])


def find(conf: Any, args: Namespace, _machine_file: str | None = None) -> int:
    context = AsvContext(conf, args, _machine_file)
    commits = context.repo.get_hashes_from_range(args.range)[::-1]
    # With its parent, the first commit of the range can be found too.
    parent = context.repo.history.find(f"{commits[0]}^") if commits else None
    if len(commits := [parent, *commits] if parent else commits) < 2:
        raise TorchpaceError(f"{args.range} holds nothing to search. Write OLDER..NEWER.")
    with context.project(context.environments[0], [args.bench]) as project:
        search = Find(project, commits, args.bench, save=not args.skip_save)
        search.run()

    ends = [result.compared for result in search.search.ends.values()]
    for case in (case for case in ends if args.show_stderr and case.printed):
        log.error(f"{case.name}\n{case.printed}")
    if not (search.findings or any(case.pairs or case.unchanged for case in ends)):
        reason = next((f" {case.name}: {case.reason}" for case in ends), "")
        raise TorchpaceError(f"Too many commits failed.{reason}")
    word = "improvement" if args.invert else "regression"
    found = [one for one in search.findings if one.is_worse != args.invert]
    for one in sorted(found, key=lambda one: one.size):
        log.info(_described(one, context.repo.history))
    if found:
        greatest = max(found, key=lambda one: one.size).suspects[-1]
        log.info(f"Greatest {word} found: {context.repo.get_decorated_hash(greatest, 8)}")
    else:
        verdicts = (f"\n{case.name}: {case.verdict} {ratio_of(case)}" for case in ends)
        log.info(f"No {word} found. From one end to the other:{''.join(verdicts)}")
    return 0


def _record(
    commits: Sequence[str],
    options: RunOptions,
    context: AsvContext,
    args: Namespace,
    run_log: RunLog,
    threshold: float | None = None,
) -> Iterator[RunResult]:
    by_preset = not args.bench and "default" in context.config.settings.presets
    preset = ", with the preset 'default'" if by_preset else ""
    for env in context.environments:
        checks = None if options.gate else False
        with context.project(env, args.bench, threshold, run_log.progress, checks) as project:
            log.info(f"Benchmarking {project.entry.name}{preset}")
            result = record(project, project.entry, commits, options)
        run_log.has_failures |= bool(result.broken)
        if result.broken and env.tool_name != ENVIRONMENT_TYPE:
            log.warning('With the setting "paired_asv": false, asv installs revisions by itself')
        yield result


def _selected_commits(conf: Any, args: Namespace, context: AsvContext) -> list[str]:
    """Newest first, and just those that asv would take."""
    repo, spec = context.repo, args.range
    stored = get_existing_hashes(conf.results_dir) if spec in ("NEW", "EXISTING") else []
    if isinstance(spec, list):
        commits = spec
    elif spec in (None, "HEAD"):
        names = [repo.get_branch_name(name) for name in conf.branches] if spec is None else [spec]
        commits = list(map(repo.history.resolve, names))
    elif spec == "EXISTING":
        commits = _known_commits(repo.history, stored)
    elif spec in ("NEW", "ALL"):
        commits = repo.get_new_branch_commits(conf.branches, stored)
    elif spec.startswith("HASHFILE:"):
        name = spec.partition(":")[2]
        text = sys.stdin.read() if name == "-" else Path(name).read_text()
        commits = _known_commits(repo.history, text.split())
    else:
        commits = repo.get_hashes_from_range(spec)
    if args.date_period is not None:
        earlier = stored if spec == "NEW" else None
        commits = repo.filter_date_period(commits, args.date_period, earlier)
    return list(dict.fromkeys(pick_n(commits, args.steps) if args.steps else commits))


def _known_commits(history: GitRepo, names: list[str]) -> list[str]:
    found = {name: history.find(name) for name in names}
    for name in (name for name in found if not found[name]):
        log.warning(f"Unknown commit hash {name}, which is left out")
    return list(filter(None, found.values()))


def _hash(repo: Any, name: str) -> str:
    try:
        return str(repo.get_hash_from_name(name))
    except NoSuchNameError:  # only the results still know it
        return name


def _described(finding: FoundChange, history: GitRepo) -> str:
    *others, last = map(history.label, finding.suspects)
    where = f"one of {len(others) + 1} commits, from {others[0]} to {last}" if others else last
    size = ratio_of(finding.judgement) or finding.judgement.reason or finding.judgement.verdict
    return f"{finding.case.name} at {where}: {size}"
