"""A config with its repository, environments, sources and runner. Every command starts here."""

import gc
import logging
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from .._util.errors import TorchpaceError
from .._util.limits import RARE_GC, Deadline
from .._util.masking import remember, tell_apart
from .._util.text import digest, parse_seconds, shown
from ..cluster.dask_executor import DaskExecutor
from ..config import Config
from ..config.load import load_config
from ..config.settings import metric_name
from ..engine.executor import Executor, LocalExecutor
from ..engine.interfaces import Job, SamplingOptions, SideSpec, Source
from ..engine.journal import Journal
from ..engine.runner import Progress, Runner, no_progress
from ..envs.existing import ExistingSpec
from ..envs.matrix import MatrixEntry
from ..envs.overrides import Overrides, Package
from ..envs.revisions import RevisionSpec
from ..history.asv_files import this_machine
from ..machine.hardware import Machine
from ..processes.target import TargetSpec
from ..protocol.cases import Benchmark, Case
from ..protocol.harness import BACKENDS
from ..samplers.printed_metrics import TYPED
from ..sources import configured_sources
from ..sources.asv_suite import AsvSuite
from ..sources.command import CommandSource
from ..sources.project_folder import ProjectFolder
from ..sources.pytest_suite import PytestSuite
from ..vcs import worktree
from ..vcs.diff import COMPILED
from ..vcs.git import GitRepo, NamedCommit
from ..vcs.repository import open_repository, with_own_clone
from .change import Change
from .environment_choice import chosen_entries, is_left_open, names_an_interpreter
from .impact import Impact
from .planner import Planner
from .request import CommonOptions, SideArgs, parsed_option
from .typed_values import typed_additions, typed_packages, typed_program

logger = logging.getLogger(__name__)

UNBUILT = (
    " The project has compiled code, which a checkout lacks. To build each revision, add --build "
    "and leave out any --python."
)


@dataclass(frozen=True)
class Chosen:
    """What one of asv's commands has found already, from its own options."""

    config: Config
    entry: MatrixEntry
    machine: Machine
    repo: GitRepo


class Project:
    """Use it in a `with`, which ends its processes."""

    def __init__(
        self,
        options: CommonOptions,
        args: SideArgs | None = None,
        progress: Progress = no_progress,
        given: Chosen | None = None,
    ) -> None:
        self.options, self.args, self._given = options, (args := args or SideArgs()), given
        deadline = Deadline(parsed_option("--total", options.total, parse_seconds))
        remember([options, args])
        tell_apart(list(args.commands))
        self.typed, self.packages = typed_program(options, args), typed_packages(args)
        self.added = typed_additions(options.added, self.packages)
        self.config = config = self._config()
        self.planner = Planner(config.settings, options, typed=bool(self.typed))
        self.entries = [given.entry] if given else chosen_entries(config, options, args, self.typed)
        self.has_working_tree = (config.repo_path / ".git").exists()
        self.has_programs = self._check_sources()
        """Whether cases may depend on any file of the project, as a command's do."""
        self.sampling = SamplingOptions(
            config.default_benchmark_timeout or Config.default_benchmark_timeout
        )
        self.change: Change | None = None
        self._revisions: dict[str, NamedCommit] = {}
        """By the key of a side."""
        self._impacts: dict[str, Impact] = {}
        self._id, journal = uuid.uuid4().hex, self._journal()
        executor: Executor = (
            LocalExecutor(given.machine if given else this_machine())
            if options.scheduler is None
            else DaskExecutor(options.scheduler, config.settings.gpu)
        )
        self.runner = Runner(executor, deadline, journal, progress)

    def __enter__(self) -> Self:
        self._usual_gc = gc.get_threshold()
        gc.set_threshold(RARE_GC)
        return self

    def __exit__(self, *error: object) -> None:
        gc.set_threshold(*self._usual_gc)
        self.runner.__exit__(*error)
        for impact in self._impacts.values():
            impact.cache.save()

    @cached_property
    def repo(self) -> GitRepo:
        if self._given:
            return self._given.repo
        if not (self.config.has_file or self.has_working_tree):
            raise TorchpaceError(
                "This folder is in no git repository, so it has no revisions. To compare two "
                "environments or commands, use --pythons or --commands."
            )
        with self.runner.deadline.enforced():
            return open_repository(self.config)

    @cached_property
    def entry(self) -> MatrixEntry:
        """For a command that takes one environment."""
        first, *others = self.entries
        if others and not self.args.pythons:
            names = ", ".join(entry.name for entry in others)
            logger.info(f"Using the environment {first.name}; -E chooses among the others: {names}")
        return first

    @cached_property
    def revisions(self) -> Sequence[NamedCommit | None]:
        """One for each side, or one for all. None leaves an existing environment as it is."""
        args, typed = self.args, self.args.revisions
        if len(typed) == 1 and (match := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", typed[0])):
            left, right = self.revision(match[1] or "HEAD"), self.revision(match[3] or "HEAD")
            base = self.repo.merge_base(left.commit, right.commit) if match[2] == "..." else None
            if base not in (None, left.commit):
                left = NamedCommit(self.repo, base, f"{left.label} at {base[:8]}")
            return left, right
        if len(typed) > 1 or args.overrides_the_code or args.commands:
            named = list(map(self.revision, typed))
            return named or [None if self._leaves_the_code else self.newest()]
        if not (typed or self.has_working_tree) and self.config.has_file:
            raise TorchpaceError("Name the revisions to compare, such as `compare main~1 main`.")
        before = self.revision(typed[0] if typed else self.branches()[0])
        after = self.newest() or self.revision(self.heads()[0])
        if isinstance(after.repo, worktree.WorkingTree):
            before = replace(before, lacks=after.repo.new_sources)
        return before, after

    def bring(self, revisions: Sequence[NamedCommit | None]) -> None:
        """Have later sides get all that differs between these, also in an existing environment."""
        known = list(filter(None, revisions))
        if len({one.code for one in known}) > 1 and not self.args.pythons:
            texts = (command.text for command in self.typed.commands) if self.typed else ()
            self.change = Change(self.config, self.entry, known, " ".join(texts))

    def impact(self, entry: MatrixEntry | None = None) -> Impact:
        """For sides that have a revision."""

        def job_of(case: Case, sides: Sequence[SideSpec]) -> Job:
            return self.runner.jobs({case: self.planner.policy(case)}, sides, self.sampling)[0]

        if (entry := entry or self.entry).name not in self._impacts:
            identity = entry, self.config, self.added, self.typed, self.args.modes, Path.cwd()
            own = Impact(self.config, self.runner, job_of, self._revisions, identity)
            self._impacts[entry.name] = own
        return self._impacts[entry.name]

    @property
    def selects(self) -> bool:
        """Whether only what a change can affect is measured. Releases have no code to trace."""
        is_forced = self.options.force or self.config.settings.force
        has_code = not (
            self.config.release_list or self.args.overrides_the_code or self.args.commands
        )
        return has_code and not (is_forced or self.options.scheduler)

    def branches(self) -> list[str]:
        fallback = next((name for name in ("master", "main") if self.repo.find(name)), "HEAD")
        return [name or fallback for name in self.config.branches]

    def heads(self) -> list[str]:
        return list(dict.fromkeys(map(self.repo.resolve, self.branches())))

    def revision(self, typed: str) -> NamedCommit:
        """It goes by the name that the user gave it, unless that is its hash."""
        commit = self.repo.resolve(typed)
        is_hash = re.fullmatch(r"[0-9a-f]{7,}", typed)
        return NamedCommit(self.repo, commit, self.repo.label(commit) if is_hash else typed)

    def newest(self) -> NamedCommit | None:
        """The working tree, or else the head of the first branch.

        None where an existing environment has no code of the project's to be given.
        """
        config, is_existing = self.config, self.entry.interpreter is not None
        if not self.has_working_tree:
            return None if is_existing else self.revision(self.heads()[0])
        commit = self.repo.resolve("HEAD")
        if self.typed and is_existing:  # each side sees what isn't tracked
            edited = worktree.snapshot(self.repo.path, [], data=False)
        else:
            outputs = [config.results_dir, config.html_dir, config.env_dir]
            edited = worktree.snapshot(self.repo.path, outputs)
        return NamedCommit(edited, commit, worktree.LABEL)

    def side(
        self,
        entry: MatrixEntry,
        revision: NamedCommit | None,
        label: str | None = None,
        package: Package | None = None,
        command: int = 0,
        position: object = None,
    ) -> SideSpec:
        """Sides at another `position` get processes of their own, even if all else is the same."""
        label = label or (revision.label if revision else entry.python)
        overrides = Overrides(package, self.added)
        environment: TargetSpec
        if entry.interpreter is None:
            assert revision is not None
            named = replace(revision, label=label)
            environment = RevisionSpec(self.config, entry, named, overrides)
        elif revision and self.config.release_list:
            raise TorchpaceError(
                "A release has to be installed, and an existing environment is left as it is. "
                "Name releases or environments, not both."
            )
        else:
            environment = ExistingSpec(
                self.config, entry, entry.interpreter, label, revision, overrides
            )
            if (change := self.change) and revision:
                needs = change.needs.get(revision.code) if change.installs else None
                environment = replace(environment, needs=needs, builds=change.builds)
        may_move = package and not package.is_release  # and so has nothing to resume
        identity = entry.name, entry.variables, package, may_move and self._id, position
        return self.side_in(environment, revision, label, identity, command)

    def side_in(
        self,
        environment: TargetSpec,
        revision: NamedCommit | None,
        label: str,
        identity: object,
        command: int = 0,
    ) -> SideSpec:
        """`identity` tells the environment from the command's others."""
        code = revision and revision.code
        key = digest(ascii((identity, code, command)))
        self._revisions |= {key: revision} if revision else {}
        return SideSpec(label, key, environment, self._sources(revision, command))

    def why_unbuilt(self, error: str) -> str:
        """What to add to an error that may come from a missing extension."""
        missing = re.search(r"No module named '(\w+)|cannot import name|\.so\b", error)
        if not (missing and self.entry.interpreter and (newest := self.revisions[-1])):
            return ""
        files = newest.repo.all_files(newest.commit)
        is_own = not missing[1] or any(missing[1] in re.split(r"[/.]", file) for file in files)
        return UNBUILT if is_own and any(map(COMPILED.search, files)) else ""

    def select(self, benchmarks: Sequence[Benchmark]) -> list[Case]:
        if not benchmarks:
            folder = shown(self.config.benchmark_dir)
            raise TorchpaceError(f"{folder}/ holds no benchmark. Add a function named time_*.")
        return self.planner.select(benchmarks)

    @property
    def _leaves_the_code(self) -> bool:
        """Whether, with no revision named, each side runs what its environment has."""
        differs = self.args.pythons or self.args.commands or self.packages
        return bool(differs and self.entries[0].interpreter)

    def _config(self) -> Config:
        options, args = self.options, self.args
        may_lack = self.typed or self.packages or names_an_interpreter(options, args)
        config = self._given.config if self._given else load_config(options.config, not may_lack)
        if args != SideArgs() and not (self.packages or args.pythons):
            config = with_own_clone(config, args.revisions or ["main"])
        if (self.typed or self.packages) and not config.has_file:
            config = replace(config, repo_subdir=_project_folder(config))
        if config.images and not (options.scheduler or config.images.is_dir()):
            images = config.settings.images
            raise TorchpaceError(f"asv.conf.json: torchpace.images: {images} is no folder.")
        return _with_options(config, options, args)

    def _sources(self, revision: NamedCommit | None, command: int = 0) -> list[Source[Any]]:
        if not (typed := self.typed):
            found = configured_sources(self.config, revision)
            is_local = self.options.scheduler is None
            return [source for source in found if is_local or isinstance(source, AsvSuite)]
        folder = ProjectFolder(self.config, revision, Path.cwd())
        if not typed.commands:
            return [PytestSuite(typed.tests, folder, typed.as_module)]
        # A Python that was only taken for granted leaves the command free to start another.
        is_free = is_left_open(self.config, self.options, self.args)
        owns_python = bool(typed.python or self.packages or self.added) or not is_free
        metrics = tuple(dict.fromkeys(self.options.metric))
        return [CommandSource(TYPED, typed.commands[command], folder, owns_python, metrics)]

    def _check_sources(self) -> bool:
        """Returns whether there is any other than the asv suite."""
        options = self.options
        found = self._sources(None) if self.typed else configured_sources(self.config, None)
        others = [source for source in found if not isinstance(source, AsvSuite)]
        if not found:
            folder, remedy = shown(self.config.benchmark_dir), 'Add it, or correct "benchmark_dir".'
            raise TorchpaceError(f"There is no {folder}/__init__.py. {remedy}")
        if (options.read_only or options.writable) and not others:
            option = "--read-only" if options.read_only else "--writable"
            raise TorchpaceError(f"{option} is for a command or a pytest suite. Leave it out.")
        if options.metric and not any(isinstance(source, CommandSource) for source in found):
            raise TorchpaceError("--metric is for a command. Add one, such as `-- python load.py`.")
        if others and options.scheduler is not None:
            if others == found:
                raise TorchpaceError("Commands and tests run on this machine. Drop --scheduler.")
            logger.warning("Commands and tests run on this machine only, and are left out.")
        return bool(others) and options.scheduler is None

    def _journal(self) -> Journal:
        config, options = self.config, self.options
        is_as_it_is = self._leaves_the_code and not self.args.revisions
        folders = [config.benchmark_dir]
        if self.has_programs or is_as_it_is:
            folders.append(config.repo_path if self.has_working_tree else Path.cwd())
        for entry in self.entries:
            folders += entry.interpreter.sites if entry.interpreter else ()
        where = config, self.entries, self.added, options.scheduler is None
        inputs = where, self.args, self.typed, options.metric, Path.cwd()
        return Journal(config.cache_dir, inputs, folders, options.outputs)


def _project_folder(config: Config) -> str:
    """In the repository. A command may be typed anywhere below it."""
    typed_in = Path(config.repo_subdir)
    marks = ("pyproject.toml", "setup.py", "setup.cfg")
    for folder in (typed_in, *typed_in.parents):
        if any((config.repo_path / folder / mark).is_file() for mark in marks):
            return str(folder)
    return ""


def _with_options(config: Config, options: CommonOptions, args: SideArgs) -> Config:
    """The options that stand for a setting. Its paths become absolute."""
    settings: dict[str, object] = {}
    for name in ("read_only", "writable"):
        paths = [Path(path).expanduser().absolute() for path in getattr(options, name)]
        paths += [config.folder / path.expanduser() for path in getattr(config.settings, name)]
        for path in (path for path in paths if not path.exists()):
            option = f"--{name.replace('_', '-')}"
            raise TorchpaceError(
                f"{option}: there is no {shown(path)}. Correct it, or make it first."
            )
        settings[name] = [path.resolve() for path in paths]
    for name in options.metric:
        parsed_option("--metric", name, metric_name)
    settings["metrics"] = {
        name: [*dict.fromkeys([*config.settings.metrics.get(name, ()), *options.metric])]
        for name in config.settings.commands
    }
    if args.threads:  # a program keeps its own number unless this is set
        settings["threads"] = config.settings.threads
    device, _, gpu = (options.device or "").strip().lower().partition(":")
    if gpu and (device not in BACKENDS or not gpu.isdecimal()):
        raise TorchpaceError(f"--device: write cpu, cuda or cuda:1, not {options.device!r}.")
    if gpu:
        settings["gpu"] = int(gpu)
    changed = config.settings.model_copy(update=settings)
    return replace(config, needs_cuda=device == "cuda", settings=changed)
