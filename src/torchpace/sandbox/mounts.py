"""A root folder of this process's own, in which all of the machine's files are copy-on-write."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TypedDict

from .kernel import call_libc, restrict_writes

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
READ_ONLY, REMOUNT, BIND, MOVE, RECURSIVE = 0x1, 0x20, 0x1000, 0x2000, 0x4000
UNBINDABLE, SLAVE, DETACH = 0x20000, 0x80000, 2
LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
"""A user namespace may not clear them. `mount` has the same numbers for them."""
DEVICES = (Path("/dev"), Path("/proc"), Path("/sys"))
SHARED_MEMORY = Path("/dev/shm")
SMALL_BYTES = 10**6


class Overlay(TypedDict):
    project: str
    layers: list[str]
    """The project's. The first that has a file gives it."""
    absent: list[str]
    """Files of the working tree that the revision lacks."""
    links: dict[str, str]
    """They take the place of the revision's folders."""
    copies: str
    """The folder of `EarlyCopies`."""
    whole: list[str]
    """The folders that it has with all their files."""


def enter_overlay(overlay: Overlay, writable: Sequence[Path], scratch: Path) -> None:
    """`scratch` takes what is written. Raises OSError if the system doesn't allow it."""
    options = _own_namespace()
    project = Path(overlay["project"])
    root = _Root(scratch, overlay, options, [project, Path.home(), *writable])
    root.cover(Path("/"), [Path("/")])
    for place in sorted([SHARED_MEMORY, project, *_sockets(), *writable]):  # outer ones first
        if place == project:
            root.cover(project, [*map(Path, overlay["layers"])])
            _show_the_revision(overlay, root)
        elif place in writable or place != SHARED_MEMORY:
            with suppress(FileNotFoundError):  # a server may have removed its socket just now
                root.share(place)
        elif place.is_dir():
            root.cover(place, [place])
    root.switch()


class _Root:
    def __init__(self, scratch: Path, overlay: Overlay, options: str, needed: list[Path]) -> None:
        self._scratch, self._options = scratch, options
        self._copies, self._whole = Path(overlay["copies"]), overlay["whole"]
        self._mounts = _mount_table()
        self._needed = [*needed, *self._mounts]
        """They are found even below a folder that can't be listed."""
        self._automounts = [
            place
            for place, kind in self._mounts.items()
            if kind == "autofs" and not any(map(place.is_relative_to, DEVICES))
        ]
        self._writable: list[Path] = []
        self._numbers = count()
        (stage := scratch / "stage").mkdir(parents=True)
        _mount("tmpfs", stage, kind="tmpfs")
        _mount("none", stage, UNBINDABLE)  # or the root would show again within a shared folder
        self._root = self._new_folder(stage)
        empty = self._new_folder(scratch)  # where no overlay works at all, this one raises
        self._mount_overlay(self._new_folder(stage), [empty], self._new_folder(scratch))

    def at(self, place: Path) -> Path:
        return self._root / place.relative_to("/")

    def has(self, place: Path) -> bool:
        """And not behind a link, which could lead to a real file."""
        return os.path.realpath(path := self.at(place)) == str(path) and os.access(path, os.F_OK)

    def share(self, place: Path) -> None:
        if self.has(place):
            _mount(place, self.at(place), BIND | RECURSIVE)
            self._writable.append(place)

    def cover(self, place: Path, layers: list[Path]) -> None:
        """Show the layers at `place`, with the mounts below it. No write reaches them."""
        below = [mount for mount in self._mounts if place in mount.parents]
        copy = self._copies / place.relative_to("/")
        if place in DEVICES:
            return self.share(place)
        if place in self._automounts:
            _mount(place, self.at(place), BIND | RECURSIVE)
        elif not layers[0].is_dir():
            return self._bind(copy if copy.is_file() else layers[0], place, not copy.is_file())
        elif not self._overlay(place, layers, copy):
            if below or layers[1:] or copy.exists():
                return self._cover_entries(place, layers, copy)
            return self._bind(layers[0], place)
        for mount in below:
            if self.has(mount) and not set(mount.parents).intersection(below):
                with suppress(PermissionError):  # another user's
                    self.cover(mount, _layers_of(layers, mount.relative_to(place)))

    def switch(self) -> None:
        os.chdir(self._root)
        _mount(".", Path("/"), MOVE)
        os.chroot(".")
        if self._automounts:  # what they mount later has no overlay
            above = {parent for place in self._automounts for parent in place.parents}
            restrict_writes(place for place in self._writable if place not in above)

    def _overlay(self, place: Path, layers: list[Path], copy: Path) -> bool:
        """Some file systems allow none, nor does a user namespace if there is a mount below."""
        if any(place in automount.parents for automount in self._automounts):
            return False
        if (
            os.statvfs(layers[-1]).f_flag & os.ST_RDONLY
            and place in self._mounts
            and not layers[1:]
        ):
            return False
        folder = self._new_folder(self._scratch)
        if place == SHARED_MEMORY:
            _mount("tmpfs", folder, kind="tmpfs")
        if copy.is_dir():
            link = shutil.copy2 if place == SHARED_MEMORY else os.link
            shutil.copytree(copy, folder / "upper", symlinks=True, copy_function=link)
        try:
            self._mount_overlay(self.at(place), layers, folder)
        except OSError:
            return False
        self._writable.append(place)
        return True

    def _mount_overlay(self, target: Path, layers: list[Path], folder: Path) -> None:
        upper, work = folder / "upper", folder / "work"
        upper.mkdir(exist_ok=True)
        work.mkdir()
        shutil.copymode(layers[-1], upper)
        # Descriptors spare the escaping of commas and colons.
        descriptors = [os.open(path, os.O_PATH) for path in (upper, work, *layers)]
        names = [f"/proc/self/fd/{descriptor}" for descriptor in descriptors]
        options = f"upperdir={names[0]},workdir={names[1]},lowerdir={':'.join(names[2:])}"
        try:
            _mount("overlay", target, kind="overlay", options=f"{options},{self._options}")
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _cover_entries(self, place: Path, layers: list[Path], copy: Path) -> None:
        """A scratch folder takes the place of this one, and each entry is covered by itself."""
        _mount(folder := self._new_folder(self._scratch), self.at(place), BIND)
        self._writable.append(place)
        names = {path.relative_to(place).parts[0] for path in self._needed if place in path.parents}
        for layer in layers:
            with suppress(PermissionError):
                names.update(entry.name for entry in layer.iterdir())
        for name in sorted(names):
            if not (own := _layers_of(layers, Path(name))):
                continue
            if own[0].is_symlink():
                (folder / name).symlink_to(own[0].readlink())
            elif (copy / name).is_file():
                os.link(copy / name, folder / name)
            elif str(place / name) in self._whole:  # a mount can't be renamed or removed
                shutil.copytree(copy / name, folder / name, symlinks=True)
            elif copy.is_dir() and _is_small_and_writable(own[0]):  # spares a warm-up run
                shutil.copy2(own[0], folder / name)
            else:
                (folder / name).mkdir() if own[0].is_dir() else (folder / name).touch()
                with suppress(PermissionError, FileNotFoundError):
                    self.cover(place / name, own)

    def _bind(self, source: Path, place: Path, read_only: bool = True) -> None:
        _mount(source, self.at(place), BIND)
        if read_only:
            kept = os.statvfs(source).f_flag & LOCKED_FLAGS
            try:
                _mount("none", self.at(place), BIND | REMOUNT | READ_ONLY | kept)
            except OSError:
                _unmount(self.at(place))
                raise

    def _new_folder(self, parent: Path) -> Path:
        (folder := parent / str(next(self._numbers))).mkdir()
        return folder


def _own_namespace() -> str:
    """Returns the option that an overlay needs there. The user and the group stay the same."""
    user, group = os.getuid(), os.getgid()
    try:
        call_libc("unshare", NEW_MOUNTS)
    except OSError:
        try:
            call_libc("unshare", NEW_USERS | NEW_MOUNTS)
        except OSError as error:  # a limit of 0 reads "No space left on device"
            raise OSError(error.errno, "this system allows no user namespace") from None
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _mount("none", Path("/"), RECURSIVE | SLAVE)
    has_all_users = Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]
    return "redirect_dir=on" if has_all_users else "userxattr"


def _mount_table() -> dict[Path, str]:
    """Each mount's kind of file system. What is mounted on an automounter's folder hides that."""
    table = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, escaped, kind, *_ = line.split(b" ")
        place = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped)
        table[Path(os.fsdecode(place))] = kind.decode()
    return table


def _sockets() -> set[Path]:
    """Those of the servers that are running. Through an overlay, none of them would answer."""
    lines = os.fsdecode(Path("/proc/net/unix").read_bytes()).splitlines()
    names = {line[line.index(" /") + 1 :] for line in lines if " /" in line}
    return {Path(os.path.realpath(name)) for name in names if _is_socket(Path(name))}


def _is_socket(path: Path) -> bool:
    return os.access(path, os.W_OK) and path.is_socket()


def _is_small_and_writable(path: Path) -> bool:
    is_file = os.access(path, os.R_OK | os.W_OK) and path.is_file()
    return is_file and path.stat().st_size < SMALL_BYTES


def _layers_of(layers: list[Path], name: Path) -> list[Path]:
    """Folders are merged, and anything else hides what is under it."""
    paths = [layer / name for layer in layers if os.path.lexists(layer / name)]
    folders = [path for path in paths if not path.is_symlink() and path.is_dir()]
    return folders if folders[:1] == paths[:1] else paths[:1]


def _show_the_revision(overlay: Overlay, root: _Root) -> None:
    project = Path(overlay["project"])
    for file in map(Path, overlay["absent"]):
        if root.has(file.parent):
            with suppress(OSError):
                _remove(root.at(file))
                # With the folders that this empties: Python would import one as a package.
                _remove(root.at(file.parent / "__pycache__"))
                for folder in file.parents[: file.parents.index(project)]:
                    if any(root.at(folder).iterdir()):
                        break
                    _remove(root.at(folder))
    for name, target in overlay["links"].items():
        if root.has(link := Path(name)):
            _remove(root.at(link))
            root.at(link).symlink_to(target)


def _remove(path: Path) -> None:
    _unmount(path)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _unmount(path: Path) -> None:
    if not path.is_symlink():
        with suppress(OSError):  # it is no mount
            call_libc("umount2", os.fsencode(path), DETACH)


def _mount(
    source: str | Path, target: Path, flags: int = 0, kind: str = "none", options: str = ""
) -> None:
    call_libc("mount", *map(os.fsencode, (source, target, kind)), flags, options.encode())
