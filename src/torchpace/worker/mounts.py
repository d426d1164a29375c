"""Entering a copy-on-write view of a project, which only this process and its children see.

`main` then becomes another program. Its arguments are the view as JSON, and that program's.
"""

import ctypes
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
BIND, RECURSIVE, SLAVE = 0x1000, 0x4000, 0x80000

_libc = ctypes.CDLL(None, use_errno=True)


def enter(view: dict[str, Any]) -> None:
    """`view` is what measure/commands/overlays.py describes."""
    if view["overlays"]:
        options = _own_namespace()
        folders = {layer for _, layers in view["overlays"] for layer in layers} | {*view["kept"]}
        # Before a mount hides them. A number also spares the escaping of commas and colons.
        opened = {folder: _descriptor(Path(folder)) for folder in folders}
        for number, (place, layers) in enumerate(view["overlays"]):
            upper, work = (Path(view["scratch"], f"{name}{number}") for name in ("upper", "work"))
            for folder in (upper, work):
                folder.mkdir(parents=True, exist_ok=True)
            lower = ":".join(map(opened.__getitem__, layers))
            own = f"lowerdir={lower},upperdir={_descriptor(upper)},workdir={_descriptor(work)}"
            _mount("overlay", place, 0, own + options)
        for folder in view["kept"]:
            _mount(opened[folder], folder, BIND | RECURSIVE)
        for file in filter(_is_not_behind_a_link, map(Path, view["absent"])):
            _remove(file)
        for link, target in view["links"].items():
            if _is_not_behind_a_link(Path(link)) and not Path(link).is_symlink():
                shutil.rmtree(link)
                Path(link).symlink_to(target)
    Path(view["folder"]).mkdir(parents=True, exist_ok=True)
    os.chdir(view["folder"])


def _own_namespace() -> str:
    """Returns the options that an overlay needs there. The user and the group stay the same."""
    user, group, options = os.getuid(), os.getgid(), ",redirect_dir=on"
    if _libc.unshare(NEW_MOUNTS):
        _check(_libc.unshare(NEW_USERS | NEW_MOUNTS))
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        options = ",userxattr"
    _mount("none", "/", RECURSIVE | SLAVE)
    return options


def _descriptor(folder: Path) -> str:
    return f"/proc/self/fd/{os.open(folder, os.O_PATH)}"


def _mount(source: str, place: str, flags: int, options: str = "") -> None:
    kind = b"overlay" if options else None
    flag_bits = ctypes.c_ulong(flags)
    _check(_libc.mount(source.encode(), os.fsencode(place), kind, flag_bits, options.encode()))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _is_not_behind_a_link(path: Path) -> bool:
    """Or it could be a real file, outside the view."""
    return os.path.realpath(path.parent) == str(path.parent)


def _remove(file: Path) -> None:
    """With the folders that this empties: Python would import one as a package."""
    with suppress(OSError):
        file.unlink()
        shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)
        os.removedirs(file.parent)


def main() -> None:
    folder = Path.cwd()
    enter(json.loads(Path(sys.argv[1]).read_bytes()))
    if program := sys.argv[2:]:
        os.chdir(folder)  # or `python -m` would put the project on its path
        os.execv(program[0], program)
