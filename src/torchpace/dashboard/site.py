"""The published site."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .._util.errors import TorchpaceError
from .._util.files import remove_stale

OWN_FOLDER = "torchpace"
"""In the site: the front page's scripts and data."""
OURS = ("index.json", "graphs", f"{OWN_FOLDER}/data.js")
"""A folder with none of these is no published site."""
SCRATCH = ".torchpace-publishing-"
"""Beside the site, so that a rename can put it in place. A killed publish leaves it behind."""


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
    remove_stale(site.parent.glob(f"{SCRATCH}*"))
    with tempfile.TemporaryDirectory(dir=site.parent, prefix=SCRATCH) as scratch:
        Path(scratch, ".gitignore").write_text("*\n")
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
