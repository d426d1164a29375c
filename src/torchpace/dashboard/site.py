"""The published site: putting it in place among a user's files, and serving it."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from .._util.errors import TorchpaceError
from .._util.files import remove_stale
from .site_files import (
    Version,
    is_plain_file,
    is_published_page,
    listed,
    published,
    version_of,
    write_list,
)

OWN_FOLDER = "torchpace"
"""In the site: the front page's scripts and data."""
SCRATCH = ".torchpace-publishing-"
"""Beside the site, so that renames can put it in place. A killed publish leaves it behind."""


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
    if (front := site / "index.html").exists() and not is_published_page(front):
        raise _in_the_way(front.name, str(site))  # said before the work of building
    site.parent.mkdir(parents=True, exist_ok=True)
    remove_stale(site.parent.glob(f"{SCRATCH}*"))
    with tempfile.TemporaryDirectory(dir=site.parent, prefix=SCRATCH) as scratch:
        Path(scratch, ".gitignore").write_text("*\n")
        yield (new := Path(scratch, "new"))
        names = (str(path.relative_to(new)) for path in new.rglob("*") if path.is_file())
        _install(new, {version_of(new, name) for name in names}, site, str(site), shutil.move)


def copy_site(source: Path, site: Path, label: str) -> None:
    """Only what was published in `source`. Errors call `site` by its `label`."""
    _install(source, listed(source), site, label, shutil.copyfile)


def _install(
    source: Path, new: set[Version], site: Path, label: str, put: Callable[[Path, Path], object]
) -> None:
    old = published(site)
    old_names, new_names = {name for _, name in old}, {name for _, name in new}
    for name in sorted(new_names - old_names):
        if obstacle := _obstacle(site, name, new):
            raise _in_the_way(obstacle, label)
    write_list(site, old | new)  # if this is interrupted, the next publish knows both
    # The pages come last, so that they never ask for a file that is not there yet.
    for name in sorted(new_names, key=lambda name: name.endswith(".html")):
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        put(source / name, site / name)
    for name in old_names - new_names:
        (site / name).unlink(missing_ok=True)
        with suppress(OSError):  # up to the first folder that is not empty
            os.removedirs((site / name).parent)
    write_list(site, new)


def _obstacle(site: Path, name: str, new: set[Version]) -> str | None:
    """What stands where a new file or one of its folders belongs. An equal file is no obstacle."""
    for folder in Path(name).parents:
        if (site / folder).is_symlink() or (site / folder).is_file():
            return str(folder)
    is_equal = is_plain_file(site, name) and version_of(site, name) in new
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
