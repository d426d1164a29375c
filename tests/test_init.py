import json
import shutil
import subprocess

import pytest
from projects import ROOT, Project


@pytest.fixture
def repo(home, tmp_path):
    project = Project(tmp_path / "repo")
    project.git("init", "--quiet", "--initial-branch=develop")
    project.commit()
    return project


def config_of(project):
    return json.loads((project.path / "asv.conf.json").read_text())


def test_init_finds_the_default_branch_from_another_one(repo, tmp_path):
    repo.git("clone", "--quiet", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.git("switch", "--quiet", "--create", "topic")
    assert "torchpace compare develop" in clone.torchpace("init").out
    assert config_of(clone)["branches"] == ["develop"]


def test_init_keeps_out_of_folders_that_the_project_uses(repo):
    theirs = ["benchmarks/train.py", "results/table.csv", "html/index.html"]
    for name in theirs:
        repo.write(name, "theirs")
    repo.torchpace("init")
    folders = [config_of(repo)[f"{key}_dir"] for key in ("benchmark", "results", "html")]
    assert folders == ["benchmark", ".asv/results", ".asv/html"]
    assert [len(list((repo.path / name).parent.iterdir())) for name in theirs] == [1, 1, 1]


@pytest.mark.parametrize("place", ["asv.conf.json", "asv_bench/asv.conf.json"])
def test_in_an_asv_project_init_has_nothing_to_do(repo, place):
    repo.write(place, "{}")
    repo.commit()
    assert "works as it is" in repo.torchpace("init").out
    assert repo.git("status", "--porcelain") == ""


def test_outside_git_init_says_what_to_do(home, tmp_path):
    assert "Run `git init`" in Project(tmp_path).torchpace("init", code=2).err
    assert not list(tmp_path.iterdir())


def test_init_releases_writes_the_bundled_suite_and_overwrites_nothing(home, tmp_path):
    place = Project(tmp_path)
    place.write("benchmarks/vision.py", "mine")
    assert "vision.py, which is in use" in place.torchpace("init", "--releases", code=2).err
    (tmp_path / "benchmarks/vision.py").rename(tmp_path / "benchmarks/__init__.py")
    assert "Kept benchmarks/__init__.py" in place.torchpace("init", "--releases").out
    assert (tmp_path / "benchmarks/__init__.py").read_text() == "mine"
    for name in ("asv.conf.json", "releases.json", "benchmarks/recurrent.py"):
        assert (tmp_path / name).read_text() == (ROOT / name).read_text()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflows_pass_actionlint(repo):
    Project(repo.path / "a: folder").torchpace("init", "--github")
    workflows = sorted((repo.path / ".github" / "workflows").iterdir())
    assert len(workflows) == 3
    assert all('working-directory: "a: folder"' in path.read_text() for path in workflows[1:])
    linted = subprocess.run(["actionlint", *workflows], cwd=repo.path, capture_output=True)
    assert linted.returncode == 0, linted.stdout.decode()
