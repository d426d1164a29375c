"""The files of a revision, read from git without a checkout."""

import uuid
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from .._util.text import digest
from .git import NamedCommit, git, git_paths


class Tree:
    def __init__(self, revision: NamedCommit, texts: dict[str, str] | None = None) -> None:
        """`texts` are by blob. Trees that share them read each file once."""
        self.revision, self._texts = revision, {} if texts is None else texts
        self.blobs: dict[str, str] = {}
        """By path, what changes whenever the file does."""
        self.submodules: set[str] = set()
        repo = revision.repo
        for entry in git_paths(repo.path, "ls-tree", "-r", revision.commit):
            about, _, path = entry.partition("\t")
            _, kind, self.blobs[path] = about.split()
            if kind == "commit":
                self.submodules.add(path)
        for path in repo.edited_files():
            self.blobs.pop(path, None)
            if (text := revision.read("", path)) is not None:
                content = text.encode(errors="surrogateescape")
                self.blobs[path] = blob = digest(content, length=64)
                self._texts[blob] = text

    def text(self, path: str) -> str:
        """Empty if there is no such file. The first Python file brings all others."""
        if path not in self.blobs or path in self.submodules:
            return ""
        if self.blobs[path] not in self._texts:
            self._read([path, *(one for one in self.blobs if one.endswith(".py"))])
        return self._texts[self.blobs[path]]

    def paths_ending_in(self, name: str) -> list[str]:
        """Shortest first. An installed file lacks a first part, such as src/."""
        paths = self.by_name.get(name.rpartition("/")[2], ())
        return sorted((path for path in paths if f"/{path}".endswith(f"/{name}")), key=len)

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """The paths, by their last part."""
        found = defaultdict(list)
        for path in self.blobs:
            found[path.rpartition("/")[2]].append(path)
        return dict(found)

    @cached_property
    def folders(self) -> dict[str, set[str]]:
        """The names in each. The root's path is empty."""
        found = defaultdict(set)
        for path in self.blobs:
            while path:
                path, _, name = path.rpartition("/")
                found[path].add(name)
        return dict(found)

    def _read(self, paths: Iterable[str]) -> None:
        blobs, mark = list({self.blobs[path] for path in paths} - self._texts.keys()), uuid.uuid4()
        asked = "".join(f"{blob}\n" for blob in blobs).encode()
        listed = git(self.revision.repo.path, "cat-file", f"--batch={mark}", stdin=asked)
        texts = (text.removesuffix("\n") for text in listed.split(f"{mark}\n")[1:])
        self._texts.update(zip(blobs, texts, strict=True))
