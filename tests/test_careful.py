"""A command is the user's real program: their files stay as they are, and no process is left."""

import os
import shutil
import signal
import socket
import subprocess

import psutil
import pytest
from projects import snapshot, wait_for

PEAK = ["-b", "peak"]
WRITER = """
set -e
test "$(cat data/set weights.pt .env linked/set outside.pt)" = "$(printf '%s\\n' 1 2 3 4 5)"
test "$(ls *.py)" = {only}.py
test ! -e out/new && test ! -e package
mkdir -p out && echo {only} > out/new
for file in data/set weights.pt linked/set outside.pt *.py "$1/out/last.pt"; do
    echo changed >> "$file"
done
rm .env
test "$(cat out/new)" = {only}
"""


@pytest.fixture(params=["overlay", "copy"])
def env(request):
    if request.param == "copy":
        return {"WITHOUT_OVERLAY": "1"}
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("this system gives no namespace")
    return {}


def test_each_run_has_its_revision_and_the_untracked_files_and_changes_nothing(bare, env, tmp_path):
    elsewhere = tmp_path / "else:where"
    elsewhere.mkdir()
    (elsewhere / "set").write_text("4\n")
    (elsewhere / "model").write_text("5\n")
    bare.write(".gitignore", "data\n*.pt\n")
    (bare.path / "linked").symlink_to("../else:where")
    for name in ("old", "new"):
        bare.git("rm", "-q", "--ignore-unmatch", "*.py")
        bare.write(f"{name}.py", "")
        bare.write("run.sh", WRITER.format(only=name))
        bare.commit(name)
    bare.write("package/module.py", "")
    bare.commit("later")
    bare.write("package/__pycache__/module.pyc", "")
    for name, text in {"data/set": 1, "weights.pt": 2, ".env": 3, "out/last.pt": 6}.items():
        bare.write(name, f"{text}\n")
    (bare.path / "outside.pt").symlink_to(elsewhere / "model")
    before = snapshot(tmp_path)
    report = bare.report("compare", "old", "new", *PEAK, "--", "sh", "run.sh", bare.path, env=env)
    assert report["cases"][0]["pairs"] >= 3 and snapshot(tmp_path) == before


def test_the_working_tree_is_a_side_with_its_edits_from_any_folder(bare, env):
    bare.write("env/lib.py", "WHO = 'old'")
    bare.write("tools/run.py", "import sys, env.lib, new; sys.exit(env.lib.WHO + open('x').read())")
    bare.commit()
    bare.write("env/lib.py", "WHO = 'new'")
    bare.write("tools/new.py", "")
    bare.write("tools/x", ".here")
    bare.path /= "tools"
    for sides, said in ((["HEAD", "HEAD"], "old.here"), (["HEAD"], "new.here")):
        report = bare.report("compare", *sides, "--", "python", "run.py", env=env, code=3)
        assert report["cases"][0]["printed"] == said


def test_links_are_followed_as_in_the_project_and_nothing_behind_one_changes(bare, env, tmp_path):
    for name in ("shared/a", "hub/blobs/1", "hub/snapshot/b", "disk/c"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name[0])
    (tmp_path / "hub/snapshot/weights").symlink_to("../blobs/1")
    (bare.path / "configs").symlink_to("../shared")
    bare.write("data/.gitkeep", "")
    bare.commit("old")
    (bare.path / "configs").unlink()
    bare.write("configs/a", "s")
    bare.commit("new")
    shutil.rmtree(bare.path / "data")
    (bare.path / "data").symlink_to(tmp_path / "disk")
    (bare.path / "model").symlink_to(tmp_path / "hub/snapshot")
    before, files = snapshot(tmp_path), "configs/a model/weights data/c"
    line = f'test "$(cat {files})" = shd && echo | tee {files} "$OUT" && git tag made'
    env = env | {"OUT": f"{bare.path}/out"}
    bare.torchpace("compare", "old", "new", *PEAK, "--", line, env=env)
    assert snapshot(tmp_path) == before


def test_nothing_changes_through_another_name_of_the_project_or_a_link_to_nothing(
    bare, env, tmp_path
):
    bare.write("pyvenv.cfg", "")
    bare.commit()
    bare.write("out/last", "mine")
    (tmp_path / "store").mkdir()
    (bare.path / "next.pt").symlink_to("../store/next.pt")
    (tmp_path / "alias").symlink_to(bare.path)
    before = snapshot(tmp_path)
    bare.torchpace("compare", *PEAK, "--", f"echo | tee next.pt {tmp_path}/alias/out/last", env=env)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("env", ["overlay"], indirect=True)
def test_a_worktree_keeps_its_branch(bare, env, tmp_path):
    commit = bare.commit()
    bare.git("worktree", "add", "--quiet", tmp_path / "other")
    bare.path = tmp_path / "other"
    bare.torchpace("compare", *PEAK, "--commands", *["git commit --allow-empty -m results"] * 2)
    assert bare.git("rev-parse", "HEAD") == commit


def test_a_revision_runs_its_own_code_beside_the_users_build_and_new_package(bare, env):
    bare.write(".gitignore", "built")
    bare.write("source", "old")
    bare.write("model.py", "WHO = 'old'")
    bare.commit()
    (bare.path / "model.py").unlink()
    bare.write("model/__init__.py", "WHO = 'new'")
    line = "test built -nt source || cp source built; cat built"
    line += "; python -c 'import model; exit(model.WHO)'"
    for _ in range(2):  # the second time, the checkout is older than the build
        bare.write("built", "new")
        report = bare.report("compare", "HEAD", "HEAD", "--", line, env=env, code=3)
        assert report["cases"][0]["printed"] == "oldold"


def test_sides_that_wait_for_one_lock_run_one_after_the_other(bare, tmp_path):
    bare.write("work.py", "import time\nwhile time.process_time() < 0.4: pass")
    bare.commit()
    command = ["flock", tmp_path / "lock", "python", "work.py"]
    (case,) = bare.report("compare", *PEAK, "--", *command)["cases"]
    assert "wait for each other" in case["notes"][0]


def test_what_is_too_large_to_copy_is_refused_until_it_is_said_to_be_only_read(bare, tmp_path):
    bare.commit()
    bare.write("data/large", "x" * 2 * 10**6)
    started, env = tmp_path / "started", {"WITHOUT_OVERLAY": "1"}
    command = ["--", f"touch {started}; test -s data/large"]
    assert "--read-only data." in bare.torchpace("compare", *command, env=env, code=2).text
    assert not started.exists()
    bare.torchpace("compare", *PEAK, "--read-only", "data", *command, env=env)
    assert started.exists()


def test_sides_that_want_one_port_run_one_after_the_other(bare):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    bare.write(
        "serve.py",
        f"""
        import socket, time
        with socket.create_server(("127.0.0.1", {port})):
            time.sleep(0.6)
        """,
    )
    bare.commit()
    (case,) = bare.report("compare", *PEAK, "--", "python", "serve.py")["cases"]
    assert case["method"]["turns"] == "apart" and "one after the other" in case["notes"][0]


def test_a_process_in_a_session_of_its_own_works_only_in_its_sides_turns(bare, tmp_path):
    bare.write(
        "work.py",
        f"""
        import time
        beats = []
        while time.process_time() < 0.4:
            beats.append(round(time.monotonic(), 3))
        with open("{tmp_path}/beats", "a") as file:
            print(*set(beats), file=file)
        """,
    )
    bare.commit()
    bare.torchpace("compare", *PEAK, "--", "setsid --fork --wait python work.py | cat")
    *_, one, other = (set(line.split()) for line in (tmp_path / "beats").read_text().splitlines())
    assert max(map(float, one)) > min(map(float, other))
    assert len(one & other) < 0.25 * len(one)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_and_no_file_is_left_after_an_interruption(bare, tmp_path, number):
    runs = tmp_path / "runs"
    bare.write(
        "run.sh",
        f"""
        echo >> {runs}
        test "$(wc -l < {runs})" -le 2 && exit
        (setsid sh -c 'trap "" TERM HUP; while :; do :; done' &)
        yes | cat > /dev/null
        """,
    )
    bare.commit()
    (scratch := tmp_path / "scratch").mkdir()
    env = {"TMPDIR": str(scratch)}
    process = bare.start("torchpace", "compare", "--", "sh", "run.sh", env=env, process_group=0)
    family = psutil.Process(process.pid)
    wait_for(lambda: [one.info["name"] for one in _children(family)].count("yes") == 2)
    everyone = _children(family)
    os.killpg(process.pid, number)
    process.communicate(timeout=60)
    wait_for(lambda: not any(map(_is_alive, everyone)))
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert not list(scratch.glob("*/upper0" if number == signal.SIGKILL else "*"))


def _children(process):
    family = {child.pid for child in process.children(recursive=True)}
    return [one for one in psutil.process_iter(["name"]) if one.pid in family and _is_alive(one)]


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
