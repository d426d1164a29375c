"""What goes wrong while measuring costs one case at most, and leaves no process behind."""

import resource
import signal
from contextlib import suppress

import psutil
import pytest
from projects import wait_for

FOUR_CASES = """
import os, pathlib, subprocess, time

HERE = pathlib.Path(os.environ["ASV_CONF_DIR"])

def time_call(n):
    (HERE / f"called{n}").touch()
    if n == 2 and (HERE / "trap").exists():
        subprocess.Popen(["sleep", "99"])
        (HERE / "caught").touch()
        time.sleep(99)

ticks = iter(range(10**9))
time_call.params, time_call.warmup_time = [0, 1, 2, 3], 0
time_call.setup, time_call.timer = lambda n: None, lambda: next(ticks)
"""
COMMANDS = {
    "run": ["run", "ALL", "--budget=2s"],
    "compare": ["compare", "HEAD~", "HEAD", "--budget=2s"],
}


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def called(project):
    """Which cases have run since the last time this was asked."""
    paths = sorted(project.path.glob("called*"))
    return [int(path.name[-1]) for path in paths if not path.unlink()]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_after_an_interruption_no_worker_is_left_and_the_next_run_resumes(project, command, number):
    project.suite(FOUR_CASES)
    project.commit()
    project.write("trap", "")
    with project.start("torchpace", *COMMANDS[command]) as host:
        wait_for((project.path / "caught").exists)
        family = psutil.Process(host.pid).children(recursive=True)
        assert psutil.STATUS_STOPPED in [process.status() for process in family]
        host.send_signal(number)
        errors = host.communicate()[1]
    wait_for(lambda: all(map(is_gone, family)))
    if number == signal.SIGINT:
        assert (host.returncode, "Traceback" in errors) == (130, False)

    (project.path / "trap").unlink()
    assert called(project) == [0, 1, 2]
    done = project.torchpace(*COMMANDS[command])
    assert called(project) == [2, 3]
    assert "4 same" in done.out


def test_a_finished_comparison_is_not_reused(project):
    project.suite(FOUR_CASES)
    for _ in range(2):
        project.torchpace("compare", "HEAD", "HEAD", "-b", r"\(0", "--budget=1s")
        assert called(project) == [0]


def test_when_a_write_fails_stored_cases_stay_and_the_next_run_resumes(project):
    """A limit on the size of files stands in for a full disk. It needs no privileges."""
    project.suite(FOUR_CASES)
    project.commit()
    project.torchpace("run", "ALL", "--budget=2s", "-b", r"\([01]")
    stored = {path: path.read_bytes() for path in project.result_files()}
    limit = max(path.stat().st_size for path in (project.path / "results").rglob("*.*")) + 20

    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    done = project.torchpace(*COMMANDS["run"], code=3, preexec_fn=limited)
    assert "File too large" in done.err
    assert {path: path.read_bytes() for path in project.result_files()} == stored
    assert not list((project.path / "results").rglob("*.tmp"))
    called(project)
    project.torchpace(*COMMANDS["run"])
    assert called(project) == [2, 3]


def test_a_worker_that_misbehaves_fails_its_own_case_only(project):
    project.suite("""
        import ctypes, os, resource, signal, sys, time, toy

        def time_crash(): toy.COST["a"] > 1 and ctypes.string_at(0)
        def time_exit(): sys.exit(0)
        def time_hang(): time.sleep(99)
        time_hang.timeout = 0.5
        def time_flood():
            while True:
                print("x" * 100_000)
        def time_killed_for_memory(): os.kill(os.getpid(), signal.SIGKILL)
        def time_out_of_memory():
            resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
            bytearray(2**31)
        def time_kills_its_parent():
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(99)
        def track_infinite(): return float("inf")
        def track_text(): return "many"
        def track_talkative():
            print("x" * 1_000_000)
            return 1
        def track_works(): return 1
    """)
    project.costs("new", a=2.0)
    cases = project.cases("compare", "HEAD~", "new", code=3)
    reasons = {name.split("_", 1)[1]: case["reason"] for name, case in cases.items()}
    assert reasons["crash"] == "new: crashed: Segmentation fault"
    assert reasons["exit"] == "SystemExit: 0"
    assert reasons["hang"].startswith("stopped after 0.5 s")
    assert reasons["flood"].startswith("printed over")
    assert "memory ran out" in reasons["killed_for_memory"]
    assert reasons["out_of_memory"] == "MemoryError"
    assert "which is no number" in reasons["text"]
    passed = {name: case["verdict"] for name, case in cases.items() if case["verdict"] != "failed"}
    assert passed == {"suite.track_talkative": "same", "suite.track_works": "same"}
    assert len(project.last.out) < 10_000


def test_sides_that_do_not_fit_together_run_one_at_a_time_and_say_so(project):
    project.suite("""
        import fcntl, os, toy

        class Large:
            now, warmup_time, memory = 0, 0, None
            timer = staticmethod(lambda: Large.now)
            def setup(self):
                if Large.memory is None:
                    Large.memory = open(os.environ["ASV_CONF_DIR"] + "/gpu", "w")
                    try:
                        fcntl.flock(Large.memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except OSError:
                        raise RuntimeError("CUDA out of memory") from None
            def time_call(self):
                Large.now += toy.COST["a"]
    """)
    project.costs(a=2.0)
    (case,) = project.report("compare", "HEAD~", "HEAD", "--budget=2s", code=1)["cases"]
    assert case["ratio"] == pytest.approx(2)
    assert "took no turns" in case["notes"][0]


def test_two_runs_on_one_results_folder_keep_each_others_cases(project):
    project.suite("def track_n(n): return n\ntrack_n.params = list(range(1, 21))")
    runs = [
        project.start("torchpace", "run", "-b", rf"[{digits}]\)") for digits in ("02468", "13579")
    ]
    outputs = [run.communicate() for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    (path,) = project.result_files()
    assert sorted(project.values(path).values()) == list(range(1, 21))
    assert len(project.notes(path).cases) == 20


def test_a_damaged_result_file_is_named_set_aside_and_measured_again(project):
    project.suite("def track_n(): return 1")
    project.torchpace("run")
    (path,) = project.result_files()
    path.write_text("{damage")
    assert f"{path.name} is damaged" in project.torchpace("run", "NEW").text
    assert path.with_name(f"{path.name}.damaged1").read_text() == "{damage"
    assert project.values(path) == {"suite.track_n": 1}
