"""No edit that changes a cost is called unchanged. More projects: RANDOM_PROJECTS=200."""

import json
import os
import random
import subprocess
import sys
from collections import Counter

import pytest
from random_projects import COSTS, PARTS, edits_of, random_project

from torchpace.plan.project import Project
from torchpace.plan.request import CommonOptions

PARTS_A_PROJECT = 6
SEEDS = range(int(os.environ.get("RANDOM_PROJECTS", 5)))


def kinds_for(seed):
    """The first five projects have every kind between them."""
    random.Random(seed // 5).shuffle(order := list(PARTS))
    kinds = (order * 2)[seed % 5 * PARTS_A_PROJECT :]
    return kinds[:PARTS_A_PROJECT]


def costs_in(project):
    """None if the project no longer runs."""
    done = subprocess.run([sys.executable, "-SBc", COSTS], cwd=project.path, capture_output=True)
    return None if done.returncode else json.loads(done.stdout)


def write(project, path, text):
    if text is None:
        (project.path / path).unlink(missing_ok=True)
    else:
        (project.path / path).parent.mkdir(exist_ok=True)
        (project.path / path).write_text(text)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_edit_that_changes_a_cost_is_unchanged(project, monkeypatch, seed):
    rng = random.Random(seed)
    files, later = random_project(rng, kinds_for(seed))
    for path, text in files.items():
        write(project, path, text)
    project.selecting().commit("base")
    usual, edited = costs_in(project), []
    for path, text in edits_of(files, later):
        write(project, path, text)
        if costs := costs_in(project):
            edited.append((project.commit(), path, text, costs))
        write(project, path, files.get(path))
    assert usual and len(edited) > 20

    monkeypatch.chdir(project.path)
    counts = Counter()
    with Project(CommonOptions(python=sys.executable)) as own:
        base = own.side(own.entry, own.revision("base"))
        cases = own.select(own.runner.discover(base))
        for at, (commit, path, text, costs) in enumerate(edited):
            side = own.side(own.entry, own.revision(commit))
            for case in cases:
                differs = costs[name := case.params[0].strip("'")] != usual[name]
                # The later side is the one that is traced, which takes a process.
                orders = [(side, base), (base, side)] if differs and at % 8 == 0 else [(side, base)]
                for sides in orders:
                    is_unchanged = own.impact().is_unchanged(case, *sides)
                    assert not (differs and is_unchanged), f"{name}, after {path} became\n{text}"
                counts[differs, is_unchanged] += 1
    assert counts[True, False] > 10
    assert counts[False, True] > 10, "it would pass if nothing were ever unchanged"
    print(dict(counts))
