"""A script pays for its imports once a side, and behaves in a fork as it does alone."""

import json
import os
from collections import Counter

import pytest
from tiny_torch import TORCH

from torchpace.sandbox.script_server import _split

SCRIPT = """
from __future__ import annotations
import json, os, random, sys, tempfile, time
os.environ["EARLY"] = "set"
random.seed(0)
with open("imported", "a") as file:
    file.write("once")
scratch = tempfile.mkdtemp()
with open(sys.argv[1] + "/starts", "a") as file:
    print("start", file=file)
{early}
from time import process_time
head = process_time(), time.thread_time()
import torch

assert process_time() > head[0] and time.thread_time() > head[1]
size: Undefined = 1
seen = [torch.EARLY, random.random(), open("imported").read(), open("checkpoint").read()]
seen += [__name__, os.path.exists("out"), os.listdir(scratch)]
with open(sys.argv[1] + "/runs", "a") as file:
    print(json.dumps(seen), file=file)
os.mkdir("out"), os.mkdir(scratch + "/left")
with open("checkpoint", "w") as file:
    file.write("new")
for step in range(12):
    time.sleep({seconds})
    torch.optimizer_step()
{late}
"""
ALONE = ["set", 0.8444218515250481, "once", "old", "__main__", False, []]


def compare(bare, folder, *options, early="", late="", **more):
    bare.write("torch.py", f"{TORCH}\nEARLY = __import__('os').environ['EARLY']")
    bare.write("checkpoint", "old")
    bare.write("train.py", SCRIPT.format(seconds=0.005, early=early, late=late))
    bare.commit()
    bare.write("train.py", SCRIPT.format(seconds=0.02, early=early, late=late))
    (folder := folder / "seen").mkdir()
    command = ["--threshold=50%", "--writable", folder, "--", "python", "train.py", folder]
    cases = bare.cases("compare", *options, *command, code=1, **more)
    assert cases["command.step_time"]["verdict"] == "slower"
    assert cases["command.step_time"]["steps"] == [12, 12]
    runs = list(map(json.loads, (folder / "runs").read_text().splitlines()))
    assert runs == [ALONE] * len(runs) and (bare.path / "checkpoint").read_text() == "old"
    return len((folder / "starts").read_text().split()), len(runs), cases


@pytest.mark.parametrize("env", [{}, {"WITHOUT_OVERLAY": "1"}], ids=["overlay", "Landlock"])
def test_each_fork_finds_what_the_imports_left_and_nothing_of_earlier_runs(bare, tmp_path, env):
    starts, runs, _ = compare(bare, tmp_path, "-b", "step_time", env=env)
    assert "starts anew" not in bare.last.text
    assert 4 <= starts < runs  # each side has a warm-up and a server


UNSEEDED = """
import os, random, sys, time
import numpy.random, torch
{}
log = open(sys.argv[1], "a")
print(os.getpid(), random.random(), numpy.random.rand(), torch.seeds[-1], file=log)
for _ in range(12 if os.getpid() == PID or not LEAVES else 0):
    time.sleep(0.005), torch.optimizer_step()
"""


def draws(bare, folder, head):
    """Those of each fork. The script leaves the flushing of its file to Python."""
    bare.write("torch.py", TORCH)
    bare.write("train.py", UNSEEDED.format(f"PID = os.getpid(); {head}; import json"))
    bare.commit()
    (log := folder / "draws").touch()
    options = ["-b", "step_time", "--threshold=200%", "--writable", log, "--commands"]
    (case,) = bare.report("compare", *options, *(f"python train.py {log} {n}" for n in "ab"))[
        "cases"
    ]
    assert case["steps"] == [12, 12]
    return [line.split()[1:] for line in log.read_text().splitlines()[2:]]


def test_each_pair_draws_other_numbers_and_its_sides_the_same(bare, tmp_path):
    drawn = Counter(map(tuple, draws(bare, tmp_path, "LEAVES = False")))
    first, *later = drawn.values()
    assert first == 4 and set(later) == {2}  # the first two pairs are compared by what they print
    assert all(len(set(own)) == len(own) for own in zip(*drawn, strict=True))


def test_the_seeds_of_the_head_are_kept(bare, tmp_path):
    seeds = "random.seed(0), numpy.random.seed(0), torch.manual_seed(7)"
    drawn = draws(bare, tmp_path, f"LEAVES = False; {seeds}")
    assert set(map(tuple, drawn)) == {("0.8444218515250481", "0.5488135039273248", "7")}


def test_a_fork_that_makes_fewer_steps_gives_way_to_real_starts(bare, tmp_path):
    draws(bare, tmp_path, "LEAVES = True")
    assert "no fork would do: it made fewer steps" in bare.last.text


INSTALLED = """
import sys, time
{}
import torch
{}
for step in range(12):
    time.sleep(0.002), torch.optimizer_step()
"""


def start_up(bare, folder, old, new):
    """Importing torch takes 0.5 s, and `heavy` three times as long."""
    (site := folder / "site-packages").mkdir()
    (site / "torch.py").write_text(f"import time; time.sleep(0.5)\n{TORCH}")
    (site / "heavy.py").write_text("import time; time.sleep(1.5)")
    bare.write("train.py", INSTALLED.format(*old))
    bare.commit()
    bare.write("train.py", INSTALLED.format(*new))
    words = ["-b", "wall_time|first_step", "--threshold=60%", "--budget=4s"]
    env = {"PYTHONPATH": str(site)}
    cases = bare.cases("compare", *words, "--", "python", "train.py", code=1, env=env)
    assert {case["verdict"] for case in cases.values()} == {"slower"}
    return cases["command.first_step"], cases["command.wall_time"]


def test_with_the_same_imports_forks_give_the_start_up_and_the_whole_run(bare, tmp_path):
    slow = "slow = type('Slow', (), {'__del__': lambda self: time.sleep(0.3)})()"
    first_step, whole = start_up(bare, tmp_path, ("", slow), ("", f"{slow}; time.sleep(1.5)"))
    assert "real starts" not in bare.last.err
    assert first_step["before"] >= 0.45 and first_step["after"] >= 1.9 and whole["after"] >= 2.2


def test_a_new_import_is_measured_from_real_starts(bare, tmp_path):
    first_step, _ = start_up(bare, tmp_path, ("", ""), ("import heavy", ""))
    assert "from real starts" in bare.last.err and first_step["after"] >= 1.5


def test_a_baseline_is_remembered_for_as_long_as_the_other_side_runs_alike(bare, tmp_path):
    script = """
        import os, sys, time, torch
        for step in range(int(open("steps").read())):
            torch.optimizer_step(), time.sleep(0.03 * ("TORCHPACE_WARM_UP" in os.environ))
        if "TORCHPACE_WARM_UP" in os.environ:
            print({!r}, file=open(sys.argv[1], "a"))
    """
    bare.write("torch.py", TORCH)
    bare.write(".gitignore", "steps")
    bare.write("train.py", script.format("old"))
    bare.commit()
    (log := tmp_path / "log").touch()
    for number, steps in enumerate([12, 12, 14]):
        bare.write("steps", str(steps))
        bare.write("train.py", script.format(f"new{number}"))
        words = ["-b", "step_growth", "--writable", log, "--", "python", "train.py", log]
        bare.torchpace("compare", *words, code=3)
    assert log.read_text().split() == ["old", "new0", "new1", "new2", "old"]


def test_warm_up_runs_that_get_in_each_others_way_are_made_alone(bare):
    alone = f"import socket; own = socket.socket(socket.AF_UNIX); own.bind('\\0t{os.getpid()}')"
    script = INSTALLED.format("", f"{alone}; time.sleep(0.3)")
    bare.write("torch.py", TORCH)
    bare.write("train.py", script)
    bare.commit()
    bare.write("train.py", script.replace("0.002", "0.03"))
    words = ["-b", "step_time", "--threshold=50%", "--budget=4s", "--", "python", "train.py"]
    (case,) = bare.report("compare", *words, code=1)["cases"]
    assert case["method"]["turns"] == "apart"


@pytest.mark.parametrize(
    ("early", "late", "reason"),
    [
        ("data = open('checkpoint')", "", "open files"),
        ("os.utime('checkpoint')", "", "its imports change checkpoint"),
        ("import mmap; shared = mmap.mmap(-1, 8)", "", "shared memory"),
        ("import _thread; _thread.start_new_thread(time.sleep, (9,))", "", "threads"),
        ("pid = os.getpid()", "assert pid == os.getpid(), 'another process'", "another process"),
    ],
)
def test_a_script_that_no_fork_suits_starts_anew(bare, tmp_path, early, late, reason):
    compare(bare, tmp_path, "-b", "step_time", early=early, late=late)
    (line,) = (line for line in bare.last.err.splitlines() if "starts anew" in line)
    assert reason in line


@pytest.mark.parametrize(("middle", "line"), [("step = 3", 6), ("def step(): pass", 9)])
def test_an_import_after_the_head_is_left_to_the_forks(tmp_path, middle, line):
    text = f"import os\na = 1\ntry: import b\nexcept ImportError: pass\nc = 2\n{middle}\nimport sys"
    (path := tmp_path / "train.py").write_text(text)
    first, rest = _split(compile(text, str(path), "exec"), line)
    assert set(first.co_names) == {"os", "a", "b", "ImportError"}
    assert set(rest.co_names) == {"c", "step", "sys"}
