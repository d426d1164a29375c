"""Sides whose workers only pretend, on a scripted clock, to put under the real engine."""

import random
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from torchpace.engine.interfaces import Context, Job, SamplingOptions, SideSpec
from torchpace.engine.policies import SequentialPolicy
from torchpace.engine.rechecks import measure_job
from torchpace.engine.runner import Result
from torchpace.processes.failures import WorkerMessages
from torchpace.processes.side import Processes, Side
from torchpace.processes.target import Target
from torchpace.protocol.cases import cases_of
from torchpace.sources.in_workers import WorkerSource
from torchpace.stats.comparison import compare

ROUNDS = 32
"""A noise gives a logarithm for each side, in the order of their turns, and each round."""
(CASE,) = cases_of(
    {"name": "time_call", "type": "time", "param_names": [], "params": [], "warmup_time": 0}
)


class Machine:
    """Also stands in for the restart policy."""

    seconds, is_cheap = 0.0, False

    def __init__(self, noise, setup_seconds=0.1):
        self.noise, self.setup_seconds = noise, setup_seconds
        self.now = self.spare_seconds = 0.0
        self.pairs = []
        """For each, its workers."""
        self._seed = None

    def is_due(self, pairs_made):
        return False

    def before_pair(self, pools, new_servers):
        for pool in pools:
            if new_servers or not pool.servers:
                pool.servers.append(pool.started)
                pool.started += 1

    def fork(self, side, seed, **arguments):
        if seed != self._seed:
            self._seed, self._factors = seed, iter(np.exp(self.noise()).tolist())
            self.pairs.append([])
        self.pairs[-1].append(FakeWorker(side, next(self._factors, [1.0]), **arguments))
        return self.pairs[-1][-1]

    def measure(self, sides, policy, rng, **job):
        return self.result(sides, policy, rng, **job).measured

    def result(self, sides, policy, rng, **more):
        """Of CASE. `more` is for its job."""
        specs = [SideSpec(side.label, "", side.target, [FakeSource(side)]) for side in sides]
        options = SamplingOptions(rechecks=isinstance(policy, SequentialPolicy))
        job = Job(specs, 0, {CASE: policy}, options, **more)
        context = Context(self, rng, lambda: self.now, self.spare_seconds)
        found = measure_job(job, [Side(side.label, side) for side in sides], context)
        self.spare_seconds = context.spare_seconds
        return Result(job, CASE, found[CASE.name])


@dataclass(frozen=True)
class FakeSource(WorkerSource):
    workers: "FakeSide"

    def open(self, target):
        return self.workers

    def discover(self, side):
        return [CASE.benchmark]


class FakePool:
    spawns = False

    def __init__(self):
        self.servers, self.started = [], 0

    def can_offer(self, count, used):
        return len({*used, *self.servers}) >= count

    def retire(self, pids):
        self.servers = [server for server in self.servers if server not in pids]


class FakeSide(Processes):
    label, restarts_often, target = "B", True, Target("B", Path("python"), {}, always_tuned=True)

    def __init__(self, machine, call_seconds, trouble=lambda request, worker: None, **replies):
        """`trouble` sees each request, and may raise. `replies` are values or functions of the
        worker, in place of the usual ones. `factor` is for the time of its next turn."""
        self.machine, self.call_seconds, self.trouble = machine, call_seconds, trouble
        self.replies, self.pools = replies, {True: FakePool(), False: FakePool()}

    @contextmanager
    def worker(self, case, timeout, turn, seed, steady, fresh):
        servers = self.pools[steady].servers
        worker = self.machine.fork(self, seed, origin=servers[turn % len(servers)], steady=steady)
        try:
            yield worker, "folder"
        finally:
            worker.alive = False


class FakeWorker:
    spawned, pid = False, 0
    USUAL = {"single_threaded": True, "adjusts": True, "writes": False, "waited": 0.0, "faults": 0}
    USUAL |= {"pages": 1000, "clock_reads": 0, "factor": 1}
    USUAL |= {"waits": False, "slept": 0.0, "threads": [1], "retries": 0}

    def __init__(self, side, factors, origin, steady):
        self.side, self.factors, self.origin, self.steady = side, factors, origin, steady
        self.messages, self.turns, self.calls, self.alive = WorkerMessages(), 0, 0, True
        self.queue = []

    def send(self, do, **arguments):
        self.queue.append((do, arguments))

    def answer(self, timeout=None):
        do, arguments = self.request = self.queue.pop(0)
        side, machine = self.side, self.side.machine
        side.trouble(do, self)
        if do in ("output", "shortcuts"):
            return {"output": None}
        self.calls += arguments.get("lead_in", 0)
        reply = self.USUAL | {k: v(self) if callable(v) else v for k, v in side.replies.items()}
        if do == "turn":
            seconds = side.call_seconds * self.factors[self.turns % len(self.factors)]
            seconds *= reply["factor"]
            machine.now += seconds * arguments["calls"] + side.call_seconds * arguments["lead_in"]
            self.turns, self.calls = self.turns + 1, self.calls + arguments["calls"]
            return reply | {
                "seconds": seconds,
                "typical": seconds,
                "wall": seconds * arguments["calls"],
            }
        machine.now += machine.setup_seconds * (do == "setup")
        return reply | {"cost": side.call_seconds, "seconds": side.call_seconds}

    def last_core(self):
        return self.side.replies.get("core")

    def has_children(self):
        return False

    def resident_bytes(self):
        return 0

    def ignore(self, *arguments):
        pass

    pause = resume = end = keep_to = ignore


def simulate(noise, rng, ratio, rule, budget=20, call_seconds=0.02, **replies):
    """`replies` are those of side B."""
    machine = Machine(lambda: noise(rng))
    sides = [FakeSide(machine, call_seconds), FakeSide(machine, call_seconds * ratio, **replies)]
    measured = machine.measure(sides, SequentialPolicy(rule, budget), random.Random(rng.random()))
    return compare("case", measured, ("A", "B"), rule)
