"""A case's checksum in a revision, which covers all that it depends on there."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path

from .._util.text import digest
from ..config import Config
from ..engine.interfaces import SideSpec
from ..envs import locks
from ..processes.target import Target
from ..vcs.diff import COMPILED, RECIPE
from ..vcs.git import NamedCommit
from ..vcs.program import Program
from ..vcs.tree import Tree
from .change import build_settings
from .coverage import Coverage, UsedCode
from .reach import Reach, Use

FORMAT = 1
"""Part of each checksum. Raise it when the same code would get another."""
KEPT = 8
"""The revisions for which a coverage keeps the code that it uses."""
DOCS = re.compile(
    r"(^|/)(docs?|\.\w[^/]*)/|\.(md|rst)$|(^|/)(\.git\w+|\.pre-commit[^/]*|LICEN[CS]E[^/]*)$"
)
"""Such a file counts only if a case reads it, or its code names it."""
_DECLARES = re.compile(
    r"^[^.].*\.(toml|lock|txt|in|cfg|ini|ya?ml|whl)$|(^|/)(setup\.py|Pipfile|\.python-version)$"
)
"""The files from which a revision's packages may follow."""
_END_OF_A_NAME = re.compile(r"([*_-][\w*-]*)?\.\w+")
"""As in `f"{name}.json"`."""
_PACKS = re.compile(r"(^|/)(setup\.cfg|MANIFEST\.in)$")
_LISTS = {"iter_modules", "walk_packages", "glob", "rglob", "listdir", "iterdir", "scandir", "walk"}


class Checksums:
    def __init__(
        self,
        config: Config,
        revisions: Mapping[str, NamedCommit],
        install: Callable[[SideSpec], Target | None],
    ) -> None:
        """`revisions` are by the key of a side. `install` gives None for one that can't be."""
        self._config, self._revisions, self._install = config, revisions, install
        self._suite = str(config.benchmark_dir.resolve())
        self._texts: dict[str, str] = {}
        self._packages: dict[str, object] = {}
        self.tree, self.program = lru_cache(8)(self._tree), lru_cache(8)(self._program)
        self.declared, self._of_build = cache(self._declared), cache(self._of_the_build)
        self._of_python, self.of_files = cache(self._of_all_python), lru_cache(1024)(self._of_files)

    def whole(self, side: SideSpec, coverage: Coverage, start_up: bool = False) -> str:
        """With `start_up`, all that importing does counts too."""
        return digest(self.of_files(side, coverage, start_up), self.of_all_cases(side))

    def of_all_cases(self, side: SideSpec) -> str:
        """Of the revisions that declare the same packages, only one is built for this."""
        if (key := self.declared(side)) not in self._packages:
            if (target := self._install(side)) is None:
                return side.key
            cached = (s for s in target.sites if s.is_relative_to(self._config.cache_dir))
            sources = [site.parents[2].name for site in cached if site not in target.built]
            self._packages[key] = sorted(target.packages.items()), sources
        return digest(ascii((self._packages[key], self._of_build(side))))

    def _of_files(self, side: SideSpec, coverage: Coverage, start_up: bool) -> str:
        """Without the environment, so that nothing is built."""
        tree, used = self.tree(side), self._used(side, coverage, start_up)
        files = [
            (path, tree.blobs.get(path)) for path in sorted({*self._read(tree, coverage, used)})
        ]
        names = sorted(_listed(tree, coverage, used, start_up))
        return digest(ascii((FORMAT, self._of_build(side), used.checksum, files, names)))

    def _tree(self, side: SideSpec) -> Tree:
        return Tree(self._revisions[side.key], self._texts)

    def _program(self, side: SideSpec, roots: tuple[str, ...]) -> Program:
        return Program(self.tree(side), self._suite, roots)

    def _used(self, side: SideSpec, coverage: Coverage, start_up: bool) -> UsedCode:
        if (key := f"{self._of_python(side)} {start_up}") not in coverage.used:
            reach = Reach(self.program(side, tuple(coverage.roots)), coverage, start_up)
            coverage.used = dict([*coverage.used.items()][1 - KEPT :])
            coverage.used[key] = UsedCode(
                checksum=digest(ascii([*reach.keys()]).replace(self._suite, "")),
                words={word for word, use in reach.words.items() if use > Use.HELD},
                modules=set(reach.imported),
            )
        return coverage.used[key]

    def _read(self, tree: Tree, coverage: Coverage, used: UsedCode) -> Iterator[str]:
        """The files that count with every byte."""
        yield from coverage.data
        config, repo = self._config, self._config.repo_path.resolve()
        suite = (Path(path) for path in coverage.ran if path.startswith("/"))
        yield from (str(path.relative_to(repo)) for path in suite if path.is_relative_to(repo))
        for name in (posixpath.basename(word[1:]) for word in used.words if word[0] == "'"):
            yield from tree.by_name.get(name, ())
            if _END_OF_A_NAME.fullmatch(name):
                yield from (path for path in tree.blobs if path.endswith(name.rpartition("*")[2]))
        if coverage.needs_unread_files or config.build_command or config.install_command:
            yield from (path for path in tree.blobs.keys() - used.modules if not DOCS.search(path))

    def _declared(self, side: SideSpec) -> str:
        named = self._config.settings.lock_file

        def declares(path: str) -> bool:
            is_unread = named is False and path in locks.NAMES
            return path == named or bool(_DECLARES.search(path) and not is_unread)

        return self._of_matches(side, declares)

    def _of_all_python(self, side: SideSpec) -> str:
        return self._of_matches(side, lambda path: path.endswith(".py"))

    def _of_the_build(self, side: SideSpec) -> str:
        tree = self.tree(side)

        def shapes_it(path: str) -> bool:
            is_a_recipe = (RECIPE.search(path) or _PACKS.search(path)) and not DOCS.search(path)
            is_whole = is_a_recipe and not path.endswith("pyproject.toml")
            return bool(is_whole or COMPILED.search(path) or path in tree.submodules)

        settings = (build_settings(tree.text(p)) for p in tree.by_name.get("pyproject.toml", ()))
        return digest(self._of_matches(side, shapes_it), ascii([*settings]))

    def _of_matches(self, side: SideSpec, matches: Callable[[str], bool]) -> str:
        return digest(
            ascii(sorted(one for one in self.tree(side).blobs.items() if matches(one[0])))
        )


def _listed(tree: Tree, coverage: Coverage, used: UsedCode, start_up: bool) -> Iterator[str]:
    """The files of which it may ask whether they exist. No trace shows that."""
    texts = {word[1:].strip("./") for word in used.words}
    named = (f"{name}/" for name in tree.folders if name.rpartition("/")[2] in texts)
    packages = (
        path[: -len("__init__.py")] for path in used.modules if path.endswith("__init__.py")
    )
    near = ("",) if start_up or coverage.is_opaque else (".", *named, *packages)
    for folder in coverage.folders:
        yield from (f"{folder}/{name}" for name in tree.folders.get(folder, ()))
    yield from (path for path in _data_files(tree) if path.startswith(near))
    if not texts.isdisjoint(_LISTS):
        yield from (path for path in tree.blobs if path.endswith(".py"))


@lru_cache(8)
def _data_files(tree: Tree) -> list[str]:
    return [path for path in tree.blobs if not (path.endswith(".py") or DOCS.search(path))]
