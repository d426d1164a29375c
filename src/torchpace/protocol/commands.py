"""The cases of a command, and what its processes and torchpace tell each other."""

import shlex
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

COMMAND, TESTS = "torchpace_command", "torchpace_tests"
"""Keys of a benchmark: the name of its command, and that it is a test of a pytest suite."""
PRINTED = "torchpace_printed"
"""A key with the name under which the command prints the case's number."""
MASKED_VERSION, UNMASKED_VERSION = "torchpace_masked_version", "torchpace_unmasked_version"
"""Keys for a command with a secret. Earlier releases hashed it with the secret in its text."""

WHOLE_RUN = {"wall_time": "seconds", "cpu_time": "seconds", "peak_memory": "bytes"}
OF_STEPS = {
    "step_time": "seconds",
    "first_step": "seconds",
    "first_token": "seconds",
    "evaluation": "seconds",
    "step_growth": "bytes/step",
    "gpu_memory": "bytes",
}
"""Each case of a command, with its unit."""
OF_FORKS = OF_STEPS.keys() - {"first_step"}
"""Those that hold nothing of a script's imports."""
NOT_APPLICABLE = "the command has no such steps"
ENDED_EARLY = "the runs were ended early"

RUN_FOLDER = "TORCHPACE_RUN"
"""The variable that names the folder of these files. It is empty for a fork server."""
EVENTS, BELL, HOLD, STDOUT = "events", "bell", "hold", "stdout"
"""Lines of JSON, a pipe that wakes torchpace, a HOLD_FORMAT, and the pipe of what it prints."""
FIRST_STEP_MARK = b"\0torchpace: the first step\0"
"""Goes into that last pipe. What comes before it is settings and progress, and no result."""
HOLD_FORMAT = struct.Struct("qqqq")
"""A count of steps at which to wait, `number_of` their kind, what to do up to the next wait, and
the core on which to do it."""
ANY_CORE = -1
NEVER = 2**62
RUN, LOCATE, PROFILE, TRACE = range(4)
OPTIMIZER = "optimizer steps"
"""A kind of step. The others are the calls of a module or of a compiled function."""
Role = Literal["values", "prompt", "token"]
"""What a model is called with: floats, tokens, or a further token of a text that it generates."""
VALUES: Role = "values"
PROMPT: Role = "prompt"
TOKEN: Role = "token"
SYNC_STEPS = 8
"""The fewest from one wait for a GPU to the next, once a program is under way."""


class FirstStep(NamedTuple):
    """Where a script was at its first step."""

    line: int
    """At the top level of its main module. 0 if another thread made the step."""
    compiler_variables: int | None
    """A checksum of torch's, if torch had imported its compiler by then, as an optimizer does."""


class Head(NamedTuple):
    """What a real start of a script has taken up to the last of its imports."""

    checksum: str
    """Of the installed modules that it has loaded, its variables and Python's options."""
    addresses: str
    """A checksum of where its libraries lie."""
    seconds: float
    own_seconds: float
    """Those that went into anything but importing installed modules."""
    cpu_seconds: float
    resident: int
    peak: int
    collections: int
    """Of garbage. They are a good part of an import, unless a script turns them off."""


class GpuUse(NamedTuple):
    """Of one process so far."""

    card: dict[str, Any]
    peak: int
    """The bytes of its tensors."""
    share: float
    """Of the card's memory, what all processes hold. Only a warm-up run asks."""
    retries: int
    """How often its allocator has found the card full."""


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
