"""`asv compare` and `asv continuous`, with the verdicts of pairs."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from asv.console import log
from asv.environment import get_environments
from asv.repo import NoSuchNameError, get_repo
from asv.results import iter_results_for_machine_and_hash

from .._util.errors import TorchpaceError
from .._util.text import plural
from ..api.continuous import RunOfTwo
from ..api.run import RunOptions
from ..history.asv_files import machine_name
from ..history.side_files import NOTES_SUFFIX
from ..history.stored_comparisons import compare_revisions
from ..project.selection import by_pattern
from ..protocol.cases import Case
from .configs import config_of
from .paired_run import FAILED, announce, has_broken_revisions
from .pairing import NotPaired, Setup
from .progress import RunLog
from .table import BETTER, WORSE, Line, line_of, print_table

ASV_FACTOR = 1.1
MAX_NAMED = 5
"""Cases in a suggested command."""


def compare(conf: Any, args: Namespace) -> int:
    names, folder = [args.revision1, args.revision2], Path(conf.results_dir)
    if not ((machine := args.machine) and (folder / machine / "machine.json").exists()):
        raise NotPaired  # asv says what is wrong
    if not any((folder / machine).glob(f"*{NOTES_SUFFIX}")):
        _say(f"All rows are unpaired. {_remedy(names, args, machine, [])}")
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
            raise TorchpaceError(f"Nothing is measured for {name}. Run `asv run '{name}^!'`.")
        commits.append(found[0].commit_hash)
        environments |= {results.env_name for results in found}
    _report(conf, args, machine, environments, (commits[0], commits[1]), names)
    return 0


def continuous(conf: Any, args: Namespace, _machine_file: str | None = None) -> int:
    threshold = _threshold(args)
    setup = Setup(conf, args, _machine_file)
    history = setup.repo.history
    names = [args.base or f"{args.branch}^", args.branch]
    head = history.resolve(args.branch)
    base = history.resolve(args.base or f"{head}^")
    how = RunOptions(keep_done=False, append=args.append_samples, timeout=setup.timeout)
    shown, broken, environments = RunLog(args.show_stderr), False, []
    for env in setup.environments:
        with closing(setup.project(env, args.bench, threshold)) as project:
            environments.append(project.entry().name)
            announce(setup, environments[-1], args)
            result = RunOfTwo(project, base, head, how, shown.progress).both()
        broken |= has_broken_revisions(result, env)
    if broken or shown.has_failures:
        return FAILED

    machine = setup.machine["machine"]
    lines = _report(conf, args, machine, environments, (base, head), names, shown.cases)
    marks = {line.mark for line in lines}
    if marks.isdisjoint(WORSE + BETTER):
        print("\nBENCHMARKS NOT SIGNIFICANTLY CHANGED.")
        return 0
    is_worse = not marks.isdisjoint(WORSE)
    print("\nSOME BENCHMARKS HAVE CHANGED SIGNIFICANTLY.")
    print(f"PERFORMANCE {'DECREASED' if is_worse else 'INCREASED'}.")
    return int(is_worse)


def _report(
    conf: Any,
    args: Namespace,
    machine: str,
    environments: Collection[str],
    commits: tuple[str, str],
    names: Sequence[str],
    cases: Collection[str] | None = None,
) -> list[Line]:
    """Standard output gets the table alone, as scripts read it."""
    config, repo = config_of(conf), get_repo(conf)

    def direction_of(case: Case) -> bool | None:
        return by_pattern(config.settings.higher_is_better, [case]).get(case)

    lines = [
        line_of(row, args.factor, args.use_stats)
        for environment in environments
        for row in compare_revisions(
            config.results_dir, machine, environment, commits, _threshold(args), direction_of
        )
        if cases is None or row.case.name in cases
    ]
    known = map(repo.get_name_from_hash, commits)
    heads = [f"[{c[:8]}] {f'<{n}>' if n else ''}" for c, n in zip(commits, known, strict=True)]
    log.flush()
    print_table(lines, machine, heads, args)

    varying = [line for line in lines if line.row.has_numbers and not line.row.is_constant]
    paired = [line for line in varying if line.row.paired]
    if paired:
        count = plural(len(paired), "row")
        _say(f"\n{count} paired. Only Before and After hold the machine's drift.")
    if doubtful := [line.row.case.name for line in paired if line.is_doubtful]:
        _say(*(f"unsure: {name}" for name in sorted(doubtful)))
        _say(f"`{_command(names, args, doubtful, '--append-samples')}` adds pairs.")
    if unpaired := sorted(line.row.case.name for line in varying if not line.row.paired):
        if paired:
            _say(*(f"unpaired: {name}" for name in unpaired))
        count = plural(len(unpaired), "row") if paired else "\nAll rows are"
        _say(f"{count} unpaired. {_remedy(names, args, machine, unpaired)}")
    if quick := sum(not all(one.measured for one in line.row.sides) for line in varying):
        _say(f"{plural(quick, 'row')} with a single call on one side, as --quick makes.")
    return lines


def _threshold(args: Namespace) -> float:
    if not args.factor > 1:
        raise NotPaired("Pairs need a --factor above 1")
    return float(args.factor - 1)


def _hash(repo: Any, name: str) -> str:
    try:
        return str(repo.get_hash_from_name(name))
    except NoSuchNameError:  # only the results still know it
        return name


def _remedy(names: Sequence[str], args: Namespace, machine: str, cases: Sequence[str]) -> str:
    where = "" if machine == machine_name() else f", on {machine},"
    command = _command(names, args, cases)
    return f"There asv's own test decides, which drift can fool. `{command}`{where} settles it."


def _command(names: Sequence[str], args: Namespace, cases: Sequence[str], *more: str) -> str:
    """`-b` finds a case by its name without the quotes."""
    words = ["asv", "continuous", *names, *more]
    words += [word for spec in args.env_spec for word in ("-E", spec)]
    words += ["-m", args.machine] * (args.machine not in (None, machine_name()))
    words += [f"--factor={args.factor:g}"] * (args.factor != ASV_FACTOR)
    words += ["--config", args.config] if args.config else []
    for case in dict.fromkeys(cases) if len(cases) <= MAX_NAMED else ():
        words += ["-b", case.replace("'", "")]
    return shlex.join(words)


def _say(*lines: str) -> None:
    sys.stdout.flush()
    print(*lines, sep="\n", file=sys.stderr)
