"""gVisor's /proc has no VmHWM and no smaps_rollup, and its older fdinfo has no position."""

import re
import subprocess
from pathlib import Path

import pytest

from torchpace.processes.process_tree import ProcessTree
from torchpace.worker import memory


@pytest.fixture(autouse=True)
def gvisor(monkeypatch):
    usual = Path.read_bytes

    def read_bytes(path):
        if path.name == "smaps_rollup":
            raise FileNotFoundError
        return re.sub(rb"(?m)^(VmHWM|Rss\w+|pos|mnt_id|ino):.*\n", b"", usual(path))

    monkeypatch.setattr(Path, "read_bytes", read_bytes)
    monkeypatch.setattr(Path, "read_text", lambda path, **_: read_bytes(path).decode())


def test_a_worker_knows_its_peak():
    assert memory.peak_bytes() >= 0.9 * memory.resident_bytes() > 0


def test_the_processes_of_a_run_are_weighed_and_their_open_files_found(tmp_path):
    line = "cat 3>out | cat | (echo started; cat)"
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(["sh", "-c", line], cwd=tmp_path, **pipes) as shell:
        shell.stdin.write(b"through\n")
        shell.stdin.flush()
        assert shell.stdout.readline() + shell.stdout.readline() == b"started\nthrough\n"
        tree = ProcessTree(shell.pid, None)
        assert tree.memory_bytes() > 10**6
        assert [path for path, _ in tree.open_for_writing()] == [str(tmp_path / "out")]
