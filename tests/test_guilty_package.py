"""Finding which of the packages that differ between two environments changed a case."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from projects import add_wheel, snapshot
from uv import find_uv_bin

from torchpace.stats.bisection import Bisection, PackageSearch
from torchpace.stats.comparison import judge
from torchpace.stats.samples import SideSamples
from torchpace.stats.verdicts import DecisionRule

NAMES = [f"p{number:02}" for number in range(40)]


def search(factors, needs=None, weights=None, seed=0):
    """`factors` has what some sets of packages multiply the time by, once all have moved."""
    rng, rule, asked = np.random.default_rng(seed), DecisionRule(0.05, 12), []
    needs = {name: (needs or {}).get(name, []) for name in NAMES}

    def measured(line):
        assert all(set(needs[name]) <= moved for moved in line for name in moved)
        asked.append(line)
        truth = [sum(math.log(f) for own, f in factors.items() if {*own} <= m) for m in line]
        logs = (list(one + rng.normal(0, 0.005, 12)) for one in truth)
        sides = [SideSamples(values=[1] * 12, log_times=own) for own in logs]
        return [judge(a, b, rule, timed=True, last=True) for a, b in itertools.pairwise(sides)]

    def steps(line, ends, own):
        bisection = Bisection(lambda at, _: measured([line[one] for one in at]), rule, own, True)
        return bisection.steps(0, len(line) - 1, ends)

    (ends,) = measured([frozenset(), frozenset(NAMES)])
    weights = dict.fromkeys(NAMES, 1) | (weights or {})
    found = PackageSearch(needs, weights, lambda *two: measured(two)[0], steps).findings(ends)
    return sorted((list(one.packages), list(one.only_with)) for one in found), len(asked)


@pytest.mark.parametrize("seed", range(40))
def test_one_culprit_among_forty_takes_at_most_ten_comparisons(seed):
    found, count = search({(NAMES[seed],): 1.2}, seed=seed)
    assert found == [([NAMES[seed]], [])]
    assert count <= 10


def test_the_package_that_takes_the_time_is_tried_first():
    assert search({("p31",): 1.2}, weights={"p31": 300}) == ([(["p31"], [])], 3)


@pytest.mark.parametrize("pair", [("p00", "p39"), ("p07", "p08"), ("p12", "p30")])
def test_two_culprits_are_told_from_a_pair_that_is_slow_only_together(pair):
    one, other = pair
    assert search({(one,): 1.2, (other,): 1.3})[0] == [([one], []), ([other], [])]
    assert search({pair: 1.5})[0] == [([one], [other]), ([other], [one])]


def test_a_package_that_got_faster_is_neither_blamed_nor_searched_for():
    alone = search({("p25",): 2})
    assert search({("p05",): 0.8, ("p25",): 2}) == alone == ([(["p25"], [])], alone[1])


def test_a_package_is_never_moved_without_those_that_it_needs():
    needs = {"p03": ["p20"], "p20": ["p33"]}
    assert search({("p03",): 1.2}, needs)[0] == [(["p03"], [])]
    assert search({("p33",): 1.2}, needs)[0] == [(["p33"], [])]


SUITE = """
from importlib import import_module

def track_size():
    return 1 + sum(import_module(name).SIZE for name in ("a", "b", "space.c", "space.d"))
"""


@pytest.fixture
def environments(project, tmp_path):
    """Makes two, with releases 1 and 5 of each package, after the index has got `sizes`."""

    def make(sizes, requires=None):
        index, paths = tmp_path / "index", [tmp_path / "old", tmp_path / "new"]
        files = {"a": "a.py", "b": "b/__init__.py", "c": "space/c.py", "d": "space/d.py"}
        files["unused"] = "unused.py"
        for (name, file), version in itertools.product(files.items(), range(1, 6)):
            size = sizes.get(name, lambda _: 0)(version)
            needs = [f"{other}=={version}" for other in (requires or {}).get(name, [])]
            add_wheel(index, name, str(version), {file: f"SIZE = {size}"}, requires=needs)
        for path, version in zip(paths, (1, 5), strict=True):
            uv = [find_uv_bin(), "--quiet", "--no-cache"]
            subprocess.run([*uv, "venv", "--python", sys.executable, path], check=True)
            install = ["pip", "install", f"--default-index={index.as_uri()}", "--python", path]
            subprocess.run([*uv, *install, *(f"{n}=={version}" for n in files)], check=True)
        project.settings(index=index.as_uri())
        project.suite(SUITE)
        return paths

    return make


def test_the_package_and_its_releases_are_named_and_no_environment_changes(project, environments):
    paths = environments({"c": lambda version: (version >= 2) + 2 * (version >= 4)})
    before = [snapshot(path) for path in paths]
    culprits = project.report("bisect", "--pythons", *paths)["culprits"]
    found = [(one["package"], *one["versions"], one["ratio"]) for one in culprits]
    assert found == [("c", "1", "2", 2), ("c", "3", "4", 2)]
    assert "c 3 to 4" in project.last.out
    assert [snapshot(path) for path in paths] == before


def test_a_package_is_told_from_one_that_has_to_match_it(project, environments):
    paths = environments({"a": lambda version: version == 5}, {"b": ["a"]})
    (culprit,) = project.report("bisect", "--pythons", *paths)["culprits"]
    assert (culprit["package"], culprit["versions"]) == ("a", ["4", "5"])


def test_on_equal_speed_nothing_is_blamed(project, environments):
    assert project.report("bisect", "--pythons", *environments({}))["culprits"] == []
    assert "there is no culprit" in project.last.out


def test_a_cause_that_is_no_package_is_said_to_be_none(project, environments):
    old, new = environments({})
    (next(new.glob("lib/*/site-packages")) / "tuning.pth").write_text("import a; a.SIZE = 1")
    (culprit,) = project.report("bisect", "--pythons", old, new)["culprits"]
    assert (culprit["package"], culprit["not_a_package"]) == (None, "tuning.pth")
