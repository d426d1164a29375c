"""Which cases a change can affect.

A case's checksum covers all that it depends on in a revision. A trace holds for every revision
whose checksum under that trace is the one that it was taken with, and those need no measuring.
"""

import gzip
import logging
import os
import posixpath
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from .._util.errors import BuildError
from .._util.files import DIGEST_NAMES, PREFIX, remove_stale, write_atomically
from .._util.text import digest
from ..config import Config
from ..engine.interfaces import Context, Job, SideSpec, source_of
from ..engine.journal import lasting_variables
from ..engine.runner import Runner
from ..processes.side import Side
from ..processes.target import Target
from ..processes.traces import Trace
from ..protocol.cases import ROLE, Case
from ..vcs.diff import COMPILED, RECIPE
from ..vcs.git import NamedCommit
from ..vcs.program import Program
from ..vcs.tree import Tree
from .change import build_settings
from .coverage import Coverage, coverage_of
from .reach import Reach, Use

logger = logging.getLogger(__name__)

FORMAT = 1
"""Part of each checksum. Raise it when the same code would get another."""
KEPT = 4
"""Traces of a case, for as many branches."""
DOCS = re.compile(
    r"(^|/)(docs?|\.\w[^/]*)/|\.(md|rst)$|(^|/)(\.git\w+|\.pre-commit[^/]*|LICEN[CS]E[^/]*)$"
)
"""Such a file counts only if a case reads it, or its code names it."""
DECLARES = re.compile(
    r"\.(toml|lock|txt|in|cfg|ini|ya?ml|whl)$|(^|/)(setup\.py|Pipfile|\.python-version)$"
)
"""The files from which a revision's packages may follow."""
_PACKS = re.compile(r"(^|/)(setup\.cfg|MANIFEST\.in)$")
_LISTS = {"iter_modules", "walk_packages", "glob", "rglob", "listdir", "iterdir", "scandir", "walk"}
_CHANGING = ("/proc/", "/sys/", "/dev/", "/run/")


class Traced(BaseModel):
    """What the cache keeps of a trace."""

    coverage: Coverage
    checksum: str
    """Of the revision that was traced."""
    trace: Trace
    """Without its lines."""
    stamps: dict[str, tuple[int, int]]
    """The size and time of each file that it read and no revision has, such as a config."""


_FILE = TypeAdapter(list[Traced])


class Impact:
    """Where a method takes sides, the last is traced. A command runs as far as on all of them."""

    def __init__(
        self,
        config: Config,
        runner: Runner,
        job_of: Callable[[Case, Sequence[SideSpec]], Job],
        revisions: Mapping[str, NamedCommit],
        identity: object,
    ) -> None:
        """`revisions` are by the key of a side. `identity` is what else shapes what cases do."""
        self._config, self._runner, self._job_of, self._revisions = (
            config,
            runner,
            job_of,
            revisions,
        )
        self._suite = str(config.benchmark_dir.resolve())
        key = FORMAT, version("torchpace"), identity, self._suite, lasting_variables()
        self._folder = config.cache_dir / "traces" / digest(ascii(key), length=24)
        remove_stale(self._folder.parent.glob(DIGEST_NAMES))
        self._texts: dict[str, str] = {}
        self._packages: dict[str, object] = {}
        self._known: dict[str, list[Traced]] = {}
        self._side_traced, self._taken = "", dict[str, Trace | None]()
        """The key of the last side that was traced, and its traces."""
        self._sums: dict[tuple[str, int, bool], tuple[Coverage, str]] = {}
        self._stamp, self._declared = cache(_stamp), cache(self._declaring_files)
        self.tree, self._program = lru_cache(8)(self._tree), lru_cache(8)(Program)
        self._of_all_cases, self._target = lru_cache(8)(_keys_of_the_build), cache(self._install)

    def checksum(self, case: Case, side: SideSpec) -> str | None:
        """It traces the case if no trace holds there. None if there can be none."""
        traced = self.traced(case, [side])
        return self._whole_sum(side, traced.coverage, _is_of_start_up(case)) if traced else None

    def is_unchanged(self, case: Case, old: SideSpec, new: SideSpec) -> bool:
        """Not if it skips itself, which its own process has to say."""
        if self._whole_sum(old, _NOTHING, False) != self._whole_sum(new, _NOTHING, False):
            return False
        if (traced := self.traced(case, [old, new])) is None or traced.trace.was_skipped:
            return False
        sums = (self._whole_sum(one, traced.coverage, _is_of_start_up(case)) for one in (old, new))
        return len(set(sums)) == 1

    def skips_itself(self, case: Case, side: SideSpec) -> bool:
        traced = self.traced(case, [side])
        return bool(traced and traced.trace.was_skipped)

    def candidates(self, case: Case, line: Sequence[SideSpec]) -> list[int]:
        """The places at which it may change. Only the last side is traced, so that is a guess."""
        if (traced := self.traced(case, [line[0], line[-1]])) is None:
            return list(range(1, len(line)))

        def state(at: int) -> tuple[str, str]:
            checksum = self._sum(line[at], traced.coverage, _is_of_start_up(case))
            return checksum, self._declared(line[at])

        def between(low: int, high: int) -> list[int]:
            if state(low) == state(high):
                return []
            middle = (low + high) // 2
            return [high] if middle == low else [*between(low, middle), *between(middle, high)]

        return between(0, len(line) - 1)

    def traced(self, case: Case, sides: Sequence[SideSpec]) -> Traced | None:
        """One that holds on the last side, from the cache if that has one."""

        def holds(one: Traced) -> bool:
            return one.checksum == self._whole_sum(sides[-1], one.coverage, False)

        known = self._read(case)
        if not any(map(holds, known)):
            self.trace(case, sides)
        return next(filter(holds, known), None)

    def trace(self, case: Case, sides: Sequence[SideSpec]) -> Trace | None:
        """Of that very side, with its lines."""
        if not all(map(self._target, sides)):
            return None
        if self._side_traced != sides[-1].key:
            self._side_traced, self._taken = sides[-1].key, {}
            logger.info(f"Tracing {sides[-1].label}")
        if (name := _name_of(case)) not in self._taken:
            self._taken[name] = self._take(case, sides)
        return self._taken[name]

    def _install(self, side: SideSpec) -> Target | None:
        """Whoever measures it next says what is wrong."""
        with suppress(BuildError):
            return self._runner.install(side)
        return None

    def _tree(self, side: SideSpec) -> Tree:
        return Tree(self._revisions[side.key], self._texts)

    def _take(self, case: Case, sides: Sequence[SideSpec]) -> Trace | None:
        side, plain = sides[-1], case.parent
        if case.check and not case.check.of_suite:
            plain = replace(plain, benchmark={**plain.benchmark, "type": "time"})
        elif case.role:
            plain = replace(plain, benchmark={**plain.benchmark, ROLE: "main"})
        trace = self._runner.ask(
            _trace, self._job_of(case if case.check and case.check.of_suite else plain, sides)
        )
        # If it used no file of the revision, a copy from elsewhere may have run.
        if trace and trace.files:
            is_installed = bool(self._runner.install(side).built)
            coverage = coverage_of(
                trace, partial(self._program, self.tree(side), self._suite), is_installed
            )
            self._keep(case, coverage, self._whole_sum(side, coverage, False), trace)
        return trace

    def _keep(self, case: Case, coverage: Coverage, checksum: str, trace: Trace) -> None:
        scratch = f"{Path(tempfile.gettempdir()).resolve()}/{PREFIX}"
        ours = (*_CHANGING, scratch, f"{self._config.cache_dir.resolve()}/")
        paths = [path for path in trace.others if not path.startswith(ours)]
        paths += [str(self._config.repo_path / name) for name in trace.shared]
        stamps = {path: stamp for path in paths if (stamp := _stamp(path))}
        known = self._read(case)
        new = Traced(
            coverage=coverage, checksum=checksum, trace=trace.without_lines(), stamps=stamps
        )
        known[:] = [new, *known][:KEPT]
        with suppress(OSError, ValueError):
            write_atomically(self._path(case), gzip.compress(_FILE.dump_json(known), 1))

    def _read(self, case: Case) -> list[Traced]:
        if (name := _name_of(case)) not in self._known:
            self._known[name] = []
            with suppress(OSError, ValueError, EOFError, zlib.error):
                known = _FILE.validate_json(gzip.decompress(self._path(case).read_bytes()))
                self._known[name] += filter(self._is_current, known)
                os.utime(self._folder)
        return self._known[name]

    def _is_current(self, traced: Traced) -> bool:
        return all(self._stamp(path) == stamp for path, stamp in traced.stamps.items())

    def _path(self, case: Case) -> Path:
        return self._folder / digest(ascii((_name_of(case), case.benchmark.get("version"))))

    def _whole_sum(self, side: SideSpec, coverage: Coverage, start_up: bool) -> str:
        return digest(ascii((self._sum(side, coverage, start_up), self._installed(side))))

    def _sum(self, side: SideSpec, coverage: Coverage, start_up: bool) -> str:
        """Without the environment."""
        if (key := (side.key, id(coverage), start_up)) not in self._sums:
            tree = self.tree(side)
            reach = Reach(
                self._program(tree, self._suite, tuple(coverage.roots)), coverage, start_up
            )
            files = [
                (path, tree.blobs.get(path))
                for path in sorted({*self._files(tree, coverage, reach)})
            ]
            keys = (
                FORMAT,
                self._of_all_cases(tree),
                list(reach.keys()),
                files,
                sorted(_listed(tree, coverage, reach, start_up)),
            )
            self._sums[key] = coverage, digest(ascii(keys).replace(self._suite, ""))
        return self._sums[key][1]

    def _files(self, tree: Tree, coverage: Coverage, reach: Reach) -> Iterator[str]:
        """Those that count with every byte."""
        yield from coverage.data
        repo = self._config.repo_path.resolve()
        for path in (Path(path) for path in coverage.ran if path.startswith("/")):
            if path.is_relative_to(repo):
                yield str(path.relative_to(repo))
        for word in (
            word for word, use in reach.words.items() if word[0] == "'" and use > Use.HELD
        ):
            name = posixpath.basename(word[1:])
            yield from tree.by_name.get(name, ())
            if re.fullmatch(r"[\w*-]*\.\w+", name) and name[0] in "*._-":
                yield from (path for path in tree.blobs if path.endswith(name.rpartition("*")[2]))
        if (
            coverage.needs_unread_files
            or self._config.build_command
            or self._config.install_command
        ):
            others = (path for path in tree.blobs if path not in reach.imported)
            yield from (
                path for path in others if coverage is not _NOTHING and not DOCS.search(path)
            )

    def _declaring_files(self, side: SideSpec) -> str:
        blobs, named = self.tree(side).blobs.items(), self._config.settings.lock_file
        return digest(ascii(sorted((p, b) for p, b in blobs if DECLARES.search(p) or p == named)))

    def _installed(self, side: SideSpec) -> object:
        """Only one of the revisions that declare the same packages is built for that."""
        if (key := self._declared(side)) not in self._packages:
            if (target := self._target(side)) is None:
                return side.key
            cached = (s for s in target.sites if s.is_relative_to(self._config.cache_dir))
            sources = [site.parents[2].name for site in cached if site not in target.built]
            self._packages[key] = sorted(target.packages.items()), sources
        return self._packages[key]


def _keys_of_the_build(tree: Tree) -> list[object]:
    keys: list[object] = []
    for path, blob in sorted(tree.blobs.items()):
        if path.endswith("pyproject.toml"):
            keys.append((path, build_settings(tree.text(path))))
        elif COMPILED.search(path) or path in tree.submodules or _is_a_recipe(path):
            keys.append((path, blob))
    return keys


def _is_a_recipe(path: str) -> bool:
    return bool(RECIPE.search(path) or _PACKS.search(path)) and not DOCS.search(path)


def _name_of(case: Case) -> str:
    """Cases with one name share their trace."""
    return case.command or case.parent.name


_NOTHING = Coverage()


def _is_of_start_up(case: Case) -> bool:
    """Whether its value holds the time or the memory of the imports."""
    if case.check:
        return case.check.group in ("startup", "memory")
    is_of_the_process = case.metric.unit == "bytes" and not case.self_contained
    return bool(case.command) or is_of_the_process


def _listed(tree: Tree, coverage: Coverage, reach: Reach, start_up: bool) -> Iterator[str]:
    """The files of which it may ask whether they exist. No trace shows that."""
    texts = {word[1:].strip("./") for word, use in reach.words.items() if use > Use.HELD}
    named = tuple(f"{name}/" for name in tree.folders if posixpath.basename(name) in texts)
    packages = tuple({path.removesuffix("__init__.py") for path in reach.imported})
    lists = not texts.isdisjoint(_LISTS)
    for path in tree.blobs:
        if path.rpartition("/")[0] in coverage.folders:
            yield path
        elif path.endswith(".py"):
            yield from [path] * lists
        elif start_up or coverage.is_opaque or path.startswith((".", *named, *packages)):
            yield from [path] * (not DOCS.search(path))


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        if Path(path).is_file():
            status = Path(path).stat()
            return status.st_size, status.st_mtime_ns
    return None


def _trace(job: Job, sides: Sequence[Side[Any]], context: Context) -> Trace | None:
    return source_of(job).trace(job, sides)
