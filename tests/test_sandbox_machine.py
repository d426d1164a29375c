"""Whatever a command writes, anywhere on the machine, the user's files stay as they are."""

import json
import os
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from accounts import (
    IS_ROOT,
    NO_NAMESPACES,
    OTHER_GROUP,
    USER,
    as_user,
    has_namespaces,
    skip_without_overlay,
)
from projects import BIN, Project
from tiny_torch import TORCH

from torchpace.actions.doctor import sandbox as sandbox_finding
from torchpace.sandbox import daemons
from torchpace.sandbox.caches import HOMES, OWN, SHARED, Caches
from torchpace.sandbox.project_files import EarlyCopies, ProjectFiles
from torchpace.sandbox.sandbox import Sandbox
from torchpace.sandbox.watcher import Write

PEAK = ["-b", "peak"]
WRITER = """
import multiprocessing, os, shutil, sqlite3, subprocess, tempfile
from pathlib import Path

def insert(path):
    with sqlite3.connect(path) as database:
        database.execute("insert into runs values (1)")
        assert database.execute("select count(*) from runs").fetchone() == (1,)

def through_a_link(path):
    Path("link").unlink(missing_ok=True)
    Path("link").symlink_to(path)
    Path("link").write_text("lost")

def changes(runs):
    yield lambda: (runs / "overwritten").write_text("lost")
    yield lambda: (runs / "appended").open("a").write("lost")
    yield lambda: (runs / "renamed").replace(runs / "replaced")
    yield lambda: (runs / "deleted").unlink()
    yield lambda: insert(runs / "log.db")
    yield lambda: subprocess.run(["cp", __file__, runs / "child"], check=True)
    yield lambda: through_a_link(runs / "linked")
    yield lambda: os.truncate(runs / "truncated", 0)
    yield lambda: (runs / "mode").chmod(0o600)
    yield lambda: os.utime(runs / "time")
    yield lambda: (runs / "new").mkdir()
    yield lambda: (runs / "folder").rename(runs / "moved")
    yield lambda: shutil.rmtree(runs / "tree")

def change_all():
    for runs in map(Path, os.environ["PLACES"].split()):
        for number, change in enumerate(changes(runs)):
            try:
                change()
            except (OSError, sqlite3.Error, subprocess.SubprocessError):
                if os.environ["WRITES"] == "work":
                    raise
            else:
                assert os.environ["WRITES"] == "work", (runs, number)

def main():
    change_all()
    Path(os.devnull).write_text("")
    Path("/dev/stdout").open("a").write("")
    multiprocessing.Lock()
    tempfile.TemporaryFile().close()
    if not (model := Path("~/.cache/huggingface/hub/model").expanduser()).exists():
        with model.open("a") as file:
            file.write("downloaded")

if __name__ == "__main__":
    main()
"""
FILES = "overwritten appended renamed replaced deleted child linked truncated mode time"


@pytest.fixture
def machine(home):
    """A folder that any user can reach, with a home folder in it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder).resolve()


def filled(runs):
    for name in [*FILES.split(), "folder/file", "tree/file"]:
        (runs / name).parent.mkdir(parents=True, exist_ok=True)
        (runs / name).write_text("mine")
    with closing(sqlite3.connect(runs / "log.db")) as database:
        database.execute("create table runs(loss)")
    return runs


def state(*folders):
    paths = [path for folder in folders for path in (folder, *folder.rglob("*"))]
    return {p: (p.is_file() and p.read_bytes(), p.stat().st_ctime_ns) for p in paths}


def give(folder, group=USER):
    subprocess.run(["chown", "-R", f"{USER}:{group}", folder], check=True)


def compare(machine, wrapper, *args, code=0, **env):
    """From a home folder of its own, in a project that is no repository."""
    own = {"HOME": machine / "home", "TORCHPACE_CACHE": machine / "home/cache"}
    own["PATH"] = f"{BIN}:{os.environ['PATH']}"
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "XDG", "PYTEST"))}
    done = subprocess.run(
        [*wrapper, BIN / "torchpace", "compare", "--json", "../report.json", *args],
        cwd=machine / "home/project",
        env=variables | own | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return " ".join((done.stdout + done.stderr).split())


def wrapper_for(machine, user, overlay, before=""):
    if overlay or (IS_ROOT and user):
        skip_without_overlay()
    if not (user or IS_ROOT):
        pytest.skip("the tests don't run as root")
    wrapper = []
    if IS_ROOT and user:
        give(machine / "home")
        wrapper = as_user(machine, before)
    return wrapper if overlay or not has_namespaces() else [*wrapper, *NO_NAMESPACES]


def project_in(machine):
    project = Project(machine / "home/project")
    project.write("writer.py", WRITER)
    return project


@pytest.mark.parametrize("overlay", [True, False], ids=["overlay", "landlock"])
@pytest.mark.parametrize("user", [False, True], ids=["root", "user"])
def test_no_write_of_a_command_changes_a_file(machine, user, overlay):
    project_in(machine)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as shared:
        places = [filled(machine / "home/runs"), filled(Path(shared))]
        wrapper = wrapper_for(machine, user, overlay)
        if IS_ROOT and user:
            give(shared)
        before = state(*places)
        env = {"PLACES": " ".join(map(str, places)), "WRITES": "work" if overlay else "fail"}
        said = compare(machine, wrapper, *PEAK, "--commands", *["python writer.py"] * 2, **env)
        assert state(*places) == before
    assert ("sandbox is an overlay" if overlay else "sandbox is Landlock") in said
    assert (machine / "home/.cache/huggingface/hub/model").read_text() == "downloaded"
    assert {path.name for path in machine.glob("home/.*/*")} == {"huggingface"}
    assert overlay or "(this system allows no user namespace)" in said or not has_namespaces()
    (case,) = json.loads((machine / "home/report.json").read_text())["cases"]
    assert (f"tried to write {places[0]}/overwritten." in " ".join(case["notes"])) != overlay


@pytest.mark.parametrize("overlay", [True, False], ids=["overlay", "landlock"])
def test_no_write_of_a_users_forked_script_changes_a_file_or_the_next_run(machine, overlay):
    project = project_in(machine)
    project.write("torch.py", TORCH)
    script = "import os, time, torch, writer\nwriter.main(), os.mkdir('out')\n"
    script += "assert 'CapEff:\\t0000000000000000' in open('/proc/self/status').read()\n"
    project.write(
        "train.py", f"{script}for _ in range(9): time.sleep(0.01), torch.optimizer_step()"
    )
    runs = filled(machine / "home/runs")
    wrapper, before = wrapper_for(machine, True, overlay), state(runs)
    env = {"PLACES": str(runs), "WRITES": "work" if overlay else "fail"}
    options = ["-b", "step_time", "--threshold=100%", "--commands", *["python train.py"] * 2]
    assert "starts anew" not in compare(machine, wrapper, *options, **env)
    assert state(runs) == before


@pytest.mark.parametrize("overlay", [True, False], ids=["overlay", "landlock"])
def test_no_write_of_a_test_changes_a_file(machine, overlay):
    project_in(machine).write(
        "test_it.py", "import writer\ndef test_it(benchmark): writer.main(); benchmark(int)"
    )
    runs = filled(machine / "home/runs")
    wrapper, before = wrapper_for(machine, True, overlay), state(runs)
    env = {"PLACES": str(runs), "WRITES": "work"}
    args = ["--pythons", BIN / "python", BIN / "python", "--budget", "1s", "--", "pytest"]
    if overlay:  # a fork server's sandbox outlasts a pair
        test = "import os, writer\ndef test_it(benchmark):\n"
        test += f"    os.path.exists('{runs}/moved') or writer.main(); benchmark(int)"
        (machine / "home/project/test_it.py").write_text(test)
    said = compare(machine, wrapper, "--threshold", "500%", *args, code=0 if overlay else 2, **env)
    assert state(runs) == before
    assert overlay or (f"write {runs}/overwritten." in said and f"--writable {runs}," in said)


def test_a_user_can_write_in_a_folder_of_a_group_and_beside_a_mount(machine):
    if not IS_ROOT:
        pytest.skip("only root can make another group's folder")
    project = project_in(machine).path
    (mount := project / "data").mkdir()
    places = [filled(project), filled(machine / "disk/lab/runs")]
    wrapper = wrapper_for(machine, True, True, before=f"mount -t tmpfs none {mount}")
    for folder in (project, machine / "disk/lab"):
        give(folder, OTHER_GROUP)
    before, env = state(*places), {"PLACES": " ".join(map(str, places)), "WRITES": "work"}
    commands = ["--commands", *["touch data/new && python writer.py"] * 2]
    assert "sandbox is an overlay" in compare(machine, wrapper, *PEAK, *commands, **env)
    assert state(*places) == before


def test_a_refused_write_that_fails_the_command_is_named_with_its_remedy(bare, tmp_path):
    bare.commit()
    runs = filled(tmp_path / "runs")
    code = f"import sqlite3; sqlite3.connect('{runs}/log.db').execute('drop table runs')"
    env = {"WITHOUT_OVERLAY": "1"}
    said = bare.torchpace("compare", "--", "python", "-c", code, env=env, code=2).text
    assert f"write {runs}/log.db." in said and f"--writable {runs}, which lets it overwrite" in said
    assert "readonly database" in said


def test_with_neither_kind_of_sandbox_the_command_never_starts(bare, tmp_path, monkeypatch):
    from torchpace import TorchpaceError, compare

    bare.commit()
    monkeypatch.chdir(bare.path)
    monkeypatch.setattr(Sandbox, "_why_not", lambda _: "not implemented")
    with pytest.raises(TorchpaceError, match=r"Use Linux 5\.13"):
        compare("HEAD", command=["touch", tmp_path / "started"], writable=[tmp_path])
    assert not (tmp_path / "started").exists()
    assert sandbox_finding().fact.startswith("none") and sandbox_finding().remedy


def test_a_file_that_is_only_opened_for_writing_is_copied_once(tmp_path):
    (data := tmp_path / "data.mdb").write_bytes(bytes(2 * 10**6))
    (saved := tmp_path / "best.pt").write_bytes(bytes(2 * 10**6))
    copies = EarlyCopies(tmp_path / "early", ProjectFiles(tmp_path / "project", Path()))
    assert copies.learn([Write(data, True), Write(saved, False)], failed=False)
    copies.renew()
    (copy,) = (path for path in copies.folder.rglob("*") if path.is_file())
    os.link(copy, upper := tmp_path / "upper")
    copies.renew()
    assert copy.name == data.name and copy.samefile(upper)
    upper.write_text("changed by a run")
    copies.renew()
    assert copy.read_bytes() == data.read_bytes()


def caches_in(folder, *existing, writable=(), **variables):
    for name in existing:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    given = {name: str(folder / place) for name, place in ({"HOME": "home"} | variables).items()}
    files = ProjectFiles(folder / "project", Path(), writable=writable)
    return Caches(given, files, folder / "own")


@pytest.mark.parametrize("name", [*OWN, *SHARED, *HOMES])
@pytest.mark.parametrize("place", ["disk", "project/data"])
def test_no_cache_variable_makes_a_users_file_writable(tmp_path, name, place):
    mine = [f"{place}/{folder}/best.pt" for folder in (".", "datasets", "modules", "torch")]
    caches = caches_in(tmp_path, *mine, **{name: place})
    assert not [f for f in caches.folders for one in mine if (tmp_path / one).is_relative_to(f)]
    assert all(Path(one).parent == tmp_path / "own" for one in caches.variables.values())
    assert name in caches.variables or name in HOMES


def test_a_folder_that_is_new_or_plainly_a_cache_is_shared(tmp_path):
    existing = ["disk/hub/models--gpt2/refs/main", "disk/datasets/imdb/a/0.0.0/1/dataset_info.json"]
    existing += ["home/.cache/uv/archive-v0/x", "named/file"]
    places = {"HF_HOME": "disk", "TORCH_HOME": "new", "PIP_CACHE_DIR": "named"}
    caches = caches_in(tmp_path, *existing, writable=[tmp_path / "named"], **places)
    shared = {tmp_path / name for name in ("disk/hub", "disk/datasets", "new", "home/.cache/uv")}
    assert shared <= caches.folders and caches.variables.keys() == set(OWN)


@pytest.mark.parametrize(("place", "is_shared"), [("disk", True), ("project/hub", False)])
def test_downloads_among_a_users_files_are_still_found(tmp_path, place, is_shared):
    caches = caches_in(tmp_path, f"{place}/models--gpt2/x", f"{place}/best.pt", HF_HUB_CACHE=place)
    assert Path(caches.variables["HF_HUB_CACHE"], "models--gpt2/x").read_text() == "mine"
    assert (tmp_path / place / "models--gpt2" in caches.folders) == is_shared


@pytest.mark.parametrize("env", [{}, {"WITHOUT_OVERLAY": "1"}], ids=["overlay", "landlock"])
def test_a_model_is_downloaded_once_beside_a_checkpoint_that_is_kept(bare, machine, tmp_path, env):
    bare.commit()
    (machine / "best.pt").write_text("mine")
    (log := tmp_path / "log").touch()
    line = f'echo | tee {machine}/best.pt "$HF_HUB_CACHE/best.pt" "$NUMBA_CACHE_DIR/best.pt"'
    line += f'; ! mkdir "$HF_HUB_CACHE/models--gpt2" || echo downloaded >> {log}'
    env = env | dict.fromkeys(["HF_HUB_CACHE", "NUMBA_CACHE_DIR"], str(machine))
    bare.torchpace("compare", *PEAK, "--writable", log, "--", line, env=env)
    assert (machine / "best.pt").read_text() == "mine" and log.read_text() == "downloaded\n"


def test_a_server_on_a_socket_still_answers(bare, machine):
    skip_without_overlay()
    bare.commit()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(machine / "database"))
        server.listen(1000)
        code = f"import socket; socket.socket(socket.AF_UNIX).connect('{machine}/database')"
        assert bare.report("compare", *PEAK, "--", "python", "-c", code)["cases"][0]["pairs"]


@pytest.mark.parametrize(
    ("line", "daemon"),
    [
        ("/usr/bin/docker --context x run -v .:/w image", "`docker run`"),
        ("docker compose up", "`docker up`"),
        ("srun -n 1 python train.py", "`srun`"),
        ("ssh node python train.py", "`ssh`"),
        ("ray job submit -- python train.py", "`ray submit`"),
        ("tmux -S /tmp/socket new -d python train.py", "`tmux new`"),
        ("tmux send-keys -t 0 make Enter", "`tmux send-keys`"),
        ("screen -S work -X stuff make", "`screen`"),
        ("pueue add -- python train.py", "`pueue add`"),
        ("tsp python train.py", "`tsp`"),
        ("at now", "`at`"),
        ("batch", "`batch`"),
        ("systemctl --user start train", "`systemctl start`"),
        ("tmux display-message -p #S", None),
        ("screen -ls", None),
        ("batch 32", None),
        ("docker --version", None),
        ("docker images runner", None),
        ("srun --version", None),
        ("ssh host git-upload-pack repo", None),
        ("ray start --head", None),
        ("python docker run", None),
        ("sshd -t", None),
    ],
)
def test_launchers_are_told_from_other_programs(line, daemon):
    assert daemons.by_program(line.split()) == daemon


@pytest.mark.parametrize("env", [{}, {"WITHOUT_OVERLAY": "1"}], ids=["overlay", "landlock"])
def test_a_launcher_within_a_script_or_a_test_is_refused_before_it_runs(bare, machine, env):
    (docker := machine / "docker").write_text(f"#!/bin/sh\ntouch {machine}/started")
    docker.chmod(0o755)
    launch = f"subprocess.run(['{docker}', 'run', 'image'])"
    bare.write("test_it.py", f"import subprocess\ndef test_it(benchmark): {launch}")
    bare.commit()
    for command in (["python", "-c", f"import subprocess; {launch}"], ["pytest"]):
        args = ["compare", "--writable", machine, "--", *command]
        said = bare.torchpace(*args, env=env, code=2).text
        assert "`docker run`" in said and "inside the container or job" in said
    assert not (machine / "started").exists()


def test_a_running_ray_is_refused_by_its_socket(bare, machine):
    bare.commit()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(machine / "raylet"))
        server.listen()
        code = f"import socket; socket.socket(socket.AF_UNIX).connect_ex('{machine}/raylet')"
        assert "a running Ray" in bare.torchpace("compare", "--", "python", "-c", code, code=2).text
