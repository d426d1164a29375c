"""The stored results of one environment, as a run reads and writes them case by case."""

import statistics
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from itertools import chain, combinations
from pathlib import Path
from typing import Any

from asv_runner.statistics import compute_stats

from ..envs.matrix import MatrixEntry
from ..machine.hardware import Machine
from ..protocol.cases import HIGHER_IS_BETTER, Case
from ..protocol.harness import case_version
from ..stats.comparison import Comparison, Revision, difference_of
from ..stats.samples import Measurement, SideSamples
from ..vcs.git import GitRepo
from .asv_files import NOT_RUN, Cell, ResultFile, masked_header, save_machine
from .case_history import CaseHistory, Stored, count_measured, current_note, upgraded
from .merge import rename_files_with_secrets
from .relative_series import MAX_LINKS
from .side_files import (
    AmongModes,
    CaseNote,
    FollowUps,
    Notes,
    Paired,
    RevisionFiles,
    Step,
    case_note,
    read_follow_ups,
    save_repeats,
)


def _still_linking(
    notes: Mapping[str, CaseNote | None], joined: Collection[str]
) -> dict[str, list[Paired]]:
    """The rotations in `notes`, less those whose revisions have all been `joined` anew."""
    own = {c: [*filter(None, [n.paired]), *n.replaced] if n else [] for c, n in notes.items()}
    known: dict[str, set[str]] = defaultdict(set)
    for paired in chain.from_iterable(own.values()):
        known[paired.rotation].update(paired.levels.keys() & joined)
    return {c: [one for one in own[c] if len(known[one.rotation]) != one.size] for c in own}


class MachineResults:
    """The files of many commits. They are read once, and again after each write."""

    def __init__(self, results_dir: Path, header_of: Callable[[str], dict[str, Any]]) -> None:
        self._results_dir, self._header_of = results_dir, header_of
        self._files: dict[str, tuple[ResultFile, Notes]] = {}
        self._seconds: dict[tuple[str, str], float] = defaultdict(float)
        """That this process has spent on a commit's benchmark."""

    def has(self, commit: str) -> bool:
        """Not if its file turns out to be damaged, and is set aside."""
        self._read(commit)
        return self._record(commit).path.exists()

    def has_read(self, commit: str) -> bool:
        """Safe also for an anchor that the repository has lost, and that so has no header."""
        return commit in self._files

    def get(self, commit: str, case: Case) -> Stored:
        results, notes = self._read(commit)
        return upgraded(case, results.cell(case.benchmark, case.params), current_note(notes, case))

    def every(self, case: Case) -> dict[str, Stored]:
        """On the commits that have been read."""
        return {commit: self.get(commit, case) for commit in self._files}

    def count_measured(self, commit: str) -> int:
        return count_measured(*self._read(commit))

    def packages(self, commit: str) -> dict[str, str]:
        return dict(self._read(commit)[1].environment.get("packages", {}))

    def cpu_models(self, commit: str) -> set[str | None]:
        notes = self._read(commit)[1]
        newest = notes.environment.get("cpu_model")
        return {newest, *(note.cpu_model for note in notes.cases.values())}

    def _record(self, commit: str) -> RevisionFiles:
        return RevisionFiles(self._results_dir, self._header_of(commit))

    def _read(self, commit: str) -> tuple[ResultFile, Notes]:
        if commit not in self._files:
            self._files[commit] = self._record(commit).read()
        return self._files[commit]

    def put(
        self,
        case: Case,
        measured: Measurement,
        commits: Sequence[str],
        environments: Mapping[str, Mapping[str, Any]],
        append: bool = False,
        checksums: Mapping[str, str | None] | None = None,
    ) -> None:
        """Store the commits in `environments`. The others were anchors, and keep their results.

        `append` keeps the stored samples, and the stored pairs of a rotation that had all these.
        """
        # An anchor whose result was carried over stands in for the commit that was measured.
        commits = [c if c in environments else self.get(c, case).carried_from or c for c in commits]
        by_commit = dict(zip(commits, measured.sides, strict=True))
        with_numbers = {commit: s for commit, s in by_commit.items() if s.status == "ok"}
        in_pairs = [commit for commit, side in with_numbers.items() if min(side.values or [0]) > 0]
        rotation, now = uuid.uuid4().hex[:12], int(1000 * time.time())
        replaced = _still_linking({one: self.get(one, case).note for one in commits}, in_pairs)
        earlier = {commit: self.get(commit, case) for commit in environments if append}
        earlier = {commit: one for commit, one in earlier.items() if not one.carried_from}
        alike = {commit: one for commit, one in earlier.items() if one.method == measured.method}
        levels, servers = _all_pairs(with_numbers, CaseHistory.of(case, alike))
        differences = _differences(with_numbers)
        for commit, environment in environments.items():
            series = by_commit[commit]
            note = _note(case, series, measured)
            note.replaced, note.checksum = replaced[commit], (checksums or {}).get(commit)
            note.measured_at = now
            if commit in in_pairs and len(with_numbers) > 1:
                kept = [one for one in in_pairs if one == commit or one not in environments]
                note.paired = Paired(
                    rotation=rotation,
                    levels={one: levels[one] for one in kept},
                    servers={one: servers[one] for one in kept if one in servers},
                    apart=measured.one_at_a_time,
                    size=len(in_pairs),
                    measured_at=now,
                )
                for other, found in differences.get(commit, {}).items():
                    note.paired.output_differs.append(other)
                    note.paired.differences[other] = found
            old = earlier[commit].cell if commit in earlier and earlier[commit].measured else None
            self._seconds[commit, case.benchmark["name"]] += measured.seconds / len(commits)
            with self._record(commit).edit() as (results, notes):
                row = results.row_for(case.benchmark)
                row.put(case.params, _cell(series, measured.timed, old.samples if old else None))
                row.duration = self._seconds[commit, case.benchmark["name"]]
                row.started_at = now
                _keep_cpu_model(notes, environment.get("cpu_model"))
                notes.cases[case.name] = note
                notes.environment.update({**environment, **series.facts})
            self._files[commit] = results, notes

    def carry(self, commit: str, origins: Mapping[Case, str], parent: str | None) -> None:
        """Give a commit the results that these cases have on others, and its parent's ranks."""
        ranked = {case: self.get(parent, case).note for case in origins} if parent else {}
        taken = {case: (self._read(one), self.get(one, case)) for case, one in origins.items()}
        with self._record(commit).edit() as (results, notes):
            for case, ((theirs, their_notes), stored) in taken.items():
                assert stored.note is not None
                row = results.row_for(case.benchmark)
                row.put(case.params, stored.cell or NOT_RUN)
                if row.started_at is None and (first := theirs.rows.get(case.benchmark["name"])):
                    row.started_at = first.started_at
                notes.cases[case.name] = note = stored.note.model_copy()
                note.paired, note.replaced, note.carried_from = None, [], origins[case]
                before = ranked.get(case)
                note.modes = before.modes if before and before.checksum == note.checksum else None
                notes.environment = their_notes.environment | notes.environment
        self._files[commit] = results, notes

    def put_among_modes(self, commit: str, case: Case, ranked: AmongModes) -> None:
        with self._record(commit).edit() as (results, notes):
            if note := current_note(notes, case):
                note.modes = ranked
        self._files[commit] = results, notes


def _note(case: Case, series: SideSamples, measured: Measurement) -> CaseNote:
    note = case_note(series.status, series.reason, series)
    note.version = case_version(case.benchmark.get("version"), case.params)
    note.higher_is_better = case.benchmark.get(HIGHER_IS_BETTER)
    if series.status == "ok":
        note.gpu, note.method = measured.gpu, measured.method
        note.floor = series.floor and float(f"{series.floor:.3g}")
    if series.gpu_seconds:
        note.gpu_seconds = float(f"{statistics.median(series.gpu_seconds):.6g}")
    if series.means:
        note.mean = float(f"{statistics.fmean(series.means):.6g}")
        note.calls = sum(series.timed_calls)
    if series.faults:
        note.page_faults = round(statistics.median(series.faults))
    return note


def _differences(sides: Mapping[str, SideSamples]) -> dict[str, dict[str, str]]:
    """By each of two commits, what the later one computes differently."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for older, newer in combinations(sides, 2):
        if (one := difference_of(sides[older], sides[newer])).differs and one.text:
            found[older][newer] = found[newer][older] = one.text
    return found


def _all_pairs(
    sides: Mapping[str, SideSamples], earlier: CaseHistory
) -> tuple[dict[str, list[float]], dict[str, list[int]]]:
    """Each commit's levels and servers, after those of the newest rotation that had them all."""
    whole = (name for name, one in earlier.rotations.items() if one.keys() >= sides.keys())
    name = next(iter(earlier.newest_first(whole)), "")
    levels, servers = {}, {}
    for commit, side in sides.items():
        old_levels = earlier.rotations[name][commit] if name else ()
        levels[commit] = [*old_levels, *(round(level, 5) for level in side.log_times)]
        if side.servers:
            # Where the servers weren't kept, no process is known to share one with another.
            old = earlier.servers.get((name, commit), range(len(old_levels)))
            first, seen = max(old, default=-1) + 1, list(dict.fromkeys(side.servers))
            servers[commit] = [*old, *(first + seen.index(server) for server in side.servers)]
    return levels, servers


def _keep_cpu_model(notes: Notes, now: str | None) -> None:
    """Before a revision takes another CPU's name, its cases get the one that measured them."""
    if (earlier := notes.environment.get("cpu_model")) != now:
        for note in notes.cases.values():
            note.cpu_model = note.cpu_model or earlier


def _cell(series: SideSamples, timed: bool, earlier: list[float] | None) -> Cell:
    if series.status != "ok":
        return NOT_RUN if series.status == "skipped" else Cell(None)
    if not (timed or earlier) and len(set(series.values)) == 1:
        return Cell(series.values[0])
    samples = [*(earlier or ()), *(float(f"{v:.6g}") if timed else v for v in series.values)]
    value, stats = compute_stats(samples, series.calls)
    return Cell(value, stats, samples)


class ResultStore:
    def __init__(
        self,
        results_dir: Path,
        machines: Mapping[str, Machine],
        header_of: Callable[[Machine, str], dict[str, Any]],
    ) -> None:
        """`machines` may grow, as workers join."""
        self.results_dir, self.machines = results_dir, machines
        self._header_of = header_of
        self._by_machine: dict[str, MachineResults] = {}
        self._described: set[str] = set()
        self._follow_ups: dict[str, dict[str, FollowUps]] = {}

    def has(self, commit: str) -> bool:
        return any(self._of(name).has(commit) for name in self.machines)

    def get(self, commit: str, case: Case) -> Stored:
        """A number before a skip, and that before a failure."""
        found = (self._of(name).get(commit, case) for name in self.machines)
        return max(found, key=lambda one: (one.measured, one.done, one.note is not None))

    def count_measured(self, commit: str) -> int:
        return max(self._of(name).count_measured(commit) for name in self.machines)

    def origin(self, commit: str, case: Case) -> str:
        """The commit on which its result was measured."""
        return self.get(commit, case).carried_from or commit

    def history(self, case: Case, step: Step) -> CaseHistory:
        """Of two measured revisions, and of their anchors if they took no turns with each other.

        If the case has repeats, it is of all revisions, as those may correct any step.
        """
        before, home = (self.home(commit, case) for commit in step)
        is_unchanged = len({self.origin(commit, case) for commit in step}) == 1
        if home is None or home != before or is_unchanged:
            return self._linked(case, step)
        if home not in self._follow_ups:
            environment = self.header(home, step[1])["env_name"]
            self._follow_ups[home] = read_follow_ups(self.results_dir / home, environment)
        if not (later := self._follow_ups[home].get(case.name)):
            return self._linked(case, step)
        history = CaseHistory.of(case, self._of(home).every(case))
        history.add_follow_ups(case, later)
        return history

    def put_repeat(
        self, machine: str, revisions: tuple[Revision, Revision], case: Case, found: Comparison
    ) -> None:
        environment = self.header(machine, str(revisions[1].commit))["env_name"]
        save_repeats(self.results_dir / machine, environment, revisions, [(case, found)])
        self._follow_ups.pop(machine, None)

    def _linked(self, case: Case, step: Step) -> CaseHistory:
        origins = (self.origin(commit, case) for commit in step)
        stored = {commit: self.get(commit, case) for commit in (*step, *origins)}
        history = CaseHistory.of(case, stored)
        if history.is_unchanged(step) or history.shared(*step):
            return history
        home, other = (self.home(commit, case) for commit in step)
        if home is None or home != other:
            history.rotations.clear()  # a link would put one machine's ratios against another's
            return history
        results = self._of(home)
        for _ in range(MAX_LINKS):
            commits = filter(results.has_read, set(stored).union(*history.rotations.values()))
            stored = {commit: results.get(commit, case) for commit in sorted(commits)}
            history = CaseHistory.of(case, stored)
        return history

    def carry(self, commit: str, origins: Mapping[Case, str], parent: str | None) -> None:
        for name in self.machines:
            if own := {c: one for c, one in origins.items() if self._of(name).get(one, c).done}:
                self.for_writing(name).carry(commit, own, parent)

    def has_other_packages(self, commit: str, packages: Mapping[str, str]) -> bool:
        stored = (self._of(name).packages(commit) for name in self.machines)
        return any(one and one != packages for one in stored)

    def has_other_cpu(self, commit: str, models: Mapping[str, str | None]) -> bool:
        """`models` are by machine. One that isn't known is taken to be the same."""
        return any(self._of(name).cpu_models(commit) - {None, now} for name, now in models.items())

    def home(self, commit: str, case: Case) -> str | None:
        """The machine that measured it."""
        return next((n for n in self.machines if self._of(n).get(commit, case).measured), None)

    def header(self, name: str, commit: str) -> dict[str, Any]:
        return self._header_of(self.machines[name], commit)

    def for_writing(self, name: str) -> MachineResults:
        if name not in self._described:
            save_machine(self.results_dir, self.machines[name])
            self._described.add(name)
        return self._of(name)

    def _of(self, name: str) -> MachineResults:
        if name not in self._by_machine:
            header_of = partial(self._header_of, self.machines[name])
            self._by_machine[name] = MachineResults(self.results_dir, header_of)
        return self._by_machine[name]


def open_store(
    results_dir: Path, repo: GitRepo, entry: MatrixEntry, machines: Mapping[str, Machine]
) -> ResultStore:
    rename_files_with_secrets(results_dir)
    date_of = cache(repo.date)

    def header(machine: Machine, commit: str) -> dict[str, object]:
        described = {
            "commit_hash": commit,
            "env_name": entry.name,
            "date": date_of(commit),
            "params": {**machine, "python": entry.python, **entry.requirements},
            "python": entry.python,
            "requirements": dict(entry.requirements),
            "env_vars": dict(entry.variables),
        }
        return masked_header(described)

    return ResultStore(results_dir, machines, header)
