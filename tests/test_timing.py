"""What a worker counts as the cost of a call, and the allocator under which it runs."""

import gc
import itertools
import sys
import time
from types import SimpleNamespace

import pytest
from projects import A

from torchpace.machine import malloc
from torchpace.worker import scheduler, timing
from torchpace.worker.adapters import OpenCase

SEEN = """
import os, toy

def track_threshold(): return int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 1))
track_threshold.unit = "seconds"

def track_bytes(): return track_threshold()
track_bytes.unit = "bytes"
"""
STEADY = int(malloc.TUNING["MALLOC_MMAP_THRESHOLD_"])


@pytest.mark.parametrize(
    ("ran", "blocks", "waited", "cost"),
    [(10.1, 0, 0, 10), (4, 0, 3, 4), (4, 1, 0, 10), (4, 1, 3, 7)],
    ids=["undisturbed", "a neighbour and steal", "a sleep", "a sleep and a neighbour"],
)
def test_of_ten_seconds_only_what_the_machine_took_is_left_out(
    monkeypatch, ran, blocks, waited, cost
):
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(thread_time=iter([0, ran]).__next__))
    monkeypatch.setattr(scheduler, "_blocks", iter([0, blocks]).__next__)
    monkeypatch.setattr(scheduler, "_own_wait", iter([0, waited]).__next__)
    stopwatch = scheduler.Stopwatch()
    stopwatch.start()
    assert stopwatch.cost(10) == cost


@pytest.mark.parametrize("each", [False, True])
@pytest.mark.parametrize("calls", [1, 7, 100])
def test_a_turn_gives_the_mean_and_the_typical_call_with_the_collector_on(calls, each):
    costs, now = iter([50, 50, 1 + calls, *[1] * calls]), [0]

    def call():
        assert gc.isenabled()
        now[0] += next(costs)

    case = OpenCase(call, reset_each_call=each, timer=lambda: now[0])
    reply = timing.CallTimer(case, lambda: None).turn(calls, 2, True)
    assert (reply["seconds"], reply["typical"]) == (pytest.approx(2), 2 if calls == 1 else 1)


@pytest.mark.parametrize(("threads", "others_ran", "waited"), [(2, 0, 3), (3, 0, 0), (2, 1, 0)])
def test_waiting_for_the_cases_own_threads_and_processes_is_not_the_machines_doing(
    monkeypatch, threads, others_ran, waited
):
    after = {thread: scheduler.Usage(1, 3) for thread in range(threads)}
    monkeypatch.setattr(scheduler, "thread_usage", lambda: after | {9: scheduler.Usage(0, 0)})
    monkeypatch.setattr(scheduler, "cores", lambda: [0, 1])
    monkeypatch.setattr(timing, "_cpu_seconds", lambda: (1, threads - 1 + others_ran))
    assert timing.CallTimer(OpenCase(int), int)._longest_wait({}, (0, 0)) == waited


@pytest.mark.parametrize("sleeps", [False, True])
def test_the_warm_up_tells_a_case_that_waits(monkeypatch, sleeps):
    monkeypatch.setattr(timing.threading, "active_count", lambda: 1)
    monkeypatch.setattr(timing, "_ran_alone", lambda since: True)
    monkeypatch.setattr(scheduler, "_blocks", itertools.count(0, sleeps).__next__)
    monkeypatch.setattr(scheduler, "_own_wait", float)
    case = OpenCase(lambda: time.sleep(0.02), warmup_seconds=0)
    assert timing.CallTimer(case, int).warm_up()["waits"] == sleeps


def test_reading_the_time_of_day_is_counted(monkeypatch):
    monkeypatch.setattr(timing.layout, "release_free_memory", int)
    clocks = [time.perf_counter, time.monotonic_ns, time.time, time.thread_time]
    assert timing.observe(lambda: [clock() for clock in clocks * 5], True)["clock_reads"] == 15


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({"LD_PRELOAD": "/lib/libjemalloc.so.2"}, True),
        ({"MALLOC_TRIM_THRESHOLD_": "0"}, True),
        ({"GLIBC_TUNABLES": "glibc.malloc.hugetlb=0"}, True),
        ({"GLIBC_TUNABLES": "glibc.rtld.nns=8", "MALLOC_ARENA_MAX": "2"}, False),
        ({"LD_PRELOAD": "/lib/libiomp5.so"}, False),
    ],
)
def test_what_a_user_has_set_stays(variables, chosen):
    assert malloc.is_chosen(variables) == chosen
    steadied = malloc.tuned(variables)
    assert all(steadied[name].startswith(value) for name, value in variables.items())
    assert chosen or steadied["GLIBC_TUNABLES"].endswith(malloc.TUNING["GLIBC_TUNABLES"])


@pytest.mark.parametrize(
    ("options", "env", "times", "memory", "said"),
    [
        ([], {}, STEADY, 1, "steadied with MALLOC_MMAP_THRESHOLD_"),
        (["--python", sys.executable], {}, STEADY, 1, "steadied with"),
        ([], {"MALLOC_MMAP_THRESHOLD_": "70000"}, 70000, 70000, "your own choice"),
    ],
    ids=["a plain project", "an existing environment", "the user's own"],
)
def test_times_get_a_steadied_allocator_with_no_setting_and_memory_does_not(
    project, options, env, times, memory, said
):
    project.configure(plugins=None, launch_method=None, environment_type=None)
    project.suite(SEEN)
    cases = project.cases("compare", "HEAD", "HEAD", *options, env=env)
    assert [cases[f"suite.track_{name}"]["after"] for name in ("threshold", "bytes")] == [
        times,
        memory,
    ]
    assert said in project.last.out


def test_a_stall_on_every_tenth_call_fails_the_gate_and_a_run_stores_its_mean(project):
    project.write("toy.py", "import itertools\nCOSTS = itertools.cycle([1.0])")
    suite = (project.path / "benchmarks" / "suite.py").read_text()
    # A cold call's real time would set the length of the turns, which would then hold few stalls.
    warm = suite.replace("1, 10, 1, 0", "1, 10, 1, 0.02")
    project.suite(warm.replace("toy.COST[model]", "next(toy.COSTS)"))
    project.commit()
    project.write("toy.py", "import itertools\nCOSTS = itertools.cycle([1.0] * 9 + [11.0])")
    project.commit()
    case = project.cases("compare", "HEAD~", "HEAD", "-b", A, "--budget=2s", code=1)[A]
    assert [case["ratio"], case["mean_after"]] == pytest.approx([2, 2], rel=0.05)
    project.torchpace("run", "HEAD^!", "-b", A, "--budget=1s")
    note = project.notes(project.result_files()[0]).cases[A]
    assert note.mean == pytest.approx(2, rel=0.05) and note.calls > 100
    assert (note.method.statistic, note.method.allocator) == ("mean", "steadied")


def test_a_later_process_warms_up_only_until_its_calls_are_as_quick_as_before(monkeypatch):
    costs = [9, 9, 1, 9, 1, 1, 1, 1, 1]
    monkeypatch.setattr(scheduler.Stopwatch, "cost", lambda self, wall: costs.pop(0))
    timing.CallTimer(OpenCase(int, warmup_seconds=999), int).warm_up(known_cost=1)
    assert len(costs) == 2
