"""--total, --strict and --precision, and what is shown while a report is under way."""

import random
import sys
import time

import numpy as np
import pytest
from projects import SUITE, A, B
from simulation import FakeSide, Machine

from torchpace.engine.policies import SequentialPolicy
from torchpace.engine.runner import IMPRECISE
from torchpace.processes.failures import UNMEASURED
from torchpace.stats.verdicts import DecisionRule

HERE = ["--python", sys.executable]
SWINGING = """
import os, toy

def track_swing():
    with open(os.path.join(os.environ["ASV_CONF_DIR"], f"calls{toy.COST['a']}"), "a") as calls:
        return 10.0 ** ((-1) ** calls.tell() * calls.write("x") * (toy.COST["a"] - 1))
"""


def test_the_total_ends_a_case_that_hangs_and_keeps_the_verdicts_before_it(project, tmp_path):
    hanging = (
        f"        if model == 'b': open('{tmp_path}/hangs', 'w'); __import__('time').sleep(9999)\n"
    )
    late = {"TIME_RUNS_OUT_WITH": str(tmp_path / "hangs")}
    project.suite(SUITE + hanging + "    timeout = 9999\ndef track_later(): return 1")
    project.costs(a=2.0, b=1.0)
    cases = project.cases("compare", "HEAD~", "HEAD", "--total=10m", code=3, env=late)
    assert cases[A]["verdict"] == "slower"
    assert {cases[name]["reason"] for name in (B, "suite.track_later")} == {UNMEASURED}


def test_the_total_counts_imports_too(project, tmp_path):
    project.suite("import time; time.sleep(9999)")
    options = ["--total=1s", "--markdown", tmp_path / "summary.md"]
    done = project.torchpace("compare", "HEAD", *HERE, *options, code=3)
    assert "--total 1s ran out while the sides were being installed or imported" in done.text
    assert "Nothing was compared" in (tmp_path / "summary.md").read_text()


def test_strict_fails_what_is_unsure_and_a_precision_that_was_missed_is_noted(project):
    project.suite(SWINGING)  # B is ten times A, and a tenth of it, by turns
    project.costs(a=2)
    options = ["compare", "HEAD~", "HEAD", "--budget=0.3s"]
    (case,) = project.report(*options, "--strict", "--precision=1%", code=3)["cases"]
    assert case["verdict"] == "unsure"
    assert IMPRECISE in case["notes"]


def test_a_case_that_the_total_left_unsure_asks_for_more_of_that_and_not_of_the_budget():
    rng = np.random.default_rng(0)
    machine = Machine(lambda: rng.normal(0, 0.03, (2, 1)))
    sides = [FakeSide(machine, 0.01) for _ in "AB"]
    policy, limit = SequentialPolicy(DecisionRule(0.05), 20), {"deadline": time.time() + 100}
    case = machine.result(sides, policy, random.Random(0), **limit, share=0.01).compared
    assert (case.budget_needed, case.reason) == (None, "a larger --total should settle it")


@pytest.mark.parametrize(
    ("option", "said"), [("--total=soon", "no duration"), ("--precision=0", "above zero")]
)
def test_a_limit_that_makes_no_sense_is_an_error(project, option, said):
    assert said in project.torchpace("compare", option, code=2).err


def test_a_verdict_and_the_time_left_are_shown_before_the_next_case(project):
    project.costs(a=2.0, b=1.0)
    *_, verdict, last = project.torchpace("compare", "HEAD~", "HEAD", code=1).err.splitlines()
    assert verdict.startswith("  slower 2.0") and verdict.endswith(A)
    assert f"2/2 {B}, about " in last and last.endswith(" left")
