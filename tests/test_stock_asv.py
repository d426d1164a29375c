"""The `asv` command itself, with the plugin and no terminal, on a small release history."""

import inspect
import json
import re
import socket
import urllib.request

import psutil
import pytest
from projects import SUITE, A, B, add_wheel

pytestmark = pytest.mark.in_process


@pytest.fixture(params=["paired", "own way"])
def either_way(request):
    (place,) = {"project", "releases"} & set(inspect.signature(request.function).parameters)
    request.getfixturevalue(place).settings(paired_asv=request.param == "paired")


@pytest.mark.smoke
@pytest.mark.usefixtures("either_way")
def test_run_compare_and_publish_work_on_a_range_of_releases(releases):
    releases.asv("run", "v1.0.0..v2.0.0")
    older, newer = releases.result_files()
    assert (releases.values(older), releases.values(newer)) == ({A: 1, B: 1}, {A: 3, B: 1})
    assert releases.notes(newer).environment["packages"]["toy"] == "2.0.0"

    table = releases.asv("compare", "release/1.1", "2.0.0").out
    assert re.search(rf"\+ .* 3(\.00)? .*{re.escape(A)}", table)

    releases.asv("publish")
    site = releases.path / "html"
    assert list(json.loads((site / "index.json").read_text())["benchmarks"]) == [A[:-5]]
    assert not re.search(r'(src|href)="(https?:)?//', (site / "index.html").read_text())


@pytest.mark.usefixtures("either_way")
def test_continuous_find_and_check_work(releases):
    assert "PERFORMANCE DECREASED" in releases.asv("continuous", "1.1.0", "2.0.0", code=1).out
    found = releases.asv("find", "v1.0.0..v2.0.0", A).text
    assert re.search(r"Greatest regression found: \w+ <(main|v2.0.0|release/2.0)", found)
    assert "No problems found" in releases.asv("check").out


@pytest.mark.usefixtures("either_way")
def test_a_bare_run_means_the_default_preset_and_skip_existing_fills_in_the_rest(releases):
    releases.settings(presets={"default": [{"model": "a"}]})
    releases.asv("run")
    (path,) = releases.result_files()
    assert releases.values(path) == {A: 3}
    releases.asv("run", "--skip-existing", "-b", "Toy")
    assert releases.values(path) == {A: 3, B: 1}
    assert "time_call" not in releases.asv("run", "--skip-existing", "-b", "Toy").out


def test_a_preset_that_matches_nothing_is_an_error(releases):
    releases.settings(presets={"mine": ["nothing"]})
    assert "the rule 'nothing' matches no case" in releases.asv("run", "-b", "mine", code=1).text
    assert "matches no case" in releases.asv("check", code=1).text


def test_quick_does_not_replace_real_results(project):
    project.suite(SUITE.replace("toy.COST[model]", "float(__import__('os').environ['COST'])"))
    project.asv("run", env={"COST": "1"})
    project.asv("run", "--quick", env={"COST": "9"})
    assert project.values(project.result_files()[0]) == {A: 1, B: 1}


def test_tags_are_stored_under_their_commits(releases):
    releases.asv("run", "TAGS", "-b", A)
    assert [bool(re.match("[0-9a-f]{8}-", p.name)) for p in releases.result_files()] == [True] * 3


def test_an_unknown_revision_is_one_message(releases):
    for args in (["run", "v1.0.0..v2.0.1"], ["compare", "1.0.0", "v2.0.1"]):
        done = releases.asv(*args, code=1)
        assert "Unknown revision 'v2.0.1'. Did you mean 'v2.0.0'?" in done.text


@pytest.mark.usefixtures("either_way")
def test_a_release_without_a_wheel_for_this_python_leaves_the_others_to_run(releases, home):
    add_wheel(home / "index", "toy", "1.5.0", {"toy.py": ""}, tag="cp27-cp27m-manylinux1_x86_64")
    listed = json.loads((releases.path / "releases.json").read_text())
    listed["releases"].insert(2, {"version": "1.5.0", "date": "2024-01-02"})
    releases.write("releases.json", json.dumps(listed))
    done = releases.asv("run", "v1.0.0..v2.0.0", code=2)
    assert done.text.count("has no wheel for this Python") == 1
    assert [releases.values(path)[A] for path in releases.result_files()] == [1, 3]


def test_without_a_network_a_new_release_is_one_message_and_an_installed_one_runs(releases):
    releases.asv("run", "v2.0.0^!")
    releases.asv("run", "v2.0.0^!", env={"UV_OFFLINE": "1"})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        releases.settings(index=f"http://127.0.0.1:{closed.getsockname()[1]}/simple")
        done = releases.asv("run", "v2.0.0^!", code=1, env={"UV_HTTP_RETRIES": "0"})
    assert done.text.count("can't be reached") == 1
    assert releases.values(releases.result_files()[0]) == {A: 3, B: 1}


@pytest.mark.usefixtures("either_way")
@pytest.mark.processes
def test_a_case_that_crashes_hangs_or_skips_has_its_reason_and_the_others_go_on(project):
    project.suite("""
        import ctypes, pathlib, subprocess, sys, time, os

        def track_crash(): ctypes.string_at(0)
        def track_raise(): raise ValueError("bad shape")
        def track_hang():
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
            pathlib.Path(os.environ["ASV_CONF_DIR"], "child").write_text(str(child.pid))
            time.sleep(99)
        track_hang.timeout = 1
        def track_skip(): return 1
        def no(): raise NotImplementedError("needs a GPU")
        track_skip.setup = no
        def track_works(): return 7
    """)
    done = project.asv("run", code=2)
    (path,) = project.result_files()
    reasons = {name[12:]: note.reason for name, note in project.notes(path).cases.items()}
    assert reasons.pop("hang").startswith("stopped after 1 s")
    assert reasons == {
        "crash": "crashed: Segmentation fault",
        "raise": "ValueError: bad shape",
        "skip": "needs a GPU",
        "works": None,
    }
    assert all(reason in done.text for reason in reasons.values() if reason)
    assert [value for value in project.values(path).values() if value is not None] == [7]
    child = int((project.path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie"


@pytest.mark.usefixtures("either_way")
def test_a_truncated_result_file_is_set_aside(project):
    project.asv("run")
    (path,) = project.result_files()
    path.write_text(path.read_text()[:50])
    assert f"{path.name} is damaged" in project.torchpace("doctor").text
    assert "is damaged" in project.asv("run").text
    assert project.values(path) == {A: 1, B: 1}
    assert len(path.with_name(f"{path.name}.damaged1").read_text()) == 50


def test_a_failed_publish_leaves_the_old_site(project):
    project.asv("run")
    project.torchpace("publish")
    project.configure(branches=["gone"])
    project.asv("publish", code=1)
    assert (project.path / "html" / "index.json").is_file()


def test_publish_refuses_to_replace_the_project(project):
    project.asv("run")
    project.configure(html_dir=".")
    assert "holds more than a site" in project.torchpace("publish", code=2).err
    assert (project.path / "toy.py").is_file()


def test_publish_serves_on_loopback(project):
    project.asv("run")
    with project.start("torchpace", "publish", "--serve", "--port=0") as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            listening = psutil.Process(server.pid).net_connections()
            assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
            with urllib.request.urlopen(f"{address}index.json") as reply:
                assert json.load(reply)["project"] == "toy"
        finally:
            server.kill()


@pytest.mark.parametrize("command", ["list", "publish", "releases"])
def test_a_command_outside_a_workspace_says_where_to_run_it(project, command):
    (project.path / "asv.conf.json").unlink()
    assert "There is no file asv.conf.json" in project.torchpace(command, code=2).err
