"""Running benchmarks: hearing each case's reasons and notes, and showing only what was selected."""

import os
from collections import defaultdict
from contextlib import suppress
from typing import Any

import asv.commands.find
import asv.commands.run
import asv.runner
import psutil
from asv import util
from asv.console import log
from asv_runner.statistics import get_err

from ..history.side_files import CaseNote, case_note
from ..measure.hardware import hardware_facts
from ..measure.outcomes import failure_reason, parse_output, skip_reason, timeout_reason
from ..protocol.cases import Benchmark, unquoted
from .results import AnnotatedResult

_run_benchmark = asv.runner.run_benchmark
_run_benchmarks = asv.runner.run_benchmarks


def install() -> None:
    asv.commands.run.run_benchmarks = asv.commands.find.run_benchmarks = _run_all
    asv.commands.run.skip_benchmarks = _skip_all
    asv.runner.run_benchmark = _run_one
    asv.runner.log_benchmark_result = _log


def _run_all(benchmarks: Any, env: Any, results: Any, **kwargs: Any) -> Any:
    results.provisional = bool(kwargs.get("quick"))
    results.environment.update(hardware_facts())
    if target := getattr(env, "target", None):
        results.environment["packages"] = target.packages
    return _run_benchmarks(benchmarks, env, results=results, **kwargs)


def _skip_all(benchmarks: Any, env: Any, results: Any) -> Any:
    """A failed install says nothing about the cases. asv would store it over their results."""
    log.warning("Nothing was measured for this commit; its stored results are unchanged")
    for name in benchmarks:
        log.step()
        results.errcode[name] = 1
    return results


class _Listener:
    """Stands between asv and its spawner, and keeps what each case's process said."""

    def __init__(self, spawner: Any) -> None:
        self.spawner = spawner
        self.interrupt = spawner.interrupt
        self.notes: dict[int, CaseNote] = {}
        self.facts: dict[str, Any] = {}

    def run(self, name: str, timeout: float, **kwargs: Any) -> tuple[str, int]:
        output, code = self.spawner.run(name=name, timeout=timeout, **kwargs)
        messages = parse_output(output)
        if code == 0:
            note = case_note(
                "skipped", skip_reason(messages.text), messages
            )  # unless it has a value
        else:
            self._kill_orphans()
            timed_out = code == util.TIMEOUT_RETCODE
            reason = timeout_reason(timeout) if timed_out else failure_reason(messages.text, code)
            note = case_note("failed", reason, messages)
        self.facts.update(messages.facts)
        index = name.rpartition("-")[2]
        self.notes[int(index) if index.isdigit() else 0] = note
        return (
            "" if code == 0 and messages.text.startswith("asv: skipped") else messages.text
        ), code

    def _kill_orphans(self) -> None:
        """The fork server kills a case, but not the compiler or the workers that it started."""
        if server := getattr(self.spawner, "server_proc", None):
            for process in psutil.process_iter():
                with suppress(OSError, psutil.Error):
                    if process.pid != server.pid and os.getpgid(process.pid) == server.pid:
                        process.kill()


def _run_one(benchmark: Benchmark, spawner: Any, **kwargs: Any) -> AnnotatedResult:
    listener = _Listener(spawner)
    result = AnnotatedResult(*_run_benchmark(benchmark, listener, **kwargs))
    result.notes, result.facts = listener.notes, listener.facts
    return result


def _log(results: Any, benchmark: Benchmark, show_stderr: bool = False) -> None:
    """asv's own table has a cell for every case of the benchmark, selected or not."""
    outcomes = results.fresh[benchmark["name"]].outcomes
    rows = []
    skipped = defaultdict(list)
    remarks: dict[str, int] = {}
    for params, (cell, note) in outcomes.items():
        label = [unquoted(value) for value in params]
        if cell.skipped:
            skipped[note.reason].append(" ".join(label))
        elif cell.value is None:
            rows.append([*label, f"failed: {note.reason}"])
        else:
            error = get_err(cell.value, cell.stats) if cell.stats else None
            marks = "".join(f" [{remarks.setdefault(n, len(remarks) + 1)}]" for n in note.notes)
            rows.append(
                [*label, util.human_value(cell.value, benchmark["unit"], err=error) + marks]
            )

    failures = sum(cell.value is None for cell, _ in outcomes.values())
    if rows and not failures and not benchmark["params"]:
        log.add_padded(rows.pop()[0])  # where asv has it
    else:
        log.add_padded(
            f"{failures}/{len(outcomes)} failed" if failures else "ok" if rows else "skipped"
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += [f"[{number}] {remark}" for remark, number in remarks.items()]
    for reason, labels in skipped.items():
        which = labels[0] if len(labels) == 1 else f"{len(labels)} cases"
        lines.append(f"skipped{' ' if which else ''}{which}: {reason}")
    if failures and not show_stderr:
        lines.append("`--show-stderr` prints a failed case's output")
    if lines:
        log.info("\n".join(lines), color="default")
    if show_stderr and (output := results.stderr.get(benchmark["name"])):
        with log.indent():
            log.error(output)
