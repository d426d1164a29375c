"""Projects that take their packages from conda."""

import shutil
from pathlib import Path

import pytest

from torchpace._util.errors import BuildError
from torchpace.config.load import load_config
from torchpace.envs import conda
from torchpace.envs.conda import _for_pip, conda_plan
from torchpace.envs.matrix import matrix_entries
from torchpace.vcs.git import GitRepo, NamedCommit

FILE = """
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.10
  - six={}
  - pip:
      - iniconfig==2.0.0
variables:
  FACTOR: 10
"""
SUITE = """
import os, sys

def track_size():
    import iniconfig, six
    assert sys.version_info[:2] == (3, 10)
    return int(six.__version__.split(".")[1]) * int(os.environ["FACTOR"])
"""


def plan(project):
    config, repo = load_config(project.path / "asv.conf.json"), GitRepo(project.path)
    commit = project.commit()
    revision = NamedCommit(repo, commit, "main")
    return conda_plan(config, matrix_entries(config)[0], revision, "", repo.files(commit, ""))


@pytest.mark.skipif(not any(map(shutil.which, conda.PROGRAMS)), reason="there is no conda")
def test_each_revision_gets_its_own_environment_file(project, monkeypatch):
    monkeypatch.setenv("CONDA_PKGS_DIRS", str(Path(__file__).parents[1] / ".asv" / "conda"))
    project.configure(environment_type="conda", conda_environment_file="env.yml", plugins=None)
    project.suite(SUITE)
    for version in ("1.16", "1.17"):
        project.write("env.yml", FILE.format(version))
        project.commit()
    report = project.report("compare", "HEAD~", "HEAD", code=1)
    assert [(case["before"], case["after"]) for case in report["cases"]] == [(160, 170)]
    assert report["after"]["packages"]["six"] == "1.17.0"


@pytest.mark.parametrize("kind", ["conda", "mamba", "rattler"])
def test_the_matrix_has_condas_names_rules_and_versions(project, kind):
    matrix = {"req": {"numpy": ["1.26"], "pytorch": [], "pip+emcee": [], "unwanted": ["1", None]}}
    exclude = [{"environment_type": kind, "req": {"unwanted": "1"}}]
    keys = {"matrix": matrix, "exclude": exclude, "conda_channels": ["own"]}
    project.configure(environment_type=kind, pythons=["3.12"], plugins=None, **keys)
    needs = plan(project).needs
    assert sorted(needs.specs) == ["numpy=1.26", "python=3.12", "pytorch"]
    assert needs.channels == ["own", "conda-forge"]


def test_an_environment_file_counts_by_itself_only_if_nothing_else_is_declared(project, caplog):
    project.write("environment.yml", FILE.format("1.16"))
    found = plan(project)
    assert (found.needs.specs, found.for_pip) == (["python=3.10", "six=1.16"], ["iniconfig==2.0.0"])
    project.write("requirements.txt", "six")
    with caplog.at_level("INFO"):
        assert plan(project) is None
    assert "environment.yml is not used" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dependencies: [", "not valid YAML"),
        ("- six", "no environment file"),
        ("dependencies: [{npm: [x]}]", "the section npm"),
    ],
)
def test_a_broken_environment_file_is_refused(project, text, message):
    project.write("environment.yml", text)
    with pytest.raises(BuildError, match=message):
        plan(project)


def test_without_a_conda_program_it_says_how_to_get_one(project, monkeypatch):
    config = load_config(project.path / "asv.conf.json")
    monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.raises(BuildError, match="micromamba is one file"):
        conda.obtain(config, conda.CondaRequirements(["python=3.9"]), "main")


def test_pixis_git_dependency_keeps_its_commit_and_its_folder():
    package = {"name": "dep", "url": "git+https://example.invalid/dep?subdirectory=sub&tag=v1#abc"}
    assert _for_pip(package) == ["dep @ git+https://example.invalid/dep@abc#subdirectory=sub"]
