"""Reading what a benchmark process printed: the harness's messages, and why there is no number."""

import ast
import json
import re
import signal
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from .._util.masking import masked
from .._util.text import one_line
from ..protocol.channel import PREFIX, Failed
from ..stats.samples import SideSamples

MESSAGE = re.compile(rf"^{PREFIX}(.*)\n?", re.MULTILINE)
SKIP = re.compile(r"^asv: skipped: \w+\((.*)\) *$", re.MULTILINE)
CANNOT_SHARE = re.compile(
    r"out of memory|too little free memory|memory ran out|MemoryError"
    r"|ALLOC(ATION)?_FAILED"  # of cuBLAS and cuDNN
    r"|CU(BLAS|DNN)_STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR"  # so does a full card
    r"|busy or unavailable",  # a GPU in exclusive-process mode
    re.IGNORECASE,
)
KEPT_LINES = 30
UNMEASURED = "not measured: the time of --total ran out"
TIMED_OUT = "stopped after"
NO_REASON = "the benchmark skipped itself and gave no reason"


class CaseError(Exception):
    """A process gave no number."""

    status: Literal["skipped", "failed"]

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason, output)
        self.reason, self.output = reason, output

    @property
    def last_words(self) -> str:
        return one_line(self.output.strip().rpartition("\n")[2]) or self.reason


class CaseSkipped(CaseError):
    status = "skipped"


class CaseFailed(CaseError):
    status = "failed"


@dataclass
class WorkerMessages:
    text: str = ""
    """The output without the messages."""
    notes: list[str] = field(default_factory=list)
    flags: dict[str, bool] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    batch: int | None = None
    gpu: dict[str, Any] | None = None
    lacking: list[str] = field(default_factory=list)
    """The modules in which a failed case has missed a name."""

    @property
    def tail(self) -> str:
        return "\n".join(self.text.splitlines()[-KEPT_LINES:])

    def add(self, message: dict[str, Any]) -> None:
        self.notes += message.get("notes", [])
        self.flags.update(message.get("flags", {}))
        self.facts.update(message.get("facts", {}))
        self.batch = message.get("batch", self.batch)
        self.lacking = message.get("lacking", self.lacking)
        self.gpu = message.get("gpu", self.gpu)


def decoded_output(tail: bytes, limit: int) -> str:
    """If its start was cut off at `limit`, the first word may be half a secret, and is dropped."""
    text = tail.decode(errors="replace")
    return text if len(tail) < limit else re.sub(r"^\S{,4096}", "", text)


def parse_output(output: str) -> WorkerMessages:
    messages = WorkerMessages(masked(MESSAGE.sub("", output).strip()))
    for line in MESSAGE.findall(output):
        with suppress(ValueError):  # cut short by a crash
            messages.add(json.loads(line))
    return messages


def without_number(problem: CaseError) -> SideSamples:
    said = parse_output(problem.output)
    return SideSamples(
        status=problem.status, reason=problem.reason, printed=said.tail, lacking=said.lacking
    )


def skip_reason(text: str) -> str:
    if match := SKIP.search(text):
        with suppress(ValueError, SyntaxError):
            return one_line(str(ast.literal_eval(match[1])))
    return NO_REASON


def failure_reason(text: str, exit_code: int) -> str:
    if exit_code < 0:
        return _signal_reason(-exit_code)
    # The exception is the first line that isn't indented in the last traceback.
    _, found, traceback = text.rpartition("Traceback (most recent call last):\n")
    if found and (match := re.search(r"^\S.*", traceback, re.MULTILINE | re.DOTALL)):
        return one_line(match[0].removeprefix(f"{Failed.__module__}.{Failed.__name__}: "))
    last_line = text.strip().rpartition("\n")[2]
    return one_line(f"exited with status {exit_code}{': ' if last_line else ''}{last_line}")


def timeout_reason(seconds: float) -> str:
    return (
        f"{TIMED_OUT} {seconds:g} s. If it is slow, not stuck, raise the benchmark's `timeout` "
        'or "default_benchmark_timeout" in asv.conf.json'
    )


def _signal_reason(number: int) -> str:
    if number == signal.SIGKILL:
        return "killed (SIGKILL), most likely because memory ran out"
    return f"crashed: {signal.strsignal(number) if number < signal.NSIG else 'unknown signal'}"
