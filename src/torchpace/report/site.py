"""The published site."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from pathlib import Path

from ..errors import TorchpaceError

OURS = ("index.json", "graphs")
"""A folder with neither was not published by asv."""


@contextmanager
def staged(site: Path, keep: Sequence[Path]) -> Iterator[Path]:
    """Yields a path to build at. It replaces `site` only if the block succeeds."""
    site = site.resolve()
    foreign = (
        site.is_dir()
        and any(site.iterdir())
        and not any(map(Path.exists, map(site.joinpath, OURS)))
    )
    if foreign or any(path.resolve().is_relative_to(site) for path in keep):
        raise TorchpaceError(
            f'Publishing replaces {site}, which holds more than a site. Change "html_dir".'
        )
    site.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=site.parent, prefix=f".{site.name}-") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        yield new
        if site.exists():
            site.rename(old)
        try:
            new.rename(site)
        except BaseException:
            if old.exists():
                old.rename(site)
            raise


def install_explorer(site: Path) -> None:
    """Replace asv's page, which needs three CDNs, by asv-tachyon's, over the same data."""
    for path in site.iterdir():
        if path.is_file() and path.suffix not in (".json", ".xml"):
            path.unlink()
        elif path.is_dir() and path.name != "graphs":
            shutil.rmtree(path)
    tachyon = distribution("asv-tachyon")
    shutil.copytree(str(tachyon.locate_file("asv_tachyon/static")), site, dirs_exist_ok=True)
    (site / "assets" / "LICENSE").write_text(tachyon.read_text("licenses/LICENSE") or "")


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def server_for(site: Path, port: int) -> ThreadingHTTPServer:
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), partial(_QuietHandler, directory=site))
    except OSError as error:
        raise TorchpaceError(
            f"Can't serve on port {port}: {error.strerror}. Choose another with --port."
        ) from None
