"""The traces that are kept in the cache, a few for each case."""

import gzip
import os
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from stat import S_ISREG

from pydantic import BaseModel, TypeAdapter

from .._util.files import DIGEST_NAMES, PREFIX, remove_stale, write_atomically
from .._util.text import digest
from ..config import Config
from ..engine.journal import lasting_variables
from ..processes.traces import Trace
from ..protocol.cases import Case
from .checksums import FORMAT
from .coverage import Coverage

KEPT = 4
"""Traces of a case, for as many branches."""
_CHANGING = ("/proc/", "/sys/", "/dev/", "/run/")

Stamp = tuple[int, int] | None
"""A file's size and time. None if there is no such file."""


class Traced(BaseModel):
    coverage: Coverage
    checksum: str
    """Of the revision that was traced."""
    trace: Trace
    """Without its lines."""
    stamps: dict[str, Stamp]
    """Of each file that it opened and no revision has, such as a config in the home folder."""


_FILE = TypeAdapter(list[Traced])


class TraceCache:
    def __init__(self, config: Config, identity: object) -> None:
        """`identity` is what shapes the cases beside their code, such as the environment."""
        key = FORMAT, version("torchpace"), identity, lasting_variables()
        self._config, self._stamp = config, cache(_stamp)
        self._folder = config.cache_dir / "traces" / digest(ascii(key), length=24)
        self._known: dict[Path, list[Traced]] = {}
        self._as_read: dict[Path, object] = {}

    def of(self, case: Case) -> list[Traced]:
        """Newest first. None whose files have changed."""
        if (path := self._path(case)) not in self._known:
            self._known[path] = []
            with suppress(OSError, ValueError, EOFError, zlib.error):
                read = _FILE.validate_json(gzip.decompress(path.read_bytes()))
                self._known[path] += filter(self._is_current, read)
            self._as_read[path] = _outline(self._known[path])
        return self._known[path]

    def add(self, case: Case, coverage: Coverage, checksum: str, trace: Trace) -> None:
        scratch = f"{Path(tempfile.gettempdir()).resolve()}/{PREFIX}"
        ours = (*_CHANGING, scratch, f"{self._config.cache_dir.resolve()}/")
        paths = [path for path in trace.others if not path.startswith(ours)]
        paths += [f"{self._config.repo_path}/{name}" for name in trace.untracked]
        stamps, known = {path: self._stamp(path) for path in paths}, self.of(case)
        new = Traced(
            coverage=coverage, checksum=checksum, trace=trace.without_lines(), stamps=stamps
        )
        known[:] = [new, *known][:KEPT]

    def save(self) -> None:
        with suppress(OSError, ValueError):  # they are taken again
            remove_stale(set(self._folder.parent.glob(DIGEST_NAMES)) - {self._folder})
            for path, known in self._known.items():
                if _outline(known) != self._as_read[path]:
                    write_atomically(path, gzip.compress(_FILE.dump_json(known), 1))
            os.utime(self._folder)

    def _is_current(self, traced: Traced) -> bool:
        return all(self._stamp(path) == stamp for path, stamp in traced.stamps.items())

    def _path(self, case: Case) -> Path:
        return self._folder / digest(ascii((name_of(case), case.benchmark.get("version"))))


def name_of(case: Case) -> str:
    """Cases with one name share their trace."""
    return case.command or case.parent.name


def _outline(known: list[Traced]) -> object:
    return [(id(one), *one.coverage.used) for one in known]


def _stamp(path: str) -> Stamp:
    with suppress(OSError, ValueError):
        if S_ISREG((status := Path(path).stat()).st_mode):
            return status.st_size, status.st_mtime_ns
    return None
