"""A command is the user's real program: its processes take turns, and none is left."""

import os
import signal
import socket
import tempfile

import psutil
import pytest
from projects import wait_for

from torchpace._util.files import TemporaryFolder, remove_abandoned_folders

PEAK = ["-b", "peak"]


def test_sides_that_wait_for_one_lock_run_one_after_the_other(bare, tmp_path):
    bare.write("work.py", "import time\nwhile time.process_time() < 0.4: pass")
    bare.commit()
    command = ["flock", tmp_path / "lock", "python", "work.py"]
    (tmp_path / "lock").touch()
    (case,) = bare.report("compare", *PEAK, "--writable", command[1], "--", *command)["cases"]
    assert "wait for each other" in case["notes"][0]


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
    bare.torchpace(
        "compare", *PEAK, "--writable", tmp_path, "--", "setsid --fork --wait python work.py | cat"
    )
    *_, one, other = (set(line.split()) for line in (tmp_path / "beats").read_text().splitlines())
    assert max(map(float, one)) > min(map(float, other))
    assert len(one & other) < 0.25 * len(one)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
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
    runs.touch()
    args = ["compare", "--writable", runs, "--", "sh", "run.sh"]
    process = bare.start("torchpace", *args, env=env, process_group=0)
    family = psutil.Process(process.pid)
    wait_for(lambda: [one.info["name"] for one in _children(family)].count("yes") == 2)
    everyone = _children(family)
    os.killpg(process.pid, number)
    process.communicate(timeout=60)
    wait_for(lambda: not any(map(_is_alive, everyone)))
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    if number == signal.SIGKILL:
        assert list(scratch.iterdir())
        bare.torchpace("list", env=env, code=2, afresh=True)
    assert not list(scratch.iterdir())


def test_only_abandoned_temporary_folders_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "torchpace-clone").mkdir()
    (tmp_path / "torchpace-killed/locked").mkdir(parents=True)
    (tmp_path / "torchpace-killed/locked/file").touch()
    (tmp_path / "torchpace-killed/locked").chmod(0)
    (tmp_path / "torchpace-killed.in-use").touch()
    with TemporaryFolder() as live:
        remove_abandoned_folders()
        assert {path.stem for path in tmp_path.iterdir()} == {"torchpace-clone", live.name}
    assert [path.name for path in tmp_path.iterdir()] == ["torchpace-clone"]


def _children(process):
    family = {child.pid for child in process.children(recursive=True)}
    return [one for one in psutil.process_iter(["name"]) if one.pid in family and _is_alive(one)]


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("line", ["{} &", "setsid nohup sh -c '{}; true' & sleep 1000 &"])
def test_work_that_is_left_in_the_background_is_measured(bare, line):
    bare.write("work.py", "import time\nwhile time.process_time() < 0.3: pass")
    background = line.format("python -S work.py")
    cases = bare.cases(
        "compare", "--commands", "true", background, "-b", "time", "--budget=0.2s", code=1
    )
    assert cases["command.cpu_time"]["after"] >= 0.3 and cases["command.wall_time"]["after"] > 0.2


def test_background_work_that_crashes_fails_and_a_helper_that_wakes_is_ended(bare):
    bare.write("beat.py", "import time\nwhile True: time.sleep(0.1); sum(range(10**4))")
    lines = ["python -S beat.py &", "python -S -c 'sum(range(3 * 10**6)); raise SystemExit(7)' &"]
    (case,) = bare.report("compare", "--commands", *lines, code=3)["cases"]
    assert case["reason"] == f"{lines[1]}: exited with status 7"
