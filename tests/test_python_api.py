"""`torchpace.compare`. Slowdowns are sleeps far past the threshold, so none hangs on a timing."""

import contextlib
import functools
import os
import resource
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import pytest
from projects import A

import torchpace

WIDE = {"threshold": "200%", "budget": "0.5s"}


class Sleeper:
    def __init__(self, seconds):
        self.seconds = seconds

    def sleep(self):
        time.sleep(self.seconds)
        return self.seconds


@pytest.fixture(autouse=True)
def without_torch(home, monkeypatch):
    """The tests of the harness have imported it, and each worker would."""
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setattr(Sleeper, "__module__", "__main__")


LIBRARY = """
import enum, threading
SIZE, TABLE, LOCK, MISSING = 1, {"a": 1}, threading.Lock(), object()
class Kind(enum.Enum):
    ONE = 1
def scale(given=MISSING): return int(given is MISSING)
class Net:
    nothing = staticmethod(None)
    def forward(self): return 1
def make(size): return lambda: size
made, _FUSED, path, opened, SLOW = make(1), 1, None, None, False
def use():
    global path, opened
    if not path: path, opened = "somewhere", threading.Lock()
    return opened.locked()
def save(): open("precious", "w")
"""
PATCHING = """
import functools, json, sys, torchpace, unittest.mock
sys.path.append("site-packages")
import own, installed
own.SIZE, own.TABLE["a"], installed.SIZE = 2, 2, 2
own.SLOW = True
own.made, own.save, installed._FUSED, _ = own.make(2), int, 2, own.use()
installed.Net.forward = lambda self: 2
installed.scale = functools.wraps(installed.scale)(lambda usual=installed.scale: 2 * usual())
usual = json.dumps
json.dumps = lambda value, **more: 2 if value is None else usual(value, **more)

def check():
    import own
    seen = own.SIZE, own.TABLE["a"], 2 * own.scale(), json.dumps(None), own.made()
    assert not (own.use() or own.save()) and installed._FUSED == 2 and own.SLOW
    assert {*seen, installed.SIZE, installed.Net().forward(), installed.scale()} == {2}

print(torchpace.compare(check, check, threshold="900%", budget=0.1).cases[0].verdict)
own.scale = lambda lock=own.LOCK: 1
torchpace.compare(check, check)
"""


def test_what_was_patched_at_the_prompt_reaches_the_workers_or_is_refused(tmp_path):
    (tmp_path / "site-packages").mkdir()
    for name in ("own.py", "site-packages/installed.py"):
        (tmp_path / name).write_text(LIBRARY)
    words = [sys.executable, "-c", PATCHING]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert not (tmp_path / "precious").exists()
    assert done.stdout == "same\n" and "can't be sent to a worker" in done.stderr, done.stderr


def test_importing_the_package_imports_nothing_else():
    code = "import sys; old = set(sys.modules); import torchpace; print(*set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["torchpace"]


@pytest.mark.smoke
def test_a_closure_and_a_bound_method_get_a_verdict_and_nothing_is_printed(capfd):
    seconds = 0.001
    report = torchpace.compare(lambda: time.sleep(seconds) or 1.0, Sleeper(0.03).sleep, **WIDE)
    (case,) = report.cases
    assert (case.name, case.verdict, case.output_differs) == ("sleep", "slower", True)
    assert case.low < case.ratio == report.geometric_mean
    assert report.exit_code() == 1
    assert capfd.readouterr() == ("", "")
    assert repr(report) == str(report)
    assert repr(report).splitlines()[0] == "new against old: 1 slower"
    assert "ratio (interval)" in repr(report)


def test_an_equal_partial_is_the_same_in_the_callers_folder_beside_its_threads(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("seconds").write_text("0.005")

    def wait(name):
        time.sleep(float(Path(name).read_text()))

    (thread := threading.Timer(60, int)).start()
    try:
        report = torchpace.compare(*[functools.partial(wait, "seconds")] * 2, **WIDE)
    finally:
        thread.cancel()
    assert report.cases[0].verdict == "same"


def test_two_calls_that_return_nothing_are_not_taken_for_no_arguments():
    with pytest.raises(torchpace.TorchpaceError, match="pass `lambda: f"):
        torchpace.compare(None, None)


def test_a_function_that_raises_fails_and_its_text_stays_text():
    def broken():
        raise ValueError("<script>$x$")

    report = torchpace.compare(int, broken)
    assert (report.cases[0].verdict, report.exit_code()) == ("failed", 3)
    assert report.cases[0].reason == "broken: ValueError: <script>$x$"
    assert "&lt;script&gt;" in report._repr_html_() and "<script>" not in report._repr_html_()


def test_work_that_is_queued_on_a_device_is_waited_for(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)

    def queue(seconds):
        if "torch" not in sys.modules:
            cuda = types.SimpleNamespace(__name__="cuda", is_initialized=lambda: True, pending=0)
            cuda.synchronize = lambda: (time.sleep(cuda.pending), setattr(cuda, "pending", 0))
            sys.modules["torch"] = types.SimpleNamespace(cuda=cuda, Tensor=())
        sys.modules["torch"].cuda.pending += seconds

    (case,) = torchpace.compare(lambda: queue(0.01), lambda: queue(0.03), budget="0.5s").cases
    assert min(case.before, case.after) > 0.002  # queueing alone takes microseconds


def test_a_process_with_over_a_thousand_open_files_can_compare():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with contextlib.ExitStack() as stack:
        for _ in range(1100):
            stack.enter_context(Path(os.devnull).open())
        assert torchpace.compare(int, int, threshold="900%", budget=0.2).cases[0].pairs >= 3


def test_a_function_that_leaks_fails_its_check():
    kept = []

    def leaking():
        kept.extend(n + 0.5 for n in range(50))

    report = torchpace.compare(int, leaking, threshold="9000%", budget=0.5, checks=True)
    verdicts = {case.check: case.verdict for case in report.cases}
    assert (verdicts["growth_objects"], report.exit_code()) == ("slower", 1)


def generator():
    yield


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((int, threading.Lock().locked), {}, "can't be sent to a worker process: cannot pickle"),
        ((int, lambda x: x), {}, "missing a required argument: 'x'"),
        ((int, generator), {}, "doesn't run its body"),
        ((int, 5), {}, r"got type and int\. To time a call"),
        ((int, "main"), {}, "two functions or two revisions"),
        ((int, int), {"bench": "x"}, "`bench` applies to a suite"),
        ((int, int), {"threshold": 5}, "write 5%"),
        ((), {"pythons": "ab"}, "takes two values"),
        ((), {"package": ("1", "2")}, "takes three values"),
        ((), {"package": ("dep", "1", "2"), "with_": "dep<2"}, "already gives its versions"),
    ],
)
def test_wrong_usage_raises_one_clear_error(arguments, keywords, message):
    with pytest.raises(torchpace.TorchpaceError, match=message):
        torchpace.compare(*arguments, **keywords)


def test_a_function_that_a_worker_cannot_load_is_an_error(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "vanishing.py").write_text("def work(): pass")
    work = __import__("vanishing").work
    (tmp_path / "vanishing.py").unlink()
    with pytest.raises(torchpace.TorchpaceError, match=r"work can't be sent.*No module named"):
        torchpace.compare(int, work)


def test_revisions_and_interpreters_are_compared_from_anywhere_without_a_word(project, capfd):
    project.costs(a=2.0, b=1.0)
    here, options = Path.cwd(), {"config": project.path / "asv.conf.json", "bench": A, "budget": 1}
    report = torchpace.compare("HEAD~", "HEAD", **options)
    assert (report.cases[0].ratio, report.after.label) == (pytest.approx(2), "HEAD")
    report = torchpace.compare(pythons=[sys.executable, Path(sys.prefix)], **options)
    assert report.cases[0].verdict == "same"
    assert (Path.cwd(), capfd.readouterr()) == (here, ("", ""))


def test_a_jupyter_kernel_shows_the_report_as_a_table():
    from jupyter_client.manager import run_kernel

    shown = []
    cell = "import time, torchpace\ndef f(s=0.001): time.sleep(s)\n"
    cell += f"torchpace.compare(f, lambda: f(0.03), **{WIDE})"
    with run_kernel() as kernel:
        kernel.execute_interactive(cell, output_hook=shown.append, timeout=60)
    (data,) = (m["content"]["data"] for m in shown if m["msg_type"] == "execute_result")
    assert "<table>" in data["text/html"] and ">slower<" in data["text/html"]
    assert data["text/plain"].startswith("new against old: 1 slower")
    assert not [message for message in shown if message["msg_type"] in ("stream", "error")]
