from itertools import pairwise

import pytest

from torchpace.protocol.metrics import Metric, metric_of
from torchpace.stats.bisection import Bisection
from torchpace.stats.comparison import Comparison, Report, Revision, judge
from torchpace.stats.samples import SideSamples
from torchpace.stats.verdicts import DecisionRule


def judged(metric, before, after):
    sides = (SideSamples(values=[value] * 4) for value in (before, after))
    return judge(*sides, DecisionRule(0.05, 1, metric), timed=False)


@pytest.mark.parametrize(
    ("name", "unit", "verdict"),
    [
        *(("track_x", unit, "slower") for unit in ("tokens/s", "it / sec", "fps", "GFLOPS")),
        *(("track_x", unit, "slower") for unit in ("img/s/GPU", "ops per hour", "Mbps", "kHz")),
        *(("track_x", unit, "faster") for unit in ("ms/sample", "bytes/hit", "steps", "ms/it")),
        *(("track_x", unit, "faster") for unit in ("seconds", "bytes", "unit", "FLOPs", "s/step")),
        ("track_throughput('a')", "unit", "slower"),
        ("track_x('throughput')", "unit", "faster"),
        ("throughput.track_latency", "unit", "faster"),
        ("track_x", "flops", "faster"),
    ],
)
def test_half_of_a_rate_is_worse_and_half_of_anything_else_better(name, unit, verdict):
    found = judged(metric_of(name, unit), 1000, 500)
    assert (found.verdict, found.ratio) == (verdict, 0.5)


def test_a_change_under_the_floor_is_none_whatever_its_ratio():
    metric = Metric("pages", floor=4)
    assert [judged(metric, 1, after).verdict for after in (4, 5)] == ["same", "slower"]
    assert [judged(metric, 0, after).verdict for after in (3, 4)] == ["same", "slower"]


def test_only_the_times_of_steady_calls_enter_the_mean():
    cases = [
        Comparison(name=name, unit=unit, ratio=ratio, verdict="slower", threshold=0.05)
        for name, unit, ratio in [
            ("m.N.time_call('a')", "seconds", 2),
            ("m.N.track_step_p99('a')", "seconds", 8),
            ("m.N.track_first_call('a')", "seconds", 100),
            ("m.N.track_memory('a')", "bytes", 100),
        ]
    ]
    side = Revision(label="a", commit="a")
    assert Report(before=side, after=side, cases=cases).geometric_mean == pytest.approx(4)


def test_a_fall_in_a_rate_is_bisected():
    metric, rates = metric_of("track_x", "items/s"), [100] * 5 + [50] * 4

    def probe(positions, confirming):
        steps = pairwise(positions)
        return [judged(metric, rates[a], rates[b]) for a, b in steps]

    (step,) = Bisection(probe, DecisionRule(0.05, 1, metric)).steps(0, 8, probe([0, 8], False)[0])
    assert (step.good, step.bad, step.judgement.verdict) == (4, 5, "slower")
