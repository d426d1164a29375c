"""The sandbox of one side's command or tests."""

import glob
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from .._util.errors import TorchpaceError
from .._util.files import TemporaryFolder, remove_tree
from .._util.text import one_line, shown
from .caches import Caches
from .daemons import HandedOver
from .enter import Layout, launcher
from .kernel import WRITES, Effect
from .mounts import SHARED_MEMORY, Overlay
from .project_files import EarlyCopies, ProjectCopy, ProjectFiles
from .watcher import Accesses, Listener, Reads, Write

logger = logging.getLogger(__name__)
Watch = Literal["writes", "reads"] | None
"""In a warm-up run, in a traced one, and in a timed one."""

OVERLAY = "an overlay: what a command writes is thrown away"
LANDLOCK = (
    "Landlock, as no overlay can be mounted ({}): a command runs in a copy of the project, and "
    "its writes to any other place fail"
)
NONE = "none: no overlay can be mounted ({}), and Landlock can't be used ({})"
REMEDY_FOR_NONE = (
    "Commands and pytest suites can't run here without putting your files at risk. Use Linux 5.13 "
    "or later with Landlock, or allow user namespaces."
)
_PATH = re.compile(r"(?<![\w/.-])(~|\$HOME|\$\{HOME\})?(/[\w/.@+-]*)")


class NoSandbox(TorchpaceError):
    def __init__(self, protection: str) -> None:
        super().__init__(f"This machine's sandbox is {protection}. {REMEDY_FOR_NONE}")
        self.protection = protection


class Sandbox:
    """An overlay of all files if possible, or else Landlock and a copy of the project.

    A side first makes a warm-up run, in which the sandbox watches what it writes and starts.
    `variables` are the program's, and say where its caches are. Raises NoSandbox.
    """

    def __init__(
        self, files: ProjectFiles, writable: Iterable[Path] = (), variables: Mapping[str, str] = {}
    ) -> None:
        self.files, self.root = files, files.project
        self._temporary = TemporaryFolder()
        self.scratch = self._temporary.path
        caches = Caches(variables, files, (files.cache or self.scratch) / "command-caches")
        self.cache_variables = caches.variables
        self._writable = {self.scratch, *files.writable, *writable, *caches.folders}
        self._shared = {*files.writable, *caches.folders}
        self._kept = self.scratch / "kept"
        """A layer over the project's, with what a warm-up run has installed."""
        self._installed: list[Path] = []
        self._accesses = Accesses([*self._writable], is_overlay=True)
        self._listener = Listener(self.scratch, self._accesses.allows)
        self._early_copies = EarlyCopies(self.scratch / "early", files)
        self._copy: ProjectCopy | None = None
        self.can_watch = True
        try:
            self.protection = self._choose_protection()
            if not self.is_overlay:
                self._copy = ProjectCopy(files, self.root, self._writable)
        except BaseException:
            self.close()
            raise

    @property
    def is_overlay(self) -> bool:
        return self._accesses.is_overlay

    @property
    def writes(self) -> list[Write]:
        """Of its warm-up runs."""
        return [*self._accesses.writes]

    @property
    def has_virtualenvs(self) -> bool:
        return bool(self._installed)

    @property
    def has_withheld(self) -> bool:
        return self._accesses.has_withheld

    def withhold_shared_folders(self, withholds: bool) -> None:
        """While another side's warm-up run may be downloading into them."""
        self._accesses.withheld = self._shared if withholds else ()
        self._accesses.has_withheld &= not withholds

    def keep_virtualenvs(self, scratch: Path) -> None:
        """As the warm-up run with this folder has left them, or `uv run` would always build."""
        project = self.files.project
        written = {one.path for one in self.writes if project in one.path.parents}

        def uppers(path: Path) -> list[Path]:
            return [*scratch.glob(f"layers/*/upper/{glob.escape(str(path.relative_to(project)))}")]

        folders = sorted({f for path in written for f in path.parents if project in f.parents})
        found = [
            f for f in folders if any((one / "pyvenv.cfg").exists() for one in (f, *uppers(f)))
        ]
        # An editable install builds these in place.
        found += [path for path in written if found and path.suffix in (".so", ".py")]
        for path in found:
            for upper in uppers(path):
                if not (kept := self._kept / path.relative_to(project)).exists():
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    upper.rename(kept)
                    self._installed.append(path)

    def close(self) -> None:
        self._listener.close()
        self._temporary.close()

    def has(self, name: str) -> bool:
        """Whether a path, from where the program starts, leads to a file."""
        return any((layer / self.files.folder / name).is_file() for layer in self.files.layers)

    def from_checkout(self, text: str) -> str:
        """With the paths of the checkout leading into the sandbox."""
        checkout = self.files.checkout
        return text.replace(str(checkout), str(self.root)) if checkout else text

    def from_project(self, text: str) -> str:
        """The same for the paths of the user's own folder."""
        project = re.escape(str(self.files.project))
        text = re.sub(rf"(?<![\w/.-]){project}(?![\w.-])", lambda _: str(self.root), text)
        return text if self.is_overlay else _PATH.sub(self._by_another_name, text)

    def renew(self) -> None:
        """Throw away what was written. An overlay starts afresh by itself."""
        if self._copy:
            self._copy.renew()

    def layout(self, scratch: Path, watch: Watch) -> Layout:
        """`scratch` takes what is written, and is the caller's to remove."""
        self._accesses.writable.append(scratch)
        self._early_copies.renew()
        return Layout(
            scratch=str(scratch),
            folder=str(self.root / self.files.folder),
            writable=[*map(str, self._writable)],
            overlay=self._overlay() if self.is_overlay else None,
            watched=self._watched(watch),
            listener=str(self.scratch),
            fixed_addresses=False,
        )

    def save(self, server: Path) -> None:
        """What the imports of the fork server with this scratch folder have left."""
        for folder, saved in self._saved(server).items():
            shutil.copytree(folder, saved, symlinks=True)

    def hidden_from_forks(self, pid: int) -> Path | None:
        """A file that this fork server has changed, and over which a fork gets an early copy."""
        return self._early_copies.changed_in(Path(f"/proc/{pid}/root"))

    def layout_of_fork(self, server: Path, scratch: Path) -> Layout | None:
        """It finds the files as they were saved. None if its server's layout does for it."""
        for folder, saved in self._saved(server).items():
            remove_tree(folder)
            shutil.copytree(saved, folder, symlinks=True)
        layout = self.layout(scratch, None)
        if not (overlay := layout["overlay"]):
            return None
        # It lies on top of the server's, which shows the revision already.
        overlay.update({"layers": [overlay["project"]], "absent": [], "links": {}})
        layout["writable"].append(str(server))
        return layout

    def launcher(
        self, scratch: Path, watch: Watch = None, fixed_addresses: bool = False
    ) -> list[str]:
        """The words to put before a program's, to run it in the sandbox."""
        return launcher(self.layout(scratch, watch) | {"fixed_addresses": fixed_addresses})

    def take_reads(self) -> Reads:
        """Of traced runs, since the last time. None are known where nothing can be watched."""
        reads, self._accesses.reads = self._accesses.reads, Reads()
        return reads

    def reveal(self, text: str) -> bool:
        """Let the program see the hidden files and folders that `text` names, if there are any."""
        words, files = set(re.findall(r"[\w-]+", text)) - {"__init__", "__main__"}, self.files
        if not (words and files.hidden):
            return False
        folders = {folder for name in files.known for folder in Path(name).parents}

        def place_of(name: Path) -> Path:
            return next(one for one in (*name.parents[::-1], name) if one not in folders | {Path()})

        places = {name: place_of(Path(name)) for name in files.hidden}
        inner = {name: Path(name).relative_to(one.parent) for name, one in places.items()}
        named = {
            places[name] for name in inner if words.intersection(inner[name].with_suffix("").parts)
        }
        for place in sorted(named):
            logger.info(f"Both sides get the untracked {place}, as the command needs it")
        self.files = replace(files, hidden=[name for name in places if places[name] not in named])
        if self._copy and named:
            self._copy = ProjectCopy(self.files, self.root, self._writable)
            self._copy.renew()
        return bool(named)

    def refuse_daemons(self) -> None:
        if self._accesses.daemon:
            raise HandedOver(self._accesses.daemon)

    def learn(self, failure: str | None, more: Iterable[Write] = ()) -> bool:
        """After a warm-up run, with `more` writes of an earlier one.

        Returns whether the next run's sandbox will differ. Raises TorchpaceError if the run has
        failed, and one of its writes was refused.
        """
        self.refuse_daemons()
        self.take_reads()
        refused = self._accesses.refused
        if failure and self._copy and self._copy.learn(refused):
            refused.clear()
            return True
        if failure and refused:
            raise TorchpaceError(f"{self._refusal()} The command then failed: {failure}")
        kept, writes = self._installed, [*self.writes, *more]
        writes = [one for one in writes if not any(map(one.path.is_relative_to, kept))]
        return self._early_copies.learn(writes, failed=bool(failure))

    def notes(self) -> list[str]:
        """On refused writes that the command has got over."""
        return [self._refusal()] if self._accesses.refused else []

    def _saved(self, server: Path) -> dict[Path, Path]:
        """The folders that no overlay covers, each with the place of its copy."""
        folders = [server / "tmp", *([self.root] if self._copy else [])]
        return {folder: server / f"saved-{at}" for at, folder in enumerate(folders)}

    def _refusal(self) -> str:
        """Of the first write, as a later one may be the clearing up after it."""
        path, *later = [*self._accesses.refused]
        why = "it is outside the sandbox, and no overlay can be mounted here"
        remedy = "in the project by a relative path"
        if self.is_overlay:
            why = "it is a pipe to a process outside the sandbox"
        elif self._copy and (linked := self._copy.link_above(path)):
            why = f"no overlay can be mounted here, and {shown(linked)} is too large to copy"
            remedy = "to a new folder"
            if self.files.is_left_alone(linked):
                why = why.replace("too large to copy", "read-only")
        existing = next(one for one in (path, *path.parents) if one.exists())
        folder = existing.parent if existing.is_file() else existing
        if folder in (self.files.project, *self.files.project.parents):
            folder = path  # which names less
        others = f" Refused after it: {', '.join(map(str, later[:3]))}." if later else ""
        return (
            f"The command tried to write {path}. That was refused, as {why}. Have it write "
            f"{remedy}, or allow real writes with --writable {shown(folder)}, which lets it "
            f"overwrite the files that are there.{others}"
        )

    def _choose_protection(self) -> str:
        if not (no_overlay := self._why_not()):
            return OVERLAY
        self.can_watch = False  # some containers use seccomp's notifications themselves
        if not self._why_not():
            return OVERLAY
        self.can_watch, self._accesses.is_overlay = True, False
        self.root = self.scratch / "copy" / self.files.project.name
        if no_landlock := self._why_not():
            raise NoSandbox(NONE.format(no_overlay, no_landlock))
        return LANDLOCK.format(no_overlay)

    def _why_not(self) -> str | None:
        """Enter the sandbox as it is now."""
        (scratch := self.scratch / "probe").mkdir()
        try:
            done = subprocess.run(self.launcher(scratch, "writes"), capture_output=True, text=True)
        finally:
            remove_tree(scratch)
        return (one_line(done.stderr) or "it crashed") if done.returncode else None

    def _overlay(self) -> Overlay:
        files, kept = self.files, [self._kept] if self._installed else []
        links = (files.project / name for name in files.linked_folders)
        return Overlay(
            project=str(files.project),
            layers=[*map(str, kept + files.layers)],
            absent=[*map(str, files.absent)],
            links={str(link): str(link.readlink()) for link in links},
            copies=str(self._early_copies.folder),
            whole=[*map(str, self._early_copies.whole)],
        )

    def _watched(self, watch: Watch) -> list[Effect]:
        """Watching takes time, so a timed run gets only what Landlock can't refuse by itself."""
        if watch and self.can_watch:
            effects: list[Effect] = [*WRITES, "attributes", "execute", "connect"]
            return [*effects, "read"] if watch == "reads" else effects
        if self.is_overlay:
            return []
        if any(path.is_relative_to(SHARED_MEMORY) for path in [*self._accesses.refused]):
            return [*WRITES, "attributes"]
        return ["attributes"]

    def _by_another_name(self, match: re.Match[str]) -> str:
        """The project may be named through a link, or from the home folder."""
        parts = match[2].split("/")
        for count in range(1, len(parts) + 1):
            start = (str(Path.home()) if match[1] else "") + "/".join(parts[:count])
            if start and Path(os.path.realpath(start)) == self.files.project:
                return "/".join([str(self.root), *parts[count:]])
        return match[0]
