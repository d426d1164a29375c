"""The published site: putting it in place among a user's files, and serving it.

Only files that were published may be replaced. All others in the site's folder are the user's.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import asv
from asv.graph import Graph

from .._util.errors import TorchpaceError
from .._util.files import TemporaryFolder, remove_abandoned_folders, write_atomically
from .._util.text import digest

OWN_FOLDER = "torchpace"
"""In the site: the front page's scripts and data."""
SCRATCH = ".torchpace-publishing-"
"""Beside the site, so that renames can put it in place."""

LIST = ".torchpace-files"
"""In the site: a line for each published file, with its name and the start of its digest."""
ASV_DATA = ("index.json", "info.json", "regressions.json", "regressions.xml")
PAGES = ("index.html", "explorer.html", "error.html")
ASV_TITLE = "<title>airspeed velocity"
STAMPED = re.compile(r'"((?:torchpace|explorer)/[\w.-]+)\?([0-9a-f]{8})"')
"""How a page names a file that it loads: with the start of that file's digest."""

Version = tuple[str, str]
"""The start of a file's digest, and its name in the site."""


@contextmanager
def staged(site: Path, keep: Sequence[Path]) -> Iterator[Path]:
    """Yields a path to build at. Its files go into `site` only if the block succeeds.

    `keep` are the folders that the site may not contain.
    """
    site = site.resolve()
    if site.exists() and not site.is_dir():
        raise TorchpaceError(f'{site} is a file, and the site needs a folder. Change "html_dir".')
    if any(path.resolve().is_relative_to(site) for path in keep):
        raise TorchpaceError(
            f"{site} holds more than a site: the project, its benchmarks or its results. "
            'Change "html_dir".'
        )
    if (front := site / "index.html").exists() and not _is_published_page(front):
        raise _in_the_way(front.name, str(site))  # said before the work of building
    site.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_folders(site.parent, SCRATCH)
    with TemporaryFolder(site.parent, SCRATCH) as scratch:
        (scratch / ".gitignore").write_text("*\n")
        yield (new := scratch / "new")
        names = (str(path.relative_to(new)) for path in new.rglob("*") if path.is_file())
        _install(new, {_version_of(new, name) for name in names}, site, str(site), shutil.move)


def copy_site(source: Path, site: Path, label: str) -> None:
    """Only what was published in `source`. Errors call `site` by its `label`."""
    _install(source, _listed_files(source), site, label, shutil.copyfile)


def _install(
    source: Path, new: set[Version], site: Path, label: str, put: Callable[[Path, Path], object]
) -> None:
    old = _published_files(site)
    old_names, new_names = {name for _, name in old}, {name for _, name in new}
    for name in sorted(new_names - old_names):
        if obstacle := _obstacle(site, name, new):
            raise _in_the_way(obstacle, label)
    _write_list(site, old | new)  # if this is interrupted, the next publish knows both
    # The pages come last, so that they never ask for a file that is not there yet.
    for name in sorted(new_names, key=lambda name: name.endswith(".html")):
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        put(source / name, site / name)
    for name in old_names - new_names:
        (site / name).unlink(missing_ok=True)
        with suppress(OSError):  # up to the first folder that is not empty
            os.removedirs((site / name).parent)
    _write_list(site, new)


def _obstacle(site: Path, name: str, new: set[Version]) -> str | None:
    """What stands where a new file or one of its folders belongs. An equal file is no obstacle."""
    for folder in Path(name).parents:
        if (site / folder).is_symlink() or (site / folder).is_file():
            return str(folder)
    is_equal = _is_plain_file(site, name) and _version_of(site, name) in new
    return name if os.path.lexists(site / name) and not is_equal else None


def _in_the_way(name: str, label: str) -> TorchpaceError:
    return TorchpaceError(
        f"Publishing would replace {name} in {label}, which torchpace did not write or which was "
        'edited since. Move it, or publish to another folder with "html_dir".'
    )


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # a browser asks for all of a page's scripts at once


def server_for(site: Path, port: int) -> ThreadingHTTPServer:
    try:
        return _Server(("127.0.0.1", port), partial(_QuietHandler, directory=site))
    except OSError as error:
        raise TorchpaceError(
            f"Can't serve on port {port}: {error.strerror}. Choose another with --port."
        ) from None


def _version_of(site: Path, name: str) -> Version:
    return digest((site / name).read_bytes(), length=8), name


def _write_list(site: Path, versions: Iterable[Version]) -> None:
    lines = sorted(f"{name} {stamp}\n" for stamp, name in versions)
    write_atomically(site / LIST, "".join(lines))


def _listed_files(site: Path) -> set[Version]:
    lines = (line.rpartition(" ") for line in _text(site / LIST).split("\n") if line)
    return {(stamp, name) for name, _, stamp in lines}


def _published_files(site: Path) -> set[Version]:
    """Those that are there now. A listed file that has been changed since is the user's.

    A site may have no list, or pages of another publication than its list: asv writes none, and
    git may track only the pages and what they load. Then its own pages and index are asked too.
    """
    pages = [name for name in PAGES if _is_published_page(site / name)]
    listed = _listed_files(site)
    known = set(listed)
    for page in pages:
        known |= {(stamp, name) for name, stamp in STAMPED.findall(_text(site / page))}
    described = set()
    if not listed or known != listed:
        described = {*pages, *_asv_files(site), *_explorer_files(site)}
    names = described | {name for _, name in known}
    present = (_version_of(site, name) for name in names if _is_plain_file(site, name))
    return {version for version in present if version in known or version[1] in described}


def _is_published_page(path: Path) -> bool:
    text = _text(path)
    return ASV_TITLE in text or bool(STAMPED.search(text))


def _is_plain_file(site: Path, name: str) -> bool:
    """In the site itself, and not behind a link."""
    path = site / name
    return path.is_file() and path.resolve() == path and path.is_relative_to(site)


def _asv_files(site: Path) -> Iterator[str]:
    with suppress(ValueError, LookupError, TypeError):  # then index.json is not asv's
        index = json.loads(_text(site / "index.json"))
        graphs, benchmarks = index["graph_param_list"], index["benchmarks"]
        yield from ASV_DATA
        for params in [*graphs, {"summary": ""}]:
            for name in [*benchmarks, "summary"]:
                yield f"{Graph.get_file_path(params, name)}.json"
    if ASV_TITLE in _text(site / "index.html"):
        template = Path(asv.__file__).with_name("www")
        yield from (path.name for path in template.iterdir() if path.name not in PAGES)


def _explorer_files(site: Path) -> Iterator[str]:
    if (twins := _text(site / "explorer" / "files.js")).startswith("const EXPLORER_FILES"):
        yield from ("commits.json", "relative.json")
        for name in ("files.js", "tachyon.js", "tachyon.css", "LICENSE"):
            yield f"explorer/{name}"
        yield from (f"explorer/data/{name}" for name in re.findall(r'"(\w{16}\.js)"', twins))


def _text(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""
