"""Suites and revisions as archives, for workers that share no file system with the command."""

import gzip
import io
import shutil
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .._util.errors import TorchpaceError
from .._util.files import DIGEST_NAMES, TemporaryFolder, remove_stale
from .._util.text import digest
from ..vcs.git import GitRepo, git

MAX_BYTES = 2**30


@dataclass(frozen=True)
class SourceArchive:
    content: bytes

    @cached_property
    def name(self) -> str:
        return digest(self.content, length=24)


def pack_suite(folder: Path) -> SourceArchive:
    return _pack(folder, follow_links=True)


def pack_revision(repo: GitRepo, commit: str) -> SourceArchive:
    """Its files, with those of submodules and any edits, as a repository one commit deep."""
    with TemporaryFolder() as scratch:
        folder = Path(scratch, "project")
        repo.check_out(commit, folder)
        for borrowing in sorted(folder.rglob(".git"), reverse=True):
            shutil.rmtree(borrowing) if borrowing.is_dir() else borrowing.unlink()
        git(folder, "init", "--quiet", "--template=")
        git(folder, "fetch", "--quiet", "--depth=1", str(repo.path.absolute()), commit)
        git(folder, "reset", "--quiet", commit)
        return _pack(folder, follow_links=False)


def unpack(archive: SourceArchive, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    remove_stale(folder.glob(f"{DIGEST_NAMES}*"))
    scratch = Path(tempfile.mkdtemp(dir=folder, prefix=f"{archive.name}-"))
    try:
        with tarfile.open(fileobj=io.BytesIO(archive.content)) as tar:
            # Links may lead anywhere, as in a checkout. Whoever sent this can run code here anyway.
            tar.extraction_filter = lambda member, path: member
            tar.extractall(scratch)
        with suppress(OSError):  # it is there already
            scratch.rename(folder / archive.name)
        (folder / archive.name).touch()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@dataclass(frozen=True)
class ArchivedRevision(GitRepo):
    """One revision, whose files may differ from its commit's."""

    edits: str
    name: str

    @property
    def state(self) -> str:
        return self.edits

    def label(self, commit: str) -> str:
        return self.name

    def read(self, commit: str, file: str) -> str | None:
        path = self.path / file
        return path.read_text(errors="surrogateescape") if path.is_file() else None

    def files(self, commit: str, folder: str) -> list[str]:
        return sorted(path.name for path in (self.path / folder).glob("*") if path.name != ".git")

    def check_out(self, commit: str, folder: Path) -> None:
        shutil.copytree(self.path, folder, symlinks=True)


def _pack(folder: Path, follow_links: bool) -> SourceArchive:
    size = 0

    def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        if (size := size + member.size) > MAX_BYTES:
            raise TorchpaceError(
                f"{folder.name}/ holds over {MAX_BYTES >> 30} GiB, too much to send to workers. "
                "Keep data out of it, in a place that they can reach."
            )
        return None if member.name.endswith("/__pycache__") else member

    content = io.BytesIO()
    with tarfile.open(None, "w", content, dereference=follow_links) as archive:
        archive.add(folder, folder.name, filter=wanted)
    return SourceArchive(gzip.compress(content.getbuffer(), 1, mtime=0))
