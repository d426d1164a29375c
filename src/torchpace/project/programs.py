"""The user's own commands and pytest suite: typed after `--`, or named in the config."""

import filecmp
import logging
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

from .._util.errors import TorchpaceError
from .._util.text import shown
from ..config import Config
from ..envs.existing import check_out
from ..envs.matrix import THREADS
from ..envs.virtualenvs import Environments
from ..measure.commands.sides import CombinedSide, CommandSide, TestSide
from ..measure.sides import Side
from ..measure.target import Source, Target
from ..protocol.commands import Command
from ..protocol.harness import visible_gpu
from ..sandbox.project_files import ProjectFiles
from ..vcs.git import NamedCommit
from ..vcs.worktree import tracked_files
from .options import CommonOptions, CompareArgs

logger = logging.getLogger(__name__)

TYPED = "command"
"""What the cases of a command that has no name start with."""
_PYTHON = re.compile(r"python[\d.]*t?")


@dataclass(frozen=True)
class Programs:
    commands: Mapping[str, Sequence[Command]] = field(default_factory=dict)
    """By the start of their cases' names, for side A and for side B."""
    tests: Sequence[str] | None = None
    """pytest's arguments."""
    as_module: bool = False
    """Whether pytest is started with `python -m`, which puts its folder on the path."""
    is_typed: bool = False
    """Then they take the place of the config's cases."""
    python: str | None = None
    """One that a typed command starts with, if that is not just whichever comes first."""

    def __bool__(self) -> bool:
        return bool(self.commands) or self.tests is not None


def typed_programs(options: CommonOptions, args: CompareArgs) -> Programs:
    if options.command is not None and args.commands:
        raise TorchpaceError("--commands and a command after -- both say what to run. Give one.")
    if re.search(r"[\ud800-\udfff]", "".join(options.command or args.commands or ())):
        raise TorchpaceError("The command has bytes that are no text. Put it in a script.")
    if args.commands:
        if not all(text.strip() for text in args.commands):
            raise TorchpaceError("--commands: one is empty. Give each in quotes.")
        return Programs({TYPED: [Command([text], True) for text in args.commands]}, is_typed=True)
    if options.command is None:
        return Programs()
    if not options.command or not options.command[0].strip():
        raise TorchpaceError("No command follows --. Add one, such as `-- python train.py`.")
    first, *rest = options.command
    is_python = bool(_PYTHON.fullmatch(Path(first).name))
    python = first if is_python and first not in ("python", "python3") else None
    if Path(first).name in ("pytest", "py.test"):
        python = str(Path(first).parent) if "/" in first else None
        return Programs(tests=rest, is_typed=True, python=python)
    if is_python and rest[:2] == ["-m", "pytest"]:
        return Programs(tests=rest[2:], as_module=True, is_typed=True, python=python)
    is_line = not rest and bool(re.search(r"[\s|;&<>]", first)) and not Path(first).is_file()
    command = Command(["python" if python else first, *rest], is_line)
    return Programs({TYPED: [command] * 2}, is_typed=True, python=python)


def named_programs(config: Config) -> Programs:
    commands = {
        f"commands.{name}": [Command([text], True) if isinstance(text, str) else Command(text)] * 2
        for name, text in config.settings.commands.items()
    }
    return Programs(commands, config.settings.pytest)


def project_folder(config: Config) -> str:
    """In the repository. A command may be typed anywhere below it."""
    typed_in = Path(config.repo_subdir)
    marks = ("pyproject.toml", "setup.py", "setup.cfg")
    for folder in (typed_in, *typed_in.parents):
        if any((config.repo_path / folder / mark).is_file() for mark in marks):
            return str(folder)
    return ""


def active_python(options: CommonOptions) -> str:
    """The one that the command would get from the user's shell."""
    names = ["python3"] * (list(options.command or [])[:1] == ["python3"]) + ["python", "python3"]
    return next(filter(None, map(shutil.which, names)), sys.executable)


class ProgramSides:
    """Makes the sides of a project that has programs."""

    def __init__(
        self, programs: Programs, config: Config, options: CommonOptions, owns_python: bool
    ) -> None:
        if sys.platform != "linux":
            raise TorchpaceError("Commands and pytest suites need Linux. Use an asv suite here.")
        self.programs, self.config, self.owns_python = programs, config, owns_python
        self.sets_threads = "threads" in config.settings.model_fields_set
        self.start = (Path.cwd() if programs.is_typed else config.folder).resolve()
        self.read_only = _existing("--read-only", options.read_only, config)
        self.writable = _existing("--writable", options.writable, config)
        self._announced: set[str] = set()

    def open(
        self, target: Target, revision: NamedCommit | None, suite: Source | None, at: int
    ) -> Side:
        """It closes `target`. `at` is 0 for side A."""
        side = CombinedSide(target, suite or Source("command", self.start))
        with ExitStack() as unless_done:
            unless_done.enter_context(closing(side))
            files, programs = self._files(side, revision), self.programs
            _refuse_shared_code(files, side.label)
            own = self._as_the_user_runs_it(target)
            side.suite = Side(target, suite) if suite else None
            if programs.tests is not None:
                side.tests = TestSide(own, files, programs.tests, programs.as_module)
            for name, commands in programs.commands.items():
                side.commands[name] = CommandSide(own, files, name, commands[at], self.owns_python)
            unless_done.pop_all()
        self._announce(side)
        return side

    def _announce(self, side: CombinedSide) -> None:
        for part in filter(None, [side.tests, *side.commands.values()]):
            if (protection := part.sandbox.protection) not in self._announced:
                self._announced.add(protection)
                subject = "pytest" if part is side.tests else "The command"
                logger.info(f"{subject} runs many times. Its sandbox is {protection}.")

    def _as_the_user_runs_it(self, target: Target) -> Target:
        """A suite of asv's gets one thread unless a setting says otherwise; a program doesn't."""
        settings, variables = self.config.settings, dict(target.variables)
        if not self.sets_threads:
            variables = {name: value for name, value in variables.items() if name not in THREADS}
        if "gpu" in settings.model_fields_set:
            variables["CUDA_VISIBLE_DEVICES"] = visible_gpu(settings.gpu) or ""
            variables.pop("TORCHPACE_GPU", None)
        return replace(target, variables=variables)

    def _files(self, side: Side, revision: NamedCommit | None) -> ProjectFiles:
        config, root = self.config, self.config.repo_path.resolve()
        is_local = (root / ".git").exists() and not config.release_list
        within = is_local and self.start.is_relative_to(root)
        files = partial(
            ProjectFiles,
            read_only=self.read_only,
            writable=self.writable,
            cache=config.cache_dir.resolve(),
        )
        if revision is None or config.release_list:
            project = root if within else self.start
            return files(project, self.start.relative_to(project))
        if not (checkout := side.target.variables.get("TORCHPACE_CHECKOUT")):
            lease = check_out(Environments(config, sys.executable), revision)
            side.target = replace(side.target, leases=[*side.target.leases, lease])
            checkout = os.path.realpath(lease.path / "project")
        folder = self.start.relative_to(root) if within else Path(config.repo_subdir)
        project, tracked = (root, tracked_files(root)) if is_local else (Path(checkout), [])
        _make_newer_than_any_build(Path(checkout), tracked)
        tracked += _hiding_a_module(project, Path(checkout))
        return files(project, folder, Path(checkout), tracked)


def _existing(option: str, typed: Sequence[str | Path], config: Config) -> list[Path]:
    """The paths of an option, and of the setting of the same name."""
    configured = getattr(config.settings, option.removeprefix("--").replace("-", "_"))
    paths = [Path(path).expanduser() for path in typed]
    paths += [config.folder / path.expanduser() for path in configured]
    if missing := [path for path in paths if not path.exists()]:
        raise TorchpaceError(
            f"{option}: there is no {shown(missing[0].absolute())}. Correct it, or make it first."
        )
    return [path.resolve() for path in paths]


def _refuse_shared_code(files: ProjectFiles, label: str) -> None:
    """A writable place is the real one on both sides, so it can't hold what differs."""
    for place in filter(files.is_inside, files.writable):
        remedy = "Name a folder for outputs, which git doesn't track."
        if place == files.project:
            raise TorchpaceError(
                f"--writable: both sides would run the project's own files. {remedy}"
            )
        inner = place.relative_to(files.project)
        names = [name for name in files.tracked if Path(name).is_relative_to(inner)]
        _, *differing = filecmp.cmpfiles(files.layers[0], files.project, names, shallow=False)
        for name in chain(*differing):
            raise TorchpaceError(f"--writable: {label} would not get its own {name}. {remedy}")


def _make_newer_than_any_build(checkout: Path, names: Sequence[str]) -> None:
    """Or `make` would keep what the user has built. Python's files keep their bytecode."""
    for name in (name for name in names if not name.endswith(".py")):
        with suppress(OSError):
            os.utime(checkout / name, follow_symlinks=False)


def _hiding_a_module(project: Path, checkout: Path) -> list[str]:
    """A new package would be imported in place of the revision's module that it has replaced."""
    modules = (path.relative_to(checkout) for path in checkout.rglob("*.py"))
    gone = (module for module in modules if not (project / module).exists())
    return [str(module.with_suffix("") / "__init__.py") for module in gone]
