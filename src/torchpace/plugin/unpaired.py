"""What is put into asv only once a command is going to measure or judge without pairs.

Each case's reasons and notes are kept, and only what was selected or measured is shown.
"""

import functools
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import asv.commands.find
import asv.commands.run
import asv.runner
import psutil
from asv import util
from asv.commands.compare import Compare
from asv.console import log
from asv.machine import Machine
from asv.results import iter_results_for_machine_and_hash

from ..history.asv_files import read_programs, save_machine, this_machine
from ..history.side_files import CaseNote, case_note
from ..history.stored_comparisons import is_hidden_from_asv
from ..machine.hardware import hardware_facts
from ..processes.failures import failure_reason, parse_output, skip_reason, timeout_reason
from ..protocol.cases import Benchmark, case_name, unquoted
from ..protocol.harness import case_version
from .asv_presets import selected_cases
from .asv_results import AnnotatedResult, CaseResults
from .compare_table import nothing_measured, value_with_error

Entry = tuple[Any, ...]
"""asv's name, params, values, stats, samples, version, machine and environment."""

_print_table = Compare.print_table
_run_benchmark = asv.runner.run_benchmark
_run_benchmarks = asv.runner.run_benchmarks


@functools.cache
def install() -> None:
    for command in (asv.commands.run, asv.commands.find):
        command.Machine = UnattendedMachine
        command.Results = CaseResults
        command.run_benchmarks = _run_all
    asv.commands.run.iter_results_for_machine_and_hash = _done_for_commit
    asv.commands.run.skip_benchmarks = _skip_all
    asv.runner.run_benchmark = _run_one
    asv.runner.log_benchmark_result = _log
    Compare.print_table = staticmethod(_print_measured)


class UnattendedMachine(Machine):
    """asv asks questions about a new machine, and exits if nobody is there to answer."""

    @classmethod
    def load(cls, machine_name: str | None = None, _path: str | None = None, **_: Any) -> Any:
        machine = cls()
        machine.__dict__.update(this_machine(machine_name, _path))
        return machine

    def save(self, results_dir: str) -> None:
        save_machine(Path(results_dir), dict(vars(self)))


def _done_for_commit(results_dir: str, machine: str, commit: str) -> Iterator[CaseResults]:
    """For `--skip-existing`, which would otherwise count the cases that `-b` left out as done."""
    for results in iter_results_for_machine_and_hash(results_dir, machine, commit):
        results.attempted = results.record(results_dir).read()[1].cases
        yield results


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
        if code == 0:  # skipped, unless it turns out to have a value
            note = case_note("skipped", skip_reason(messages.text), messages)
        else:
            self._kill_orphans()
            timed_out = code == util.TIMEOUT_RETCODE
            reason = timeout_reason(timeout) if timed_out else failure_reason(messages.text, code)
            note = case_note("failed", reason, messages)
        self.facts.update(messages.facts)
        index = name.rpartition("-")[2]
        self.notes[int(index) if index.isdigit() else 0] = note
        is_skipped = code == 0 and messages.text.startswith("asv: skipped")
        return "" if is_skipped else messages.text, code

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
            marks = "".join(f" [{remarks.setdefault(n, len(remarks) + 1)}]" for n in note.notes)
            rows.append([*label, value_with_error(cell, benchmark["unit"]) + marks])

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


def _print_measured(conf: Any, hash_1: str, hash_2: str, **kwargs: Any) -> Any:
    """asv's own table of two revisions, over the cases that were measured and no others."""
    selected, environments = selected_cases.get(conf), kwargs.get("env_names")
    for key, commit in (("resultset_1", hash_1), ("resultset_2", hash_2)):
        entries = kwargs.get(key) or _stored(conf, commit, kwargs["machine"], environments)
        kwargs[key] = list(_case_by_case(entries, selected))
        if not kwargs[key]:
            name = (kwargs["commit_names"].get(commit) or commit[:8]).removesuffix("^0")
            raise nothing_measured(name)
    return _print_table(conf, hash_1, hash_2, **kwargs)


def _stored(conf: Any, commit: str, machine: str, envs: list[str] | None) -> Iterator[Entry]:
    """Without commands and tests, whose units asv doesn't know."""
    programs = read_programs(Path(conf.results_dir))
    for results in iter_results_for_machine_and_hash(conf.results_dir, machine, commit):
        if envs is not None and results.env_name not in envs:
            continue
        getters = results.get_result_value, results.get_result_stats, results.get_result_samples
        names = results.get_all_result_keys() - programs.keys()
        for name in itertools.filterfalse(is_hidden_from_asv, names):
            axes = results.get_result_params(name)
            columns = [get(name, axes) for get in getters]
            yield name, axes, *columns, results.benchmark_version[name], machine, results.env_name


def _case_by_case(entries: Iterable[Entry], selected: set[str] | None) -> Iterator[Entry]:
    for name, axes, values, stats, samples, version, *origin in entries:
        for index, params in enumerate(itertools.product(*axes)):
            # Among a benchmark's parameters, NaN also stands for those that nobody selected.
            not_run = params and isinstance(values[index], float) and math.isnan(values[index])
            if not not_run and (selected is None or case_name(name, params) in selected):
                columns = [[column[index]] for column in (values, stats, samples)]
                yield name, [[p] for p in params], *columns, case_version(version, params), *origin
