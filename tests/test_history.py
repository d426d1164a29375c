import json
import multiprocessing
import os
import signal
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
from projects import ROOT, add_wheel

from torchpace._util.errors import BuildError, TorchpaceError
from torchpace.config.settings import Settings
from torchpace.envs import cache
from torchpace.envs.cache import Cache
from torchpace.envs.installer import Installer
from torchpace.envs.matrix import identity_variables
from torchpace.vcs.git import GitRepo
from torchpace.vcs.index import new_releases
from torchpace.vcs.release_history import ReleaseList, generated_repo, read_releases

pytestmark = pytest.mark.in_process


@pytest.fixture(scope="module")
def torch_history(tmp_path_factory):
    return GitRepo(generated_repo(ROOT / "releases.json", tmp_path_factory.mktemp("cache")))


def test_the_commits_under_which_results_are_stored_never_change(torch_history):
    assert torch_history.resolve("2.16.0") == "d482a03a24f2daed9145d2049647b5de68357b66"


def test_a_release_is_a_tag_and_a_series_is_a_branch(torch_history):
    assert torch_history.resolve("release/2.14") == torch_history.resolve("v2.14.1")
    assert torch_history.read("v2.5.1", "requirements.txt") == "torch==2.5.1\n"
    labels = map(torch_history.label, torch_history.commits("2.13.0..v2.16.0"))
    assert list(labels) == ["v2.16.0", "v2.15.0", "v2.14.1", "v2.14.0"]
    assert len(torch_history.commits("v2.16.0")) == 29


def test_a_late_patch_changes_no_other_commit(torch_history, tmp_path):
    data = json.loads((ROOT / "releases.json").read_text())
    data["releases"].append({"version": "2.9.99", "date": "2030-01-01"})
    (tmp_path / "releases.json").write_text(json.dumps(data))
    longer = GitRepo(generated_repo(tmp_path / "releases.json", tmp_path))
    assert longer.resolve("main") == torch_history.resolve("main")
    assert longer.resolve("release/2.9^") == torch_history.resolve("release/2.9")


def test_an_unknown_revision_names_the_nearest(torch_history):
    with pytest.raises(TorchpaceError, match=r"Unknown revision 'relase/2.15'.*'release/2.15'"):
        torch_history.commits("relase/2.15..main")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not a release list"),
        ('{"format": 2}', "newer format"),
        ('{"format": 1, "package": "x", "releases": [{"version": "v1"}]}', "write 'v1' as '1'"),
    ],
)
def test_a_bad_release_list_is_explained(tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(TorchpaceError, match=message):
        read_releases(tmp_path / "r.json")


class Ranges(SimpleHTTPRequestHandler):
    def do_GET(self):
        if "Range" not in self.headers:
            return super().do_GET()
        with open(self.translate_path(self.path), "rb") as file:  # noqa: PTH123
            data = file.read()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = data[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(data)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part)


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Ranges, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def test_nightlies_are_listed_measured_and_outlive_their_index(releases, tmp_path):
    """As on PyTorch's index: local versions, and a dependency that is a nightly itself."""
    index, days = tmp_path / "whl" / "nightly" / "cpu", [20261130, 20261201, 20261202, 20261203]
    add_wheel(index, "toy", "2.0.0", {})
    for day in days:
        add_wheel(index, "kernels", f"1.0.dev{day}", {"kernels.py": f"A = {1 + (day > 20261202)}"})
        files = {"toy.py": "import kernels\nCOST = dict(a=kernels.A, b=1)"}
        add_wheel(index, "toy", f"2.1.0.dev{day}+cpu", files, requires=[f"kernels==1.0.dev{day}"])
    listed = {"format": 1, "package": "toy", "nightly": True, "releases": []}
    releases.write("releases.json", json.dumps(listed))
    with serving(tmp_path) as url:
        releases.settings(index=f"{url}whl/nightly/cpu")
        done = releases.torchpace("releases", "--update", "--since", "2.1.0.dev20261201")
        assert done.out.split()[:2] == ["v2.1.0.dev20261201", "2026-12-01"]
        assert "Added 3 releases" in done.out

        next(index.glob("toy/*20261201*")).unlink()
        add_wheel(index, "toy", "2.0.0", {})  # lists the wheels anew
        done = releases.torchpace("run", "ALL", "--budget=1s", code=3)
        assert "v2.1.0.dev20261203 against v2.1.0.dev20261202: 1 slower, 1 same" in done.out
        assert "a nightly index drops builds" in done.text
    assert all("nightly_cpu" in path.name for path in releases.result_files())


def test_update_appends_new_final_releases_with_their_upstream_commits(releases, tmp_path):
    index = tmp_path / "index"
    for version in ("0.9.0", "2.0.0", "2.1.0+cpu", "2.2.0rc1"):
        add_wheel(index, "toy", version, {"toy/version.py": f"git_version = '{'a' * 40}'"})
    with serving(index) as url:
        releases.settings(index=url)
        assert "Added 1 release" in releases.torchpace("releases", "--update").out
        assert "up to date" in releases.torchpace("releases", "--update").out
    assert releases.torchpace("releases").out.split()[-3:] == ["v2.1.0", "2024-02-03", "a" * 40]
    assert "Check the network" in releases.torchpace("releases", "--update", code=2).err


def test_new_releases_are_read_from_an_index_in_a_folder(tmp_path):
    add_wheel(tmp_path, "toy", "1.0", {"toy/version.py": f"git_version = '{'a' * 40}'"})
    listed = ReleaseList(format=1, package="toy", releases=[])
    (release,) = new_releases(listed, tmp_path.as_uri(), None)
    assert (release.version, str(release.date), release.commit) == ("1.0", "2024-02-03", "a" * 40)
    with pytest.raises(TorchpaceError, match="has no package 'toy'"):
        list(new_releases(listed, (tmp_path / "empty").as_uri(), None))


def test_new_releases_are_read_with_pips_certificates(tmp_path, monkeypatch):
    def send(session, request, **options):
        trusted[request.url.endswith(".whl")] = options["verify"]
        return real(session, request, **options)

    trusted, real = {}, requests.Session.send
    monkeypatch.setattr(requests.Session, "send", send)
    monkeypatch.setattr("torchpace.vcs.index.pip_settings", lambda: {"cert": "company.pem"})
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    add_wheel(tmp_path, "toy", "1.0", {})
    with serving(tmp_path) as url:
        list(new_releases(ReleaseList(format=1, package="toy", releases=[]), url, None))
    assert trusted == {False: "company.pem", True: "company.pem"}


def test_an_index_names_the_series_but_its_host_and_password_do_not():
    settings = Settings(index="https://me:secret@example.invalid/whl/cu126/", threads=2)
    assert identity_variables(settings) == {"TORCHPACE_THREADS": "2", "TORCHPACE_INDEX": "cu126"}


def test_a_full_disk_during_an_install_is_explained(tmp_path, monkeypatch):
    uv = tmp_path / "uv"
    uv.write_text("#!/bin/sh\necho 'failed to write: No space left on device' >&2; exit 2")
    uv.chmod(0o755)
    monkeypatch.setattr("torchpace.envs.installer.find_uv_bin", lambda: uv)
    with pytest.raises(BuildError, match=r"is full\. Free some space"):
        Installer(tmp_path / "downloads").install(tmp_path, ["x"])


def test_installed_libraries_are_dropped_from_the_page_cache(tmp_path, monkeypatch):
    (folder := tmp_path / "lib/python3.11/site-packages/torch/lib").mkdir(parents=True)
    for name in ("libtorch.so", "libgomp.so.1", "notes.txt"):
        (folder / name).touch()
    dropped = []
    monkeypatch.setattr("torchpace.envs.installer.find_uv_bin", lambda: "true")
    monkeypatch.setattr(
        "os.posix_fadvise", lambda file, *_: dropped.append(Path(f"/dev/fd/{file}").resolve().name)
    )
    Installer(tmp_path / "downloads").install(tmp_path / "bin" / "python", ["x"])
    assert sorted(dropped) == ["libgomp.so.1", "libtorch.so"]


def fill(path, size=100_000):
    path.mkdir()
    (path / "data").write_bytes(os.urandom(size))


def obtain(root, key, build=fill, most=10**9):
    return Cache(root, most).obtain(key, build, lambda entry: None)


def in_processes(count, function):
    processes = [multiprocessing.get_context("fork").Process(target=function) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_processes_that_want_one_entry_build_it_once(tmp_path):
    def build(path):
        (tmp_path / f"built-{os.getpid()}").touch()
        time.sleep(0.2)
        fill(path)

    def use():
        assert (obtain(tmp_path, "a", build).path / "data").exists()

    assert in_processes(3, use) == [0, 0, 0]
    assert len(list(tmp_path.glob("built-*"))) == 1


def test_a_build_that_fails_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError):
        obtain(tmp_path, "a", lambda path: fill(path) or 1 / 0)
    assert not (tmp_path / "environments" / "a").exists()


def test_a_build_that_was_killed_is_done_again(tmp_path):
    def dying(path):
        fill(path, 1)
        os.kill(os.getpid(), signal.SIGKILL)

    assert in_processes(1, lambda: obtain(tmp_path, "a", dying)) == [-signal.SIGKILL]
    with closing(obtain(tmp_path, "a")) as lease:
        assert (lease.path / "data").stat().st_size == 100_000


def test_over_its_cap_the_cache_drops_the_least_recently_used_entry_not_in_use(tmp_path):
    with closing(obtain(tmp_path, "in-use", most=350_000)):
        for key in ("reused", "idle", "reused", "new"):
            time.sleep(0.02)
            obtain(tmp_path, key, most=350_000).close()
    left = {path.name for path in (tmp_path / "environments").iterdir() if path.is_dir()}
    assert left == {"in-use", "reused", "new"}


def test_dropping_many_small_entries_does_not_walk_the_cache_for_each(tmp_path, monkeypatch):
    for number in range(20):
        obtain(tmp_path, str(number), partial(fill, size=10_000)).close()
    walked, usage = [], cache.disk_usage
    monkeypatch.setattr(cache, "disk_usage", lambda path: walked.append(path) or usage(path))
    obtain(tmp_path, "large", partial(fill, size=300_000), most=330_000).close()
    assert walked.count(tmp_path) == 2
    assert 300_000 < usage(tmp_path) <= 330_000
