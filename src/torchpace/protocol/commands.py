"""The cases of a command, and what its processes and torchpace tell each other."""

import shlex
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

COMMAND, TESTS = "torchpace_command", "torchpace_tests"
"""Keys of a benchmark: the name of its command, and that it is a test of a pytest suite."""
MASKED_VERSION, UNMASKED_VERSION = "torchpace_masked_version", "torchpace_unmasked_version"
"""Keys for a command with a secret. Earlier releases hashed it with the secret in its text."""

WHOLE_RUN = {"wall_time": "seconds", "cpu_time": "seconds", "peak_memory": "bytes"}
OF_STEPS = {
    "step_time": "seconds",
    "first_step": "seconds",
    "evaluation": "seconds",
    "step_growth": "bytes/step",
}
"""Each case of a command, with its unit."""
OF_FORKS = OF_STEPS.keys() - {"first_step"}
"""Those that need no real start."""
NOT_APPLICABLE = "the command has no such steps"
ENDED_EARLY = "the runs were ended early"

RUN_FOLDER = "TORCHPACE_RUN"
"""The variable that names the folder of these three files. It is empty for a fork server."""
EVENTS, BELL, HOLD = "events", "bell", "hold"
"""Lines of JSON, a pipe that wakes torchpace, and a HOLD_FORMAT."""
HOLD_FORMAT = struct.Struct("qqq")
"""A count of steps at which to wait, `number_of` their kind, and what to do up to the next wait."""
NEVER = 2**62
RUN, LOCATE, PROFILE, TRACE = range(4)
OPTIMIZER = "optimizer steps"
"""A kind of step. The others are the calls of a module or of a compiled function."""


class FirstStep(NamedTuple):
    """Where a script was at its first step."""

    line: int
    """At the top level of its main module. 0 if another thread made the step."""
    compiler_variables: int | None
    """A checksum of torch's, if torch had imported its compiler by then, as an optimizer does."""


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    shell: bool = False
    """Then it has one word, for bash."""

    @property
    def text(self) -> str:
        return self.words[0] if self.shell else shlex.join(self.words)


def number_of(kind: str) -> int:
    return zlib.crc32(ascii(kind).encode())
