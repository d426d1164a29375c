"""What the commands that run a suite have in common."""

import logging
import re
from dataclasses import dataclass, replace
from functools import cached_property

from .._util.errors import TorchpaceError
from .._util.masking import remember, tell_apart
from .._util.text import shown
from ..cluster.executor import DaskExecutor
from ..config import Config
from ..config.load import load_config
from ..envs.existing import ExistingSpec
from ..envs.matrix import MatrixEntry
from ..envs.overrides import Overrides, Package
from ..envs.revisions import RevisionSpec
from ..history.asv_files import this_machine
from ..measure.executor import Executor, LocalExecutor, Machine
from ..measure.sides import Side
from ..measure.target import Source, TargetSpec
from ..protocol.harness import BACKENDS
from ..vcs import worktree
from ..vcs.git import GitRepo, NamedCommit
from ..vcs.repository import open_repository, with_own_clone
from .environments import chosen_entries, names_an_interpreter, with_default_environment
from .options import CommonOptions, CompareArgs
from .packages import typed_additions, typed_packages
from .planning import Planner
from .programs import Programs, ProgramSides, named_programs, project_folder, typed_programs

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Chosen:
    """What one of asv's commands has found already, from its own options."""

    config: Config
    entry: MatrixEntry
    machine: Machine
    repo: GitRepo


class Project:
    def __init__(
        self, options: CommonOptions, args: CompareArgs | None = None, given: Chosen | None = None
    ) -> None:
        args, self._given = args or CompareArgs(), given
        remember([options, args])
        tell_apart(list(args.commands or ()))
        typed = typed_programs(options, args)
        self.packages = typed_packages(args)
        self.added = typed_additions(options.added, self.packages)
        needs_config = not (typed or self.packages or names_an_interpreter(options, args))
        config = given.config if given else load_config(options.config, required=needs_config)
        config = _on_device(config, options.device)
        if args != CompareArgs() and not (args.torch or args.package or args.modes or args.pythons):
            config = with_own_clone(config, [args.a or "main", *filter(None, [args.b])])
        if (typed or self.packages) and not config.has_file:
            config = replace(config, repo_subdir=project_folder(config))
        self.programs = programs = typed or named_programs(config)
        self.options = chosen = with_default_environment(options, args, config, typed)
        self.config, self.planner = config, Planner(config, options, bool(typed))
        self.entries = [given.entry] if given else chosen_entries(config, chosen, args)
        self.source = Source("asv_suite", config.benchmark_dir, config.launch_method)
        self.has_suite = not typed and (config.benchmark_dir / "__init__.py").is_file()
        self.has_working_tree = (config.repo_path / ".git").exists()
        if not (self.has_suite or programs):
            remedy = 'Add it, or correct "benchmark_dir".'
            raise TorchpaceError(f"There is no {shown(config.benchmark_dir)}/__init__.py. {remedy}")
        if (options.read_only or options.writable) and not programs:
            option = "--read-only" if options.read_only else "--writable"
            raise TorchpaceError(f"{option} is for a command or a pytest suite. Leave it out.")
        if programs and options.scheduler is not None:
            if not self.has_suite:
                raise TorchpaceError("Commands and tests run on this machine. Drop --scheduler.")
            logger.warning("Commands and tests run on this machine only, and are left out.")
            self.programs = programs = Programs()
        # A Python that was only taken for granted leaves the command free to start another.
        owns_python = chosen is options or bool(typed.python or self.packages or self.added)
        self._program_sides = (
            ProgramSides(programs, config, options, owns_python) if programs else None
        )
        if config.images and not (options.scheduler or config.images.is_dir()):
            images = config.settings.images
            raise TorchpaceError(f"asv.conf.json: torchpace.images: {images} is no folder.")
        self.executor: Executor = (
            LocalExecutor(given.machine if given else this_machine())
            if options.scheduler is None
            else DaskExecutor(options.scheduler, config.settings.gpu)
        )

    def set_threads_of_programs(self) -> None:
        if self._program_sides:
            self._program_sides.sets_threads = True

    def close(self) -> None:
        self.executor.close()

    @cached_property
    def repo(self) -> GitRepo:
        if self._given:
            return self._given.repo
        if not (self.config.has_file or self.has_working_tree):
            raise TorchpaceError(
                "This folder is in no git repository, so it has no revisions. To compare two "
                "environments or commands, use --pythons or --commands."
            )
        return open_repository(self.config)

    def branches(self) -> list[str]:
        fallback = next((name for name in ("master", "main") if self.repo.find(name)), "HEAD")
        return [name or fallback for name in self.config.branches]

    def heads(self) -> list[str]:
        return list(dict.fromkeys(map(self.repo.resolve, self.branches())))

    def entry(self) -> MatrixEntry:
        first, *others = self.entries
        if others:
            names = ", ".join(entry.name for entry in others)
            logger.info(f"Using the environment {first.name}; -E chooses among the others: {names}")
        return first

    def revision(self, typed: str) -> NamedCommit:
        """It goes by the name that the user gave it, unless that is its hash."""
        commit = self.repo.resolve(typed)
        is_hash = re.fullmatch(r"[0-9a-f]{7,}", typed)
        return NamedCommit(self.repo, commit, self.repo.label(commit) if is_hash else typed)

    def newest(self, entry: MatrixEntry) -> NamedCommit | None:
        """The working tree, or else the head of the first branch.

        None where an existing environment has no code of the project's to be given.
        """
        config = self.config
        if not self.has_working_tree:
            return None if entry.interpreter else self.revision(self.heads()[0])
        outputs = [config.results_dir, config.html_dir, config.env_dir]
        commit = self.repo.resolve("HEAD")
        if self.programs.is_typed and entry.interpreter:  # each side sees what isn't tracked
            edited = worktree.snapshot(self.repo.path, [], untracked=False)
        else:
            edited = worktree.snapshot(self.repo.path, outputs)
        return NamedCommit(edited, commit, worktree.LABEL)

    def side(
        self,
        entry: MatrixEntry,
        revision: NamedCommit | None,
        label: str | None = None,
        package: Package | None = None,
        at: int = 0,
    ) -> Side:
        """`at` is 1 for side B."""
        return self.open(self.spec(entry, revision, label, package), revision, at)

    def spec(
        self,
        entry: MatrixEntry,
        revision: NamedCommit | None,
        label: str | None = None,
        package: Package | None = None,
    ) -> TargetSpec:
        label = label or (revision.label if revision else entry.python)
        overrides = Overrides(package, self.added)
        if entry.interpreter is None:
            assert revision is not None
            return RevisionSpec(self.config, entry, replace(revision, label=label), overrides)
        if revision and self.config.release_list:
            raise TorchpaceError(
                "A release has to be installed, and an existing environment is left as it is. "
                "Name releases or environments, not both."
            )
        return ExistingSpec(self.config, entry, entry.interpreter, label, revision, overrides)

    def open(self, spec: TargetSpec, revision: NamedCommit | None, at: int = 0) -> Side:
        if self._program_sides:
            suite = self.source if self.has_suite else None
            return self._program_sides.open(spec.build(), revision, suite, at)
        return self.executor.open(spec, self.source)


def _on_device(config: Config, typed: str | None) -> Config:
    device, _, gpu = (typed or "").strip().lower().partition(":")
    config = replace(config, needs_cuda=device == "cuda")
    if not gpu:
        return config
    if device not in BACKENDS or not gpu.isdecimal():
        raise TorchpaceError(f"--device: write cpu, cuda or cuda:1, not {typed!r}.")
    return replace(config, settings=config.settings.model_copy(update={"gpu": int(gpu)}))
