"""`asv find`, as a bisection by pairs."""

from argparse import Namespace
from contextlib import closing
from typing import Any

from asv.console import log

from .._util.errors import TorchpaceError
from ..api.find import Find, Finding
from ..report.digits import ratio_of
from .pairing import Setup


def find(conf: Any, args: Namespace, _machine_file: str | None = None) -> int:
    setup = Setup(conf, args, _machine_file)
    commits = setup.repo.get_hashes_from_range(args.range)[::-1]
    # With its parent, the first commit of the range can be found too.
    parent = setup.repo.history.find(f"{commits[0]}^") if commits else None
    if len(commits := [parent, *commits] if parent else commits) < 2:
        raise TorchpaceError(f"{args.range} holds nothing to search. Write OLDER..NEWER.")
    with closing(setup.project(setup.environments[0], [args.bench])) as project:
        search = Find(project, commits, args.bench)
        search.run(save=not args.skip_save)

    ends = search.search.ends.values()
    for case in (case for case in ends if args.show_stderr and case.printed):
        log.error(f"{case.name}\n{case.printed}")
    if not (search.findings or any(case.pairs for case in ends)):
        reason = next((f" {case.name}: {case.reason}" for case in ends), "")
        raise TorchpaceError(f"Too many commits failed.{reason}")
    word = "improvement" if args.invert else "regression"
    found = [one for one in search.findings if one.is_worse != args.invert]
    for one in sorted(found, key=lambda one: one.size):
        log.info(_described(one, setup))
    if found:
        greatest = max(found, key=lambda one: one.size).suspects[-1]
        log.info(f"Greatest {word} found: {setup.repo.get_decorated_hash(greatest, 8)}")
    else:
        verdicts = (f"\n{case.name}: {case.verdict} {ratio_of(case)}" for case in ends)
        log.info(f"No {word} found. From one end to the other:{''.join(verdicts)}")
    return 0


def _described(one: Finding, setup: Setup) -> str:
    *others, last = map(setup.repo.history.label, one.suspects)
    where = f"one of {len(others) + 1} commits, from {others[0]} to {last}" if others else last
    size = ratio_of(one.judgement) or one.judgement.reason or one.judgement.verdict
    return f"{one.case.name} at {where}: {size}"
