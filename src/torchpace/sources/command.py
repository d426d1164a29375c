"""One of the user's commands. Its cases are its metrics, and one pair of runs gives them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._util.errors import TorchpaceError
from .._util.masking import masked
from .._util.text import digest
from ..config import Config
from ..engine.interfaces import Context, Job, SamplingOptions, Source
from ..processes.sandboxed import Program, ProgramSide
from ..processes.target import Target
from ..processes.traces import Trace
from ..profilers.command_profiler import CommandProfiler
from ..protocol.cases import BUDGET_KEY, FOLLOWS, ROLE, Benchmark, Case
from ..protocol.commands import (
    COMMAND,
    MASKED_VERSION,
    OF_STEPS,
    PRINTED,
    UNMASKED_VERSION,
    WHOLE_RUN,
    Command,
)
from ..protocol.metrics import PLAIN
from ..samplers.command_runs import CommandSampler
from ..samplers.tracing import trace_command
from ..sandbox import daemons
from ..vcs.git import NamedCommit
from .project_folder import ProjectFolder

BUDGETS = 6
"""A command's budget, in those of a case. Each of its runs imports and builds everything anew."""
ROLES = {"wall_time": "main", "step_time": "main", "first_token": "main", "first_step": "start-up"}
LEADERS = {"wall_time": ("step_time", "first_step"), "cpu_time": ("wall_time", "step_time")}
"""A metric that changes along with one of these says nothing new."""


@dataclass(frozen=True)
class CommandSource(Source[Program]):
    name: str
    """What the names of its cases start with."""
    command: Command
    folder: ProjectFolder
    owns_python: bool = True
    """Whether it must run in its side's Python, and in no other."""
    metrics: tuple[str, ...] = ()
    """The names of the numbers that it prints, and that are cases."""

    def open(self, target: Target) -> Program:
        return Program(self.folder.place_for(target, "The command"), self.command, self.owns_python)

    def discover(self, side: ProgramSide) -> list[Benchmark]:
        program, first = side.processes, self.command.words[0]
        if not self.command.shell and (daemon := daemons.by_program(self.command.words)):
            raise daemons.HandedOver(daemon)
        if not (self.command.shell or program.which(first) or program.sandbox.has(first)):
            raise TorchpaceError(
                f"There is no program {first!r} for {side.label}. Correct the command, or "
                "install the program in that environment."
            )
        return list(benchmarks_of(self.name, self.command, self.metrics))

    def groups(self, cases: Sequence[Case], options: SamplingOptions) -> list[list[Case]]:
        """Numbers that it prints need runs that take no turns."""
        both = ([case for case in cases if bool(case.printed) == one] for one in (True, False))
        return list(filter(None, both))

    def sampler(self, job: Job, sides: Sequence[ProgramSide], context: Context) -> CommandSampler:
        return CommandSampler(job, sides, context)

    def trace(self, job: Job, sides: Sequence[ProgramSide]) -> Trace | None:
        return trace_command(job, sides)

    def profiler(self, job: Job, sides: Sequence[ProgramSide], context: Context) -> CommandProfiler:
        return CommandProfiler(job, sides, context)


def benchmarks_of(name: str, command: Command, printed: Sequence[str] = ()) -> Iterator[Benchmark]:
    """Another text makes another series, as other code does in asv. Another secret doesn't."""
    texts = masked(command).text, command.text
    version, unmasked = (digest(ascii(text), length=64) for text in texts)
    common = {"type": "track", "params": [], "param_names": [], "version": version, COMMAND: name}
    if version != unmasked:
        common |= {MASKED_VERSION: version, UNMASKED_VERSION: unmasked}
    for metric, unit in (WHOLE_RUN | OF_STEPS).items():
        yield common | {
            "name": f"{name}.{metric}",
            "unit": unit,
            BUDGET_KEY: BUDGETS,
            ROLE: ROLES.get(metric, "secondary"),
            FOLLOWS: [f"{name}.{leader}" for leader in LEADERS.get(metric, ())],
        }
    for metric in printed:
        own = {"unit": PLAIN.unit, BUDGET_KEY: BUDGETS, ROLE: "main", PRINTED: metric}
        yield common | own | {"name": f"{name}.{metric}"}


def find(config: Config, revision: NamedCommit | None) -> list[CommandSource]:
    folder, found = ProjectFolder(config, revision, config.folder), []
    for name, text in config.settings.commands.items():
        command = Command([text], shell=True) if isinstance(text, str) else Command(text)
        metrics = tuple(config.settings.metrics.get(name, ()))
        found.append(CommandSource(f"commands.{name}", command, folder, metrics=metrics))
    return found
