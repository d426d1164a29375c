"""Each source and command as users get it: the installed program, with its constants and checks.

What is planted is exact or lies far past the threshold.
"""

import pytest
from projects import A

BUDGET = "--budget=1s"
"""For a real clock, on which a busy machine would use all of the usual one."""


@pytest.fixture
def slowed(project):
    project.checks = True
    project.suite((project.path / "benchmarks/suite.py").read_text().replace('"a", "b"', '"a"'))
    project.commit("old")
    project.costs("new", a=2.0)
    return project


def slower(report):
    return [case["name"] for case in report["cases"] if case["verdict"] == "slower"]


@pytest.mark.parametrize(("command", "code"), [("compare", 1), ("explain", 0), ("bisect", 0)])
def test_a_suite_gets_its_verdict_and_its_checks(slowed, command, code):
    report = slowed.report(command, "old", "new", code=code, afresh=True)
    assert slower(report) == [A]
    assert {"growth_objects", "resident_peak", "import_suite"} <= {
        case["check"] for case in report["cases"]
    }


def test_revisions_are_ranked(slowed):
    assert slower(slowed.report("rank", "old", "new", afresh=True)) == [A]


def test_asv_runs_compares_and_publishes(slowed):
    slowed.asv("run", "old^..new", afresh=True)
    assert "| + " in slowed.asv("compare", "old", "new", afresh=True).out
    slowed.asv("publish", afresh=True)
    assert "time_call" in (slowed.path / "html/torchpace/data.js").read_text()


def test_a_command_that_takes_more_memory_and_time_fails_the_gate(bare):
    bare.checks = True
    for tag, megabytes in (("old", 1), ("new", 200)):
        bare.write("hold.py", f"block = b'x' * {megabytes} * 10**6")
        bare.commit(tag)
    report = bare.report(
        "compare", "old", BUDGET, "--", "python", "-S", "hold.py", code=1, afresh=True
    )
    assert "command.peak_memory" in slower(report)


def test_a_slower_test_fails_the_gate(bare):
    bare.checks = True
    for tag, seconds in (("old", 0.001), ("new", 0.05)):
        bare.write(
            "test_it.py", f"import time\ndef test_it(benchmark): benchmark(time.sleep, {seconds})"
        )
        bare.commit(tag)
    report = bare.report("compare", "old", BUDGET, "--", "pytest", code=1, afresh=True)
    assert slower(report) == ["test_it.py::test_it"]
