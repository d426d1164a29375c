"""A real Dask cluster on loopback. Each worker has a name, a cache and a folder of its own."""

import json
import os
import subprocess
from collections import Counter
from contextlib import ExitStack
from importlib.metadata import version
from itertools import groupby
from types import SimpleNamespace

import psutil
import pytest
from distributed import Client
from projects import BIN, A, B, wait_for

from torchpace.cluster import client
from torchpace.cluster.dask_executor import DeviceLock, pick_worker
from torchpace.cluster.node import Node
from torchpace.protocol.cases import Case

SIX_CASES = """
import os, pathlib, time
import toy

SEEN = pathlib.Path(os.environ["SEEN"])

class Clock:
    now = 0.0

def time_call(n):
    Clock.now += toy.COST["a"]

def setup(n):
    if not Clock.now:
        with (SEEN / "log").open("a") as log:
            print(n, os.environ["TORCHPACE_MACHINE"], os.environ["ASV_CONF_DIR"], file=log)
    if n == 3 and (SEEN / "trap").exists():
        (SEEN / "trap").rename(SEEN / f"caught-{os.environ['TORCHPACE_MACHINE']}")
        time.sleep(99)

time_call.params, time_call.warmup_time, time_call.timer = list(range(6)), 0, lambda: Clock.now
"""


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.workers = folder, stack, {}
        file = folder / "scheduler.json"
        options = ["--port=0", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        self.scheduler = self._start("scheduler", f"--scheduler-file={file}", *options)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add(self, *names):
        for name in names:
            (cache := self.folder / name).mkdir()
            (cache / "downloads").symlink_to(os.environ["TORCHPACE_CACHE"] + "/downloads")
            env = {
                "TORCHPACE_MACHINE": name,
                "TORCHPACE_CACHE": str(cache),
                "SEEN": str(self.folder),
            }
            options = ["--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            self.workers[name] = self._start(
                "worker", self.address, "--nthreads=2", *options, **env
            )
        with Client(self.address) as client:
            client.wait_for_workers(sum(w.poll() is None for w in self.workers.values()), 60)

    def _start(self, *args, **env):
        command = [BIN / "dask", *args, "--host=127.0.0.1"]
        process = subprocess.Popen(command, cwd=self.folder, env=os.environ | env)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process


@pytest.fixture
def cluster(home, tmp_path):
    (tmp_path / "cluster").mkdir()
    with ExitStack() as stack:
        yield Cluster(tmp_path / "cluster", stack)


def test_when_a_worker_is_killed_midway_every_case_is_still_stored_once(project, cluster):
    project.suite(SIX_CASES)
    commits = [project.commit(), project.costs(a=2.0)]
    (cluster.folder / "trap").touch()
    cluster.add("one", "two")
    command = ["run", *commits, "--budget=1s", "--scheduler", cluster.address]
    with project.start("torchpace", *command) as host:
        wait_for(lambda: list(cluster.folder.glob("caught-*")) or host.poll() is not None)
        (lost,) = (path.name.partition("-")[2] for path in cluster.folder.glob("caught-*"))
        family = psutil.Process(cluster.workers[lost].pid).children(recursive=True)
        cluster.workers[lost].kill()
        out, err = host.communicate(timeout=120)
    assert (host.returncode, "6 slower" in out, "was lost" in err) == (0, True, True), out + err

    (other,) = {"one", "two"} - {lost}
    stored = Counter(
        (path.name[:8], path.parent.name, name)
        for path in project.result_files()
        for name in project.values(path)
    )
    assert stored == {
        (commit[:8], lost if n < 3 else other, f"suite.time_call({n})"): 1
        for commit in commits
        for n in range(6)
    }
    log = (cluster.folder / "log").read_text()
    assert str(project.path) not in log
    order = [case for case, _ in groupby(line[0] for line in log.splitlines())]
    assert order[:6] == list("012345") and sorted(order[6:]) == order[:6]  # and one repeat
    wait_for(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in family))
    wait_for(lambda: not psutil.Process(cluster.workers[other].pid).children())
    project.torchpace("publish")


def test_each_command_measures_there_and_names_the_machine(project, cluster):
    project.write("toy.py", "COST = dict(a=3.0, b=1.0)")
    cluster.add("one")
    cases = project.cases("compare", "main", "--budget=1s", "--scheduler", cluster.address, code=1)
    found = {name: (case["verdict"], case["machine"]) for name, case in cases.items()}
    assert found == {A: ("slower", "one"), B: ("same", "one")}

    commit, there = project.commit("new"), ["-b", A, "--budget=1s", "--scheduler", cluster.address]
    found = {
        name: project.report(name, "new~", "new", *there) for name in ("explain", "bisect", "rank")
    }
    assert {case["machine"] for one in found.values() for case in one["cases"]} == {"one"}
    assert found["explain"]["cases"][0]["cause"]
    assert [one["commit"] for one in found["bisect"]["culprits"]] == [commit]
    assert [case["ratio"] for case in found["rank"]["cases"]] == pytest.approx([1, 3])

    project.write("requirements.txt", "-r missing.txt")
    done = project.torchpace("compare", "main", "--scheduler", cluster.address, code=3)
    assert "Can't install working tree" in done.err


def test_a_sweep_is_sent_in_parts_and_goes_on_when_a_worker_is_lost(project, cluster):
    """Workers on one machine take turns, so only a loss shows that the parts are independent."""
    many = SIX_CASES.replace("list(range(6)), 0,", "list(range(801)), 0.0001,")
    project.suite(many.replace("if not Clock.now", "if 0") + "time_call.screened = True")
    (cluster.folder / "trap").touch()
    cluster.add("one", "two")
    command = ["compare", "HEAD", "HEAD", "--json", "found.json", "--scheduler", cluster.address]
    with project.start("torchpace", *command) as host:
        wait_for(lambda: list(cluster.folder.glob("caught-*")) or host.poll() is not None)
        (lost,) = (path.name.partition("-")[2] for path in cluster.folder.glob("caught-*"))
        cluster.workers[lost].kill()
        assert host.communicate(timeout=120) and host.returncode == 0
    cases = json.loads((project.path / "found.json").read_text())["cases"]
    assert sorted(Counter(case["machine"] for case in cases).values()) == [400, 401]


def test_a_comparison_outlives_its_scheduler(project, cluster):
    project.suite(SIX_CASES)
    (cluster.folder / "trap").touch()
    cluster.add("one")
    command = ["compare", "HEAD", "HEAD", "--budget=1s", "--scheduler"]
    with project.start("torchpace", *command, cluster.address) as host:
        wait_for(lambda: (cluster.folder / "caught-one").exists() or host.poll() is not None)
        cluster.scheduler.kill()
        cluster.workers["one"].kill()
        err = host.communicate(timeout=60)[1]
    assert (host.returncode, "has gone" in err, "Traceback" in err) == (3, True, False), err

    (cluster.folder / "second").mkdir()
    second = Cluster(cluster.folder / "second", cluster.stack)
    second.add("two")
    cases = project.cases(*command, second.address)
    assert [case["machine"] for case in cases.values()] == ["one"] * 3 + ["two"] * 3


def test_a_worker_with_another_cpu_under_a_known_name_is_refused(monkeypatch, caplog):
    models = {"first": "AMD-25-1", "second": "AMD-26-2", "third": "AMD-25-1"}
    nodes = {
        address: Node(address, {"machine": "box"}, None, version("torchpace"), model)
        for address, model in models.items()
    }
    dask = SimpleNamespace(status="running", nthreads=lambda: nodes, run=lambda *_, **__: nodes)
    monkeypatch.setattr("distributed.Client", lambda *_, **__: dask)
    found = client.Cluster("unused", 0)
    assert list(found.workers()) == ["first", "third"]
    assert found.cpu_models() == {"box": "AMD-25-1"}
    assert "without the worker second. Other hardware is called 'box' too" in caplog.text


def test_an_address_that_is_none_is_explained(project):
    done = project.torchpace("run", "--scheduler", "nonsense://127.0.0.1:1", code=2)
    assert "No Dask scheduler answers" in done.err
    assert "is no address" in project.torchpace("run", "--scheduler", "", code=2).err


def node(identity, gpu=None):
    return Node(identity, {"machine": identity}, gpu, "0")


def case(**params):
    return Case("case", 0, tuple(map(repr, params.values())), {"param_names": list(params)})


def test_a_node_or_a_gpu_takes_one_case_at_a_time():
    workers = {"c1": node("c"), "c2": node("c"), "g0": node("g", "0"), "g1": node("g", "1")}
    cpu, cuda, ranks = case(device="cpu"), case(device="cuda"), case(device="cuda", ranks=2)
    assert pick_worker(cpu, None, workers, {"c1": DeviceLock("c", None)}) == (
        "g0",
        DeviceLock("g", None),
    )
    assert pick_worker(cuda, None, workers, {}) == ("g0", DeviceLock("g", "0"))
    assert pick_worker(cuda, None, workers, {"g0": DeviceLock("g", "0")}) == (
        "g1",
        DeviceLock("g", "1"),
    )
    assert pick_worker(cuda, None, workers, {"g0": DeviceLock("g", None)}) is None
    assert pick_worker(ranks, None, workers, {"g0": DeviceLock("g", "0")}) is None


def test_a_case_waits_for_the_machine_that_has_its_history_if_that_is_there():
    workers = {"a1": node("a"), "b1": node("b")}
    assert pick_worker(case(), "b", workers, {})[0] == "b1"
    assert pick_worker(case(), "b", workers, {"b1": DeviceLock("b", None)}) is None
    assert pick_worker(case(), "gone", workers, {})[0] == "a1"
