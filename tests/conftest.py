"""Imports nothing but pytest at the top, so that tests/bench runs wherever torch does."""

import gc
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process compiles what it imports
os.environ["OMP_NUM_THREADS"] = "1"  # a process with an OpenMP pool can't be forked
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # nor one that has asked CUDA's driver


def pytest_collection_modifyitems(items):
    """Whatever starts a command is slow. Of those, the fast check runs the ones marked `smoke`."""
    for item in items:
        if "home" in item.fixturenames and not item.get_closest_marker("smoke"):
            item.add_marker("slow")


def pytest_sessionstart():
    gc.disable()


def pytest_collection_finish():
    """Or each full collection goes through all of torch's objects, and each fork copies them."""
    gc.freeze()
    gc.enable()


def pytest_sessionfinish():
    gc.unfreeze()  # Triton reports what is left at exit


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Keeps the tests out of the user's machine file and environments. Downloads are shared."""
    from uv import find_uv_bin

    from torchpace._util.tools import default_index

    folder = tmp_path_factory.mktemp("home")
    downloads = Path(subprocess.check_output([find_uv_bin(), "cache", "dir"], text=True).strip())
    downloads.mkdir(parents=True, exist_ok=True)
    (folder / "cache").mkdir()
    (folder / "cache" / "downloads").symlink_to(downloads)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", os.path.expanduser("~/.config"))  # noqa: PTH111
        patch.setenv("HOME", str(folder))
        if index := default_index():
            patch.setenv("UV_DEFAULT_INDEX", index)
        patch.setenv("PIP_CONFIG_FILE", os.devnull)  # or this machine's wheels would be found too
        for name in ("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL"):
            patch.delenv(name, raising=False)
        patch.setenv("TORCHPACE_CACHE", str(folder / "cache"))
        patch.setenv("TORCHPACE_MACHINE", "box")
        patch.setenv("COLUMNS", "200")
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "tests")
            patch.setenv(f"GIT_{role}_EMAIL", "tests@example.invalid")
        yield folder


@pytest.fixture
def torch_cache(home, monkeypatch):
    """Installing a torch release takes a minute, so those are kept from one check to the next."""
    folder = Path(__file__).parents[1] / ".asv" / "test-cache"
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / "downloads").symlink_to((home / "cache" / "downloads").readlink())
    monkeypatch.setenv("TORCHPACE_CACHE", str(folder))


@pytest.fixture
def project(home, tmp_path, request):
    """A git repository with a config, a module `toy` and a suite on a scripted clock."""
    from projects import Project

    return _as_marked(Project.with_toy(tmp_path / "project"), request)


def _as_marked(project, request):
    """A test marked `smoke` has real processes in any case."""
    is_marked = request.node.get_closest_marker
    project.in_process = bool(is_marked("in_process")) and not (
        is_marked("smoke") or is_marked("processes")
    )
    return project


@pytest.fixture
def bare(home, tmp_path, monkeypatch):
    """An empty git repository. The active environment is the one that runs the tests."""
    from projects import BIN, Project

    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    return Project.without_config(tmp_path / "project")


@pytest.fixture
def releases(home, tmp_path, request):
    """A workspace that tracks three releases of a package `toy` on a local index."""
    from projects import Project

    return _as_marked(Project.with_releases(tmp_path / "workspace", home / "index"), request)


@pytest.fixture
def served(tmp_path):
    """The URL of `tmp_path`."""
    from projects import serving

    with serving(tmp_path) as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    from browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Any error, dialog or request to elsewhere fails the test."""
    page, trouble = browser.new_page(), []
    page.set_default_timeout(15_000)
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.stack))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    own = ("file:", "data:", "http://127.0.0.1:")
    page.on("request", lambda sent: sent.url.startswith(own) or trouble.append(sent.url))
    yield page
    page.close()
    assert trouble == []
