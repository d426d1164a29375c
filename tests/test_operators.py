"""From simulated profiles to a cause."""

import numpy as np
import pytest

from torchpace.causes.explanation import differences, explain_change
from torchpace.causes.operators import Profile, ProfileRow

BASE = {"aten::mm": (4.0, 2), "aten::relu": (1.0, 2), "aten::fused": (2.0, 1)}


def explain(after, python=0.0, seed=0, counts=None):
    """Times are (seconds, calls). The machine drifts, and each process has its own luck."""
    rng = np.random.default_rng(seed)

    def profile(operators, speed, luck, outside):
        rows = [
            ProfileRow("operator", name, "float32[4]", name, "net", "net.py:1", time, calls)
            for name, (seconds, calls) in operators.items()
            for time in [seconds * speed * luck * rng.lognormal(0, 0.03)]
        ]
        return Profile(seconds=sum(row.seconds for row in rows) + outside * speed, rows=rows)

    pairs = []
    for luck in rng.lognormal(0, 0.01, (6, 2)):
        speeds = rng.lognormal(0, 0.2, 8)
        pairs.append(
            [(profile(BASE, s, luck[0], 1), profile(after, s, luck[1], 1 + python)) for s in speeds]
        )
    change = sum(seconds for seconds, _ in after.values()) - 7 + python
    return explain_change(pairs, change, counts)


@pytest.mark.parametrize(
    ("name", "numbers", "change"),
    [
        ("aten::relu", (2.0, 2), "slower per call"),
        ("aten::relu", (2.0, 4), "called more often"),
        ("aten::copy_", (1.0, 1), "new"),
        ("aten::mm", (2.0, 2), "faster per call"),
    ],
)
def test_the_operator_that_changed_comes_first_with_the_kind_of_its_change(name, numbers, change):
    found = explain({**BASE, name: numbers})
    first = found.operators[0]
    assert (first.name, first.change) == (name, change)
    assert first.share == pytest.approx(1, abs=0.15)
    assert found.cause.startswith(f"{name} in net at net.py:1: {change}")


def test_a_lost_fused_operator_is_named_beside_what_replaced_it():
    found = explain({"aten::mm": (4.0, 2), "aten::relu": (1.0, 2), "aten::exp": (3.0, 1)})
    assert [(o.name, o.change) for o in found.operators[:2]] == [
        *(("aten::exp", "new"), ("aten::fused", "gone"))
    ]
    assert found.cause.endswith("aten::fused is gone")


def test_a_delay_in_python_is_blamed_on_no_operator():
    found = [explain(BASE, python=1.0, seed=seed) for seed in range(100)]
    assert all(one.cause.startswith("time outside operators") for one in found)
    assert sum(bool(one.operators) for one in found) <= 5


def test_an_operator_with_a_small_part_of_the_change_is_not_called_its_cause():
    after = {**BASE, **{f"aten::new{number}": (1.0, 1) for number in range(8)}}
    assert explain(after).cause.startswith("no one operator stands out; the largest clear part is")


def test_a_new_graph_break_comes_before_the_operator_that_took_over():
    found = explain({**BASE, "aten::erf": (3.0, 1)}, counts={"graph breaks": (0, 1)})
    assert found.cause.startswith("a new graph break (0 to 1); aten::erf")


def test_of_compiler_flags_only_those_that_changed_are_shown():
    before = {"mkl": "1", "cuda": "12", "CXX_FLAGS": "-O2 -g -Wall"}
    after = {"mkl": "2", "cuda": "12", "CXX_FLAGS": "-O3 -Wall -g", "onednn": "3"}
    assert differences(before, after) == {
        "mkl": ("1", "2"),
        "CXX_FLAGS": ("-O2", "-O3"),
        "onednn": (None, "3"),
    }
