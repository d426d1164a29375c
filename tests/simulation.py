"""Sides whose workers only pretend, on a scripted clock, to put under the real engine."""

import random
from contextlib import contextmanager

import numpy as np

from torchpace.analysis.comparison import compare
from torchpace.measure.outcomes import WorkerMessages
from torchpace.measure.sampling import StoppingRule, measure
from torchpace.protocol.cases import cases_of

ROUNDS = 32
"""A noise gives a logarithm for each side, in the order of their turns, and each round."""
(CASE,) = cases_of(
    {"name": "time_call", "type": "time", "param_names": [], "params": [], "warmup_time": 0}
)


class Machine:
    """Also stands in for the restart policy: there is no fork server to restart."""

    seconds = 0.0

    def __init__(self, noise, setup_seconds=0.1):
        self.noise, self.setup_seconds = noise, setup_seconds
        self.now = 0.0
        self.pairs = []
        """For each, its workers."""

    def before_pair(self, pools, pairs_made):
        self.factors = iter(np.exp(self.noise()).tolist())
        self.pairs.append([])

    def measure(self, sides, stopping, rng):
        return measure(CASE, sides, stopping, self, rng, lambda: self.now)


class FakeSide:
    pool = None

    def __init__(self, machine, call_seconds, trouble=lambda request, worker: None):
        """`trouble` sees each request, and may raise."""
        self.machine, self.call_seconds, self.trouble = machine, call_seconds, trouble

    def why_not(self, case):
        return None

    def resolve_case(self, case):
        return case

    @contextmanager
    def worker(self, case, timeout, turn, seed):
        worker = FakeWorker(self, next(self.machine.factors, [1.0]))
        self.machine.pairs[-1].append(worker)
        try:
            yield worker, "folder"
        finally:
            worker.alive = False


class FakeWorker:
    spawned = False

    def __init__(self, side, factors):
        self.side, self.factors = side, factors
        self.messages, self.turns, self.alive = WorkerMessages(), 0, True

    def send(self, do, **arguments):
        self.request = do, arguments

    def answer(self, timeout=None):
        (do, arguments), side = self.request, self.side
        side.trouble(do, self)
        if do == "turn":
            seconds = side.call_seconds * self.factors[self.turns % len(self.factors)]
            side.machine.now += seconds * (arguments["calls"] + arguments["lead_in"])
            self.turns += 1
            return {"seconds": seconds, "faults": 0}
        if do == "gpu_time":
            return {"seconds": side.call_seconds}
        side.machine.now += side.machine.setup_seconds * (do == "setup")
        return {"cost": side.call_seconds, "single_threaded": True, "signature": []}

    def has_children(self):
        return False

    def ignore(self, *arguments):
        pass

    pause = resume = end = share_core = ignore


def simulate(noise, rng, ratio, rule, budget=20, call_seconds=0.02):
    machine = Machine(lambda: noise(rng))
    sides = [FakeSide(machine, call_seconds * factor) for factor in (1, ratio)]
    measured = machine.measure(sides, StoppingRule(rule, budget, 60), random.Random(rng.random()))
    return compare("case", measured, ("A", "B"), rule)
