"""Which function is blamed, from scripted samples of py-spy."""

from torchpace.causes.explanation import Explanation, with_functions
from torchpace.causes.python_functions import StackSamples
from torchpace.profilers.py_spy import SourceFiles, _read, unless_held

JOB = """\
def decode():
    return {n: n * n for n in range(9)}
def consume():
    batches.get()
def beat():
    time.sleep(1)
def poll():
    socket.recv(1)
"""
THREADING = "/usr/lib/python3.11/threading.py"
FRAMES = [
    *[("_bootstrap", THREADING, 1), ("wait", THREADING, 2), ("decode", "job.py", 2)],
    *[("<dictcomp>", "job.py", 2), ("consume", "job.py", 4), ("beat", "job.py", 6)],
    ("poll", "job.py", 8),
]
DECODING, WAITING, BEATING, POLLING = [2, 3], [4, 1], [5], [6]


def cause(folder, main, *threads):
    """All of them take twice as long on the second side."""
    (folder / "job.py").write_text(JOB)
    frames = [{"name": n, "file": str(folder / file), "line": line} for n, file, line in FRAMES]
    stacks = [main, *([0, *stack] for stack in threads)]
    profile = {"shared": {"frames": frames}, "profiles": [{"samples": [s] * 999} for s in stacks]}
    samples = StackSamples()
    _read(profile, samples, SourceFiles(str(folder), folder), unless_held)
    return with_functions(Explanation(), [samples, samples], 1.0, 2.0).cause


def test_work_in_a_thread_is_blamed_and_not_the_line_that_waits_for_it(tmp_path):
    found = cause(tmp_path, WAITING, BEATING, DECODING)
    assert found == "decode at job.py:2, in another thread (all of the change)"


def test_a_thread_that_nothing_waits_for_is_not_blamed(tmp_path):
    assert cause(tmp_path, DECODING, POLLING) == "decode at job.py:2 (all of the change)"
