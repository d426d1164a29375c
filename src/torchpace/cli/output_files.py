"""Reports that go to files. One that exists is replaced only if it is an earlier report."""

import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from .._util.errors import TorchpaceError
from .._util.files import write_atomically
from .._util.text import digest
from ..config import cache_dir

EARLIER_OUTPUTS = {
    "--json": rb'\{\n  "format": \d+,\n  "before": \{',
    "--html and --flame-graph": rb'<!doctype html><html lang="en">.*?\n\.frame \{ font: ',
    "--markdown": rb"### .*?\n\| [\w ]+ \| (case|variant) \|.*\sThreshold [\d.]+%",
    "--markdown, after a failed build": rb"### Nothing was compared\n\n[^\n]*\n\Z",
    "--junit": rb'<\?xml [^>]*>\s*<testsuites [^>]*>\s*<testsuite [^>]*name="torchpace"',
    "--traces": rb'\s*[\[{].*?"torchpace::call"',
    "--reproduce, the script": rb'"""Times aten::\S+ by itself\.',
    "--reproduce, the report": rb"# [^\n]* than in .*?\n## To reproduce\n",
    "export, as csv": (
        rb"format,machine,environment,commit,[^\n]*,statistic,allocator"
        rb"(,carried_from(,caveat,previous,verdict,ratio,low,high,confirmed)?)?\r\n"
    ),
    "export, as jsonl": rb'\{"format": \d+, "machine": ',
}
"""How each starts. They decide where the cache has no digest, as in a new container."""
STREAMS = ("/dev/std", "/dev/fd/", "/proc/self/fd/")
"""The shell may have pointed one at a file, which is then added to."""


def output_path(path: Path | None) -> Path | None:
    """Checked before anything is measured."""
    if path is None:
        return None
    path = path.absolute()
    if path.is_dir():
        raise TorchpaceError(f"{path} is a folder. Name a file to write.")
    _check_writable(path)
    _check_replaceable(path)
    return path


def output_folder(path: Path | None, *patterns: str) -> Path | None:
    """`patterns` match the files that may be written in it."""
    if path is None:
        return None
    if path.is_file():
        raise TorchpaceError(f"{path} is a file. Name a folder to write to.")
    _check_writable(path := path.absolute())
    for pattern in patterns:
        for file in path.glob(pattern):
            _check_replaceable(file)
    return path


def write_report(path: Path | None, content: str | BaseModel) -> None:
    if path is None:
        return
    text = content if isinstance(content, str) else content.model_dump_json(indent=2) + "\n"
    if _is_stream(path):
        with path.open("a", encoding="utf-8") as stream:
            stream.write(text)
    else:
        write_atomically(path.resolve(), text)
        with suppress(OSError):
            write_atomically(_digest_file(path), digest(text))


def _check_writable(path: Path) -> None:
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise TorchpaceError(f"Can't write {path}: {nearest} is not writable. Name another file.")


def _check_replaceable(path: Path) -> None:
    if _is_stream(path) or not path.exists() or not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if os.access(_digest_file(path), os.R_OK):
            is_own = _digest_file(path).read_text() == digest(content[:])
        else:
            is_own = any(re.match(start, content, re.DOTALL) for start in EARLIER_OUTPUTS.values())
    if not is_own:
        raise TorchpaceError(
            f"{path} exists, and is not a report or an export as torchpace wrote it. "
            "Remove it first, or write somewhere else."
        )


def _digest_file(path: Path) -> Path:
    """It has the digest of what was last written to `path`."""
    return cache_dir(Path.cwd()) / "outputs" / digest(os.fsencode(path.resolve()))


def _is_stream(path: Path) -> bool:
    return str(path).startswith(STREAMS) or (path.exists() and not path.is_file())
