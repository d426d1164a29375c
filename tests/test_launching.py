"""Whether workers are forks or fresh interpreters. Only a fork's module was imported elsewhere."""

import pytest

SUITE = """
import os, sys, threading, types, _thread, time
import toy

IMPORTED_IN = os.getpid()
{}

def track_spawned(): return 1 + (IMPORTED_IN == os.getpid())
"""
ACCELERATOR = """
cuda = types.SimpleNamespace(__name__="cuda", is_initialized=lambda: True, synchronize=int)
sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
"""
DRIVER = """
cuda = types.SimpleNamespace(
    __name__="cuda", is_initialized=bool, _is_in_bad_fork=lambda: True, device_count=lambda: {}
)
sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
"""
INDUCTOR = "os.environ.get('TORCH_WARM_POOL', '1') == '1' and threading.Timer(99, int).start()"
ENDS_BEFORE_A_FORK = """
stop = threading.Event()
(thread := threading.Thread(target=stop.wait)).start()
os.register_at_fork(before=lambda: (stop.set(), thread.join(), time.sleep(0.05)))
"""


@pytest.mark.parametrize(
    ("method", "code", "spawned"),
    [
        (None, "", False),
        ("forkserver", ENDS_BEFORE_A_FORK, False),
        ("spawn", "", True),
        (None, "_thread.start_new_thread(time.sleep, (99,))", True),
        ("forkserver", ACCELERATOR, True),
        (None, "toy.COST['a'] > 1 and threading.Timer(99, int).start()", True),
        (None, DRIVER.format(1), True),
        (None, DRIVER.format(0), False),
        (None, INDUCTOR, False),
    ],
    ids=[
        *("plain", "as OpenBLAS", "asked", "a thread", "an accelerator", "a thread on one side"),
        *("a driver", "a driver without a device", "Inductor's compile workers"),
    ],
)
def test_workers_are_spawned_where_asked_or_needed_and_on_both_sides(
    project, method, code, spawned
):
    project.configure(launch_method=method)
    project.suite(SUITE.format(code))
    project.costs(a=2)
    (case,) = project.report("compare", "HEAD~", "HEAD")["cases"]
    assert (case["before"], case["after"]) == (1 + spawned, 1 + spawned)
    assert project.last.err.count("spawned as a fresh") == (spawned and method != "spawn")


def test_a_spawned_worker_uses_its_pool_imports_off_the_clock_and_reports_its_failure(project):
    project.suite("""
        from concurrent.futures import ThreadPoolExecutor
        import time

        POOL = ThreadPoolExecutor(1)
        POOL.submit(time.sleep, 0.6).result()

        def track_pool(): return POOL.submit(int, 5).result()
        def track_broken(): raise ValueError("bad shape")
        timeout = 0.5
    """)
    cases = project.cases("compare", "HEAD", "HEAD", "--budget=1s", code=3)
    assert cases["suite.track_pool"]["after"] == 5
    assert cases["suite.track_broken"]["reason"] == "ValueError: bad shape"


def test_a_misspelt_launch_method_is_an_error(project):
    project.configure(launch_method="spwan")
    assert "Did you mean 'spawn'?" in project.torchpace("compare", code=2).err


def test_unseeded_inputs_are_no_other_output_though_forks_share_them(project):
    project.suite("""
        import os, time, toy
        time.sleep(0.4)  # or every pair would get new servers
        DRAWN = int.from_bytes(os.urandom(4))

        def time_drawn(): return float(DRAWN)
        def time_fixed(): return toy.COST["a"]
    """)
    project.costs(a=2)
    options = ["HEAD~", "HEAD", "--no-checks", "--threshold=300%"]
    cases = project.cases("compare", *options)
    assert not cases["suite.time_drawn"]["output_differs"]
    assert cases["suite.time_fixed"]["output_differs"]
