"""Writing index.html and what it loads."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...cases import cases_of
from ...history.outline import Outline
from ...history.upstream import upstream_of
from ...settings import settings_of
from ...store.explanations import read_explanations
from ...store.machine import machine_name
from ...store.tracks import read_tracks
from ..relative import relative_file
from ..site import OWN_FOLDER
from .data import Breaks, Context, TrackData

STATIC = Path(__file__).with_name("static")
FORMAT = 1


def write_front(
    site: Path, conf: Any, outline: Outline, breaks: Breaks, warn: Callable[[str], None]
) -> None:
    results_dir, settings = Path(conf.results_dir), settings_of(conf)
    tracks = read_tracks(results_dir, outline.commits, warn)
    # The page opens on the first: the publisher's own machine, or else the fullest.
    own = machine_name()
    tracks.sort(key=lambda track: (track.machine != own, -len(track.facts) * len(track.courses)))
    with relative_file(site) as add_series:
        context = Context(outline, breaks, _explored(site), settings, add_series)
        described = [
            TrackData(
                track,
                read_explanations(results_dir / track.machine, track.environment, warn),
                context,
            ).whole()
            for track in tracks
        ]
    data = {
        "format": FORMAT,
        "project": conf.project,
        "threshold": settings.threshold,
        "upstream": _web_address(upstream_of(conf)),
        "commitUrl": _web_address(conf.show_commit_url),
        "tracks": described,
    }
    folder = site / OWN_FOLDER
    shutil.copytree(STATIC, folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)  # the package may be installed read-only
    # A script and no JSON file, which a page opened from disk may not fetch. A string is parsed
    # faster than the same object as a literal.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    (folder / "data.js").write_text(f"const SITE = JSON.parse({json.dumps(text)});\n")
    for page in list(folder.glob("*.html")):
        (site / page.name).write_text(_stamped(page.read_text(), site))
        page.unlink()


def _explored(site: Path) -> dict[str, int]:
    benchmarks = json.loads((site / "index.json").read_text())["benchmarks"]
    return {case.name: case.index for one in benchmarks.values() for case in cases_of(one)}


def _stamped(page: str, site: Path) -> str:
    """With each file's digest in its address, a browser can't mix two publications."""

    def stamp(match: re.Match[str]) -> str:
        return f'"{match[1]}?{hashlib.sha256((site / match[1]).read_bytes()).hexdigest()[:8]}"'

    return re.sub(r'"(\w+/[\w.-]+)"', stamp, page)


def _web_address(url: str | None) -> str | None:
    return url if url and re.match("https?://", url) else None
