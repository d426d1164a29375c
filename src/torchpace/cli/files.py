"""Reports that go to files."""

import os
from pathlib import Path

from pydantic import BaseModel

from .._util.errors import TorchpaceError
from .._util.files import write_atomically


def output_path(path: Path | None) -> Path | None:
    """Checked before anything is measured."""
    if path is None:
        return None
    path = path.absolute()
    if path.is_dir():
        raise TorchpaceError(f"{path} is a folder. Name a file to write.")
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise TorchpaceError(f"Can't write {path}: {nearest} is not writable. Name another file.")
    return path


def output_folder(path: Path | None) -> Path | None:
    if path is not None and path.is_file():
        raise TorchpaceError(f"{path} is a file. Name a folder to write to.")
    return None if path is None else (output_path(path / "file") or path).parent


def write_report(path: Path | None, content: str | BaseModel) -> None:
    if path is None:
        return
    text = content if isinstance(content, str) else content.model_dump_json(indent=2) + "\n"
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
        path.write_text(text, encoding="utf-8")
    else:
        write_atomically(path, text)
