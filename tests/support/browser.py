"""The system's Chromium, for the scripts and the tests. It can reach no host but this one."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager

from playwright.sync_api import Browser, sync_playwright

PAGES = ["compare", "modes", "history"]
"""The dashboard's, after the first."""

OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *["--disable-background-networking", "--disable-component-update", "--disable-sync"],
    *["--disable-gpu", "--disable-quic", "--no-first-run"],
]


@contextmanager
def chromium() -> Iterator[Browser]:
    names = ("chromium", "chromium-browser", "google-chrome")
    if (path := next(filter(None, map(shutil.which, names)), None)) is None:
        raise FileNotFoundError("Chromium was not found. Install it and put it on PATH.")
    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=path, args=OFFLINE)) as browser,
    ):
        yield browser
