import itertools
import math
import signal

import numpy as np
import pytest
from projects import SUITE, A, wait_for

from torchpace.stats.bisection import Bisection
from torchpace.stats.comparison import Judgement, judge
from torchpace.stats.samples import SideSamples
from torchpace.stats.verdicts import DecisionRule

pytestmark = pytest.mark.in_process

FAST = ["--budget", "1s"]


def search(steps, broken=(), noise=0.0, seed=0, candidates=(), guesses=()):
    """On 64 commits. `steps` gives the factor by which the time changes at some of them."""
    rng, rules, asked = np.random.default_rng(seed), DecisionRule(0.05, 12), []
    truth = np.log([steps.get(position, 1) for position in range(65)]).cumsum()

    def probe(positions, confirming):
        asked.append(positions)
        if set(positions) & set(broken):
            return None
        sides = [
            SideSamples(values=[1] * 12, log_times=list(truth[p] + rng.normal(0, noise, 12)))
            for p in positions
        ]
        return [judge(a, b, rules, timed=True, last=True) for a, b in itertools.pairwise(sides)]

    (ends,) = probe([0, 64], False)
    weights = [float(position in candidates) for position in range(1, 65)]
    found = Bisection(probe, rules, weights, guesses=guesses).steps(0, 64, ends)
    return [(step.good, step.bad) for step in found], asked


@pytest.mark.parametrize("culprit", [1, 23, 32, 64])
def test_one_step_is_found_in_six_probes_and_confirmed_against_its_parent(culprit):
    found, asked = search({culprit: 1.1})
    assert found == [(culprit - 1, culprit)]
    assert len(asked) == 1 + 6 + 1
    assert asked[-1] == [culprit - 1, culprit]


@pytest.mark.parametrize(
    ("steps", "culprits"),
    [
        ({10: 1.1, 11: 1.2, 50: 1.1}, [10, 11, 50]),
        ({10: 1.03, 50: 1.03}, [10, 50]),
        ({10: 1.5, 50: 0.9}, [10, 50]),
        ({20: 100, 40: 0.01, 60: 3}, [20, 40, 60]),
        ({40: 0.5}, [40]),
    ],
)
def test_each_step_is_found_reverts_too(steps, culprits):
    assert search(steps)[0] == [(culprit - 1, culprit) for culprit in culprits]


@pytest.mark.parametrize(
    ("steps", "candidates", "guesses", "comparisons"),
    [
        ({23: 1.3}, [23], [], 2),
        ({23: 1.3, 50: 1.02}, [5, 23, 50], [23], 2),
        ({23: 1.3}, [5, 23, 50], [50, 23], 3),
        ({23: 1.3, 50: 1.2}, [5, 23, 50], [23], 4),
        ({23: 1.3}, [5, 50], [5], 12),
    ],
)
def test_a_guess_saves_comparisons_and_a_wrong_one_only_costs_some(
    steps, candidates, guesses, comparisons
):
    found, asked = search(steps, candidates=candidates, guesses=guesses)
    assert found == [(at - 1, at) for at, factor in steps.items() if factor > 1.05]
    assert len(asked) <= comparisons
    assert all(list(step) in asked for step in found)


@pytest.mark.parametrize("culprit", [5, 30, 40, 60])
def test_weights_on_a_broken_commit_and_its_repair_do_not_make_the_search_linear(culprit):
    found, asked = search({culprit: 1.1}, broken={50}, candidates={50, 51})
    assert found == [(culprit - 1, culprit)] and len(asked) <= 12


def test_what_a_guess_leaves_is_not_searched_unless_it_shows_again():
    def probe(positions, confirming):
        asked.append(positions)
        culprit = Judgement(verdict="slower", ratio=1.3, low=1.2, high=1.4)
        noise = Judgement(verdict="unsure", ratio=1.04, low=0.97, high=1.11)
        return [culprit if step == (9, 10) else noise for step in itertools.pairwise(positions)]

    asked, ends = [], Judgement(verdict="slower", ratio=1.45, low=1.2, high=1.7)
    found = Bisection(probe, DecisionRule(0.05, 12), [1] * 64, guesses=[10]).steps(0, 64, ends)
    assert [step.bad for step in found] == [10] and asked == [[9, 10], [0, 9, 10, 64]]


def test_a_half_in_doubt_is_left_once_the_culprits_account_for_the_change():
    def probe(positions, confirming):
        asked.append(positions)
        return [judged(a, b) for a, b in itertools.pairwise(positions)]

    def judged(good, bad):
        if good < 10 <= bad:
            return Judgement(verdict="slower", ratio=1.5, low=1.4, high=1.6)
        return Judgement(verdict="unsure", ratio=1.03, low=0.97, high=1.09)

    asked = []
    found = Bisection(probe, DecisionRule(0.05, 12)).steps(0, 64, judged(0, 64))
    assert [(step.good, step.bad) for step in found] == [(9, 10)]
    assert len(asked) == 6 + 1


def test_a_creep_is_reported_as_a_range_and_not_pinned_on_a_commit():
    found, _ = search(dict.fromkeys(range(1, 65), 1.002))
    assert found
    assert all(bad - good >= 16 for good, bad in found)


def test_broken_commits_are_stepped_around_or_become_part_of_a_range():
    assert search({20: 1.1}, broken=[32, 16])[0] == [(19, 20)]
    assert search({20: 1.1}, broken=[19, 20])[0] == [(18, 21)]
    found, asked = search({5: 1.1}, broken=range(24, 41))
    assert found == [(4, 5)]
    assert sum(24 <= positions[1] <= 40 for positions in asked) <= math.ceil(math.log2(17))


def test_noise_may_widen_a_culprit_to_a_range_but_blames_no_other_commit():
    exact = []
    for seed, culprit in enumerate(np.random.default_rng(0).integers(1, 65, 200)):
        ((good, bad),) = search({culprit: 1.1}, noise=0.025, seed=seed)[0]
        assert good < culprit <= bad
        exact.append(bad - good == 1)
    assert np.mean(exact) >= 0.95


@pytest.mark.smoke
def test_a_release_is_named_with_its_upstream_link(releases):
    report = releases.report("bisect", "1.0.0", "2.0.0", "-b", A, *FAST)
    (culprit,) = report["culprits"]
    assert (culprit["tag"], culprit["ratio"]) == ("v2.0.0", pytest.approx(3))
    assert len(culprit["commit"]) == 40
    assert "https://example.invalid/toy/compare/v1.1.0...v2.0.0" in releases.last.out


def test_ends_that_do_not_differ_get_no_culprit(releases):
    assert releases.report("bisect", "1.0.0", "1.1.0", "-b", A, *FAST)["culprits"] == []
    assert "stays within 5% between v1.0.0 and v1.1.0" in releases.last.out
    assert "wrong order" in releases.torchpace("bisect", "2.0.0", "1.0.0", code=2).err


def test_memory_is_bisected_around_commits_that_do_not_build_or_run(project):
    project.suite("import toy\ndef track_bytes(): return toy.COST['a']\ntrack_bytes.unit = 'bytes'")
    commits = []
    for number, cost in enumerate([1, 2, 2, None, 2, 2, 4]):
        project.write("requirements.txt", "six==0.0.1" if number == 2 else "")
        commits.append(project.costs(a=cost))
    report = project.report("bisect", "HEAD~7", "HEAD")
    assert [culprit["suspects"] for culprit in report["culprits"]] == [[commits[1]], [commits[6]]]
    assert set(report["broken"]) == set(commits[2:4])


def test_steps_too_small_to_follow_are_owned_up_to(project):
    project.suite("import toy\ndef track_count(): return toy.COST['a']")
    commits = [project.costs(a=cost) for cost in (100, 200, 208, 416, 430)]
    done = project.torchpace("bisect", commits[0], commits[-1])
    assert done.out.count("slower: 2.00 (exact)") == 2
    assert "Together 4, of 4.3 between the ends" in done.out


@pytest.mark.processes
def test_a_case_that_the_good_end_lacks_is_skipped_as_compare_does(project):
    project.suite(SUITE + "def track_new(): return toy.NEW")
    project.write("toy.py", "COST, NEW = dict(a=2, b=1), 1")
    commit = project.commit()
    report = project.report("bisect", "HEAD~", "HEAD", *FAST)
    assert [case["verdict"] for case in report["cases"]] == ["slower", "same", "skipped"]
    assert [one["commit"] for one in report["culprits"]] == [commit]


@pytest.mark.processes
def test_an_interrupted_bisection_goes_on_where_it_was(project):
    trap = """import os, pathlib, time
        here = pathlib.Path(os.environ["ASV_CONF_DIR"])
        (here / f"ran{toy.COST['n']}").touch()
        while toy.COST["n"] == 3 and (here / "trap").exists():
            time.sleep(0.01)"""
    commits = [project.costs(a=1.0 if n < 4 else 2.0, n=n) for n in range(5)]
    project.suite(SUITE.replace("pass", trap))
    project.write("trap", "")
    command = ["bisect", "HEAD~4", "HEAD", "-b", A, *FAST]
    with project.start("torchpace", *command) as first:
        wait_for((project.path / "ran3").exists)
        first.send_signal(signal.SIGKILL)
    for path in [project.path / "trap", *project.path.glob("ran*")]:
        path.unlink()
    assert project.report(*command)["culprits"][0]["commit"] == commits[4]
    assert not (project.path / "ran0").exists()
