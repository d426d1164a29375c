"""Which function is blamed, from scripted samples of py-spy."""

from torchpace.causes.explanation import NO_OPERATOR, Explanation, with_functions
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
def train():
    loss = net(x)
    loss.backward()
"""
THREADING = "/usr/lib/python3.11/threading.py"
SITE = "/env/lib/python3.11/site-packages"
FRAMES = [
    *[("_bootstrap", THREADING, 1), ("wait", THREADING, 2), ("decode", "job.py", 2)],
    *[("<dictcomp>", "job.py", 2), ("consume", "job.py", 4), ("beat", "job.py", 6)],
    *[("poll", "job.py", 8), ("train", "job.py", 10), ("train", "job.py", 11)],
    *[(name, f"{SITE}/torch/nn.py", 1) for name in ("linear", "relu", "backward")],
    ("hook", f"{SITE}/torchpace/worker/steps.py", 1),
    ("dumps", "/usr/lib/python3.11/json/__init__.py", 1),
]
DECODING, WAITING, BEATING, POLLING = [2, 3], [4, 1], [5], [6]
LINEAR, RELU, BACKWARD = [7, 9], [7, 10], [8, 11]
HOOK, DUMPS = 12, 13


def sampled(folder, *threads):
    (folder / "job.py").write_text(JOB)
    frames = [{"name": n, "file": str(folder / file), "line": line} for n, file, line in FRAMES]
    profile = {"shared": {"frames": frames}, "profiles": [{"samples": own} for own in threads]}
    samples = StackSamples()
    _read(profile, samples, SourceFiles(str(folder), folder), unless_held)
    return samples


def cause(folder, main, *threads):
    """All of them take twice as long on the second side."""
    samples = sampled(folder, [main] * 999, *([[0, *stack]] * 999 for stack in threads))
    return with_functions(Explanation(), [samples, samples], 1.0, 2.0).cause


def test_work_in_a_thread_is_blamed_and_not_the_line_that_waits_for_it(tmp_path):
    found = cause(tmp_path, WAITING, BEATING, DECODING)
    assert found == "decode at job.py:2, in another thread (all of the change)"


def test_a_thread_that_nothing_waits_for_is_not_blamed(tmp_path):
    assert cause(tmp_path, DECODING, POLLING) == "decode at job.py:2 (all of the change)"


def test_what_a_line_is_said_to_be_inside_is_called_by_that_line(tmp_path):
    """Backward is the largest call, but the line before it has grown by more."""
    samples = sampled(tmp_path, [LINEAR] * 350 + [RELU] * 200 + [BACKWARD] * 450)
    found = with_functions(Explanation(), [samples, samples], 1.0, 2.0)
    assert found.functions[0].text == "train at job.py:10, inside linear (torch/nn.py)"


def test_our_hooks_and_what_they_call_in_pythons_library_are_left_out(tmp_path):
    samples = sampled(tmp_path, [[*LINEAR, HOOK, DUMPS], [7, HOOK, 10], [7, DUMPS]])
    names = [[frame.name for frame in stack] for stack in samples.counts]
    assert names == [["train", "linear"], ["train", "relu"], ["train", "dumps"]]


def test_a_function_is_the_cause_where_no_operator_stands_out(tmp_path):
    samples, found = sampled(tmp_path, [DECODING] * 999), Explanation(cause=NO_OPERATOR)
    found.delta_seconds = 1.0
    assert with_functions(found, [samples, samples], 1.0, 2.0).cause == "decode at job.py:2"
