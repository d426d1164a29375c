"""Which files of a site's folder were published, and so may be replaced. The rest are a user's."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import asv
from asv.graph import Graph

from .._util.files import write_atomically
from .._util.text import digest

LIST = ".torchpace-files"
"""In the site: a line for each published file, with its name and the start of its digest."""
ASV_DATA = ("index.json", "info.json", "regressions.json", "regressions.xml")
PAGES = ("index.html", "explorer.html", "error.html")
ASV_TITLE = "<title>airspeed velocity"
STAMPED = re.compile(r'"(torchpace/[\w.-]+)\?([0-9a-f]{8})"')
"""How a page names a file that it loads: with the start of that file's digest."""

Version = tuple[str, str]
"""The start of a file's digest, and its name in the site."""


def version_of(site: Path, name: str) -> Version:
    return digest((site / name).read_bytes(), length=8), name


def write_list(site: Path, versions: Iterable[Version]) -> None:
    lines = sorted(f"{name} {stamp}\n" for stamp, name in versions)
    write_atomically(site / LIST, "".join(lines))


def listed(site: Path) -> set[Version]:
    lines = (line.rpartition(" ") for line in _text(site / LIST).split("\n") if line)
    return {(stamp, name) for name, _, stamp in lines}


def published(site: Path) -> set[Version]:
    """Those that are there now. A listed file that has been changed since is the user's.

    A site may have no list, or files that are newer than its list: asv writes none, and git may
    track only the front page. So the site's own pages and index are asked too.
    """
    pages = [name for name in PAGES if is_published_page(site / name)]
    known = listed(site)
    for page in pages:
        known |= {(stamp, name) for name, stamp in STAMPED.findall(_text(site / page))}
    described = {*pages, *_of_asv(site), *_of_explorer(site)}
    names = described | {name for _, name in known}
    present = (version_of(site, name) for name in names if is_plain_file(site, name))
    return {version for version in present if version in known or version[1] in described}


def is_published_page(path: Path) -> bool:
    text = _text(path)
    return ASV_TITLE in text or bool(STAMPED.search(text))


def is_plain_file(site: Path, name: str) -> bool:
    """In the site itself, and not behind a link."""
    path = site / name
    return path.is_file() and path.resolve() == path and path.is_relative_to(site)


def _of_asv(site: Path) -> Iterator[str]:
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


def _of_explorer(site: Path) -> Iterator[str]:
    if (twins := _text(site / "explorer" / "files.js")).startswith("const EXPLORER_FILES"):
        yield from ("commits.json", "relative.json")
        for name in ("files.js", "tachyon.js", "tachyon.css", "LICENSE"):
            yield f"explorer/{name}"
        yield from (f"explorer/data/{name}" for name in re.findall(r'"(\w{16}\.js)"', twins))


def _text(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.is_file() else ""
