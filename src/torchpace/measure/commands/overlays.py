"""The mounts that make a copy-on-write view, in the form that worker/mounts.py takes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from .files import Files

MAX_OVERLAYS = 64


def overlays_for(files: Files) -> dict[str, Any] | None:
    """None if the project's links lead to too many places. Each overlay is at its own path."""
    places, waiting = {files.project, *files.git_folders}, list(files.layers)
    while waiting:
        for target in map(files.target_of, _links_below(waiting.pop(), files)):
            if not any(map(target.is_relative_to, places)) and files.needs_protection(target):
                places.add(target if target.is_dir() else target.parent)
                waiting += [target] * target.is_dir()
            if len(places) > MAX_OVERLAYS:
                return None

    def is_covered(path: Path) -> bool:
        return any(map(path.is_relative_to, places))

    # An overlay doesn't reach into another mount.
    mounted = (Path(one.mountpoint) for one in psutil.disk_partitions(all=True))
    layers = {place: [place] for place in {*places, *filter(is_covered, mounted)}}
    layers[files.project] = files.layers
    return {
        "overlays": [(str(place), [*map(str, layers[place])]) for place in sorted(layers)],
        "kept": [str(files.cache)] if files.cache and is_covered(files.cache) else [],
        "absent": [str(files.project / name) for name in _absent(files)],
        "links": {
            str(files.project / name): str((files.project / name).readlink())
            for name in files.linked_folders
        },
    }


def _absent(files: Files) -> Iterator[str]:
    return (name for name in files.tracked if not os.path.lexists(files.layers[0] / name))


def _links_below(folder: Path, files: Files) -> Iterator[Path]:
    waiting = [folder]
    while waiting:
        if files.is_left_alone(folder := waiting.pop()):
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink():
                    yield Path(entry)
                elif entry.is_dir():
                    waiting.append(Path(entry))
