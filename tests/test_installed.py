"""The built wheel, installed outside the checkout and used on real torch, as the docs describe."""

import filecmp
import json
import re
import subprocess
import sys

import pytest
from projects import ROOT, Project
from uv import find_uv_bin

pytestmark = pytest.mark.xdist_group("torch")

NET = """
from torch import nn

class Net(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.linear = nn.Linear(32, width)

    def forward(self, x, mask=None):
        return self.linear(x)
"""


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="session")
def installed(home):
    """The folder of the wheel's commands."""
    uv = [find_uv_bin(), "--quiet", "--cache-dir", home / "cache" / "downloads"]
    subprocess.run(
        [*uv, "build", "--out-dir", home / "dist", ROOT], check=True
    )  # by way of an sdist
    subprocess.run([*uv, "venv", "--python", sys.executable, home / "tool"], check=True)
    (wheel,) = (home / "dist").glob("*.whl")
    subprocess.run([*uv, "pip", "install", "--python", home / "tool", wheel], check=True)
    assert not list((home / "tool").glob("lib/*/site-packages/torch"))
    return home / "tool" / "bin"


@pytest.fixture
def mine(installed, torch_cache, tmp_path):
    project = Project(tmp_path / "my project", installed)
    project.git("init", "--quiet", "--initial-branch=main")
    project.write("requirements.txt", "torch==2.16.0\ntorchvision")
    project.write("mypackage/__init__.py", NET)
    project.commit()
    project.torchpace("init")
    return project


def test_a_new_project_is_gated_measured_and_published_with_the_defaults(mine):
    """The slowdown is a sleep hundreds of times the call."""
    forked = Project(mine.path)  # which installs torch without compiling all of it
    assert "9 of 9 cases can run" in forked.torchpace("list", "--device", "cpu").out
    mine.write("benchmarks/models.py", examples("README.md")[0])
    mine.commit()
    mine.git("switch", "--quiet", "--create", "slow")
    slow = "__import__('time').sleep(0.02)\n        return"
    mine.write("mypackage/__init__.py", NET.replace("return", slow))
    mine.commit()
    one = ["-b", "default:time_inference"]
    cases = mine.cases("compare", "main...slow", *one, "--budget=2s", code=1)
    assert [name for name, case in cases.items() if case["verdict"] == "slower"] == [
        "models.Models.time_inference('classifier', 'cpu', 'eager', 'small', 'fp32')"
    ]

    mine.asv("run", "main^..slow", *one)
    assert re.search(r"\| \+ .*time_inference", mine.asv("compare", "main", "slow").out)
    mine.torchpace("publish")
    assert (mine.path / "html" / "index.html").is_file()


def test_the_release_workspace_is_whole(installed, tmp_path):
    Project(tmp_path, installed).torchpace("init", "--releases")
    files = [ROOT / "asv.conf.json", ROOT / "releases.json", *ROOT.glob("benchmarks/*.py")]
    assert all(filecmp.cmp(path, tmp_path / path.relative_to(ROOT), False) for path in files)


def test_every_python_example_in_the_docs_runs_under_pytest_benchmark(home, tmp_path):
    """In this environment's own torch, as a user of pytest-benchmark would."""
    project = Project(tmp_path)
    project.configure(repo=".")
    project.write("mypackage/__init__.py", NET)
    project.write("benchmarks/__init__.py", "")
    pages = ["README.md", *(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
    codes = [code for page in pages for code in examples(page)]
    for number, code in enumerate(codes):
        project.write(f"benchmarks/example{number}.py", code)
    options = ["asv.conf.json", "-o", "pythonpath=.", "--benchmark-max-time=0.01"]

    project.run("pytest", *options, "-k", "not cuda", "--benchmark-autosave")
    (saved,) = (tmp_path / ".benchmarks").glob("*/0001_*.json")
    names = [entry["name"] for entry in json.loads(saved.read_text())["benchmarks"]]
    assert {name.split(".")[0] for name in names} == {f"example{n}" for n in range(len(codes))}


def test_pytest_benchmark_selects_and_compares_cases(project):
    project.suite("def time_one(): pass\ndef time_other(): pass")
    options = ["asv.conf.json", "--benchmark-max-time=0.01"]
    project.run("pytest", *options, "--benchmark-autosave")
    done = project.run("pytest", *options, "-k", "time_one", "--benchmark-compare")
    assert re.search(r"time_one.*\(0001_", done.out) and "1 deselected" in done.out
