"""What the paired commands share: whether pairs are possible, the project to work on, the log."""

import statistics
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from asv.console import log
from asv.environment import get_environments
from asv.repo import get_repo
from asv.util import human_value

from .._util.errors import TorchpaceError
from .._util.text import plural
from ..config import CONDA_TYPES, ENVIRONMENT_TYPE
from ..engine.runner import Listener, Progress, no_progress
from ..envs.matrix import matrix_entry
from ..history.asv_files import save_machine, this_machine
from ..plan.project import Chosen, Project
from ..plan.request import CommonOptions
from ..protocol.cases import Case
from ..protocol.commands import NOT_APPLICABLE
from ..stats.samples import SideSamples
from .asv_project import Repository, config_of

TOOLS = (ENVIRONMENT_TYPE, "virtualenv", "uv", *CONDA_TYPES)
"""The types of environment whose packages torchpace can install itself."""


class NotPaired(Exception):
    """The command has to run without pairs. The reason, if there is one, is worth a line."""


class AsvContext:
    """The config, machine, repository and environments that an asv command has chosen."""

    def __init__(self, conf: Any, args: Namespace, machine_file: str | None) -> None:
        """Raises NotPaired before it has changed anything."""
        for option in ("quick", "profile", "set_commit_hash"):
            if getattr(args, option, None):
                raise NotPaired(f"--{option.replace('_', '-')} can't be paired")
        attributes = dict(getattr(args, "attribute", None) or {})
        self.timeout: float | None = attributes.pop("timeout", None)
        if attributes:
            raise NotPaired(f"The attribute {next(iter(attributes))} can't be set for pairs")
        self.environments = list(get_environments(conf, args.env_spec))
        if other := [env.tool_name for env in self.environments if env.tool_name not in TOOLS]:
            raise NotPaired(f'Revisions can\'t take turns in an environment of type "{other[0]}"')
        if conf.dvcs != Repository.dvcs:
            raise NotPaired("Only the revisions of a git repository can be paired")
        if not self.environments:
            raise TorchpaceError('No environments selected. Check -E, "pythons" and "exclude".')

        self.config = config_of(conf)
        if args.launch_method:
            spawns = args.launch_method == "spawn"
            self.config = replace(self.config, launch_method="spawn" if spawns else "forkserver")
        self.machine = this_machine(args.machine, machine_file)
        save_machine(Path(conf.results_dir), self.machine)
        self.repo: Repository = get_repo(conf)
        if not getattr(args, "no_pull", False):
            self.repo.pull()

    def project(
        self,
        env: Any,
        bench: list[str] | None,
        threshold: float | None = None,
        progress: Progress = no_progress,
        checks: bool | None = False,
    ) -> Project:
        config = replace(self.config, environment_type=env.tool_name)
        described = env.tool_name, env.python, env.requirements, env._tagged_env_vars
        chosen = Chosen(config, matrix_entry(config, *described), self.machine, self.repo.history)
        options = CommonOptions(bench=bench, checks=checks, threshold=threshold)
        return Project(options, progress=progress, given=chosen)


class RunLog(Listener):
    """What a paired run prints, in asv's log."""

    def __init__(self, show_stderr: bool) -> None:
        self.show_stderr = show_stderr
        self.has_failures = False
        self.cases: set[str] = set()
        self.seconds: dict[str, float] = defaultdict(float)
        """By benchmark."""
        self._running: Collection[Case] = ()
        self._skipped: Counter[str | None] = Counter()

    @contextmanager
    def progress(self, cases: Collection[Case]) -> Iterator[Listener]:
        self._running, self._skipped = cases, Counter()
        log.set_nitems(len(cases))
        yield self
        log.set_nitems(0)
        for reason, count in self._skipped.items():
            log.info(f"Skipped {plural(count, 'case')}: {reason}")

    def stored(self, case: Case, sides: Mapping[str, SideSamples], seconds: float) -> None:
        self.cases.add(case.name)
        self.seconds[case.benchmark["name"]] += seconds
        self.has_failures |= any(side.status == "failed" for side in sides.values())
        if case in self._running:
            log.step()
        if all(side.status == "skipped" for side in sides.values()):
            self._skipped.update({side.reason for side in sides.values()} - {NOT_APPLICABLE})
            return
        width, lines = max(map(len, sides)), [case.name]
        for label, side in sides.items():
            lines.append(f"{label:{width}}  {_outcome(side, case)}")
            lines += side.printed.splitlines() if self.show_stderr else ()
        with log.indent():
            log.info("\n".join(lines), color="default")


def _outcome(side: SideSamples, case: Case) -> str:
    if side.status != "ok":
        return f"{side.status}: {side.reason}"
    if not side.values:
        return "had nothing to take turns with"
    value = human_value(statistics.median(side.values), case.metric.unit)
    return "  ".join([value, *(f"({note})" for note in side.notes)])
