"""The built wheel, installed outside the checkout and used on real torch, as the docs describe."""

import json
import re
import subprocess
import sys

import pytest
from projects import ROOT, Project
from uv import find_uv_bin

NET = """
from torch import nn

class Net(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.linear = nn.Linear(32, width)

    def forward(self, x, mask=None):
        return self.linear(x)
"""


@pytest.fixture(autouse=True)
def bytecode(monkeypatch):
    """Or each command would compile all of the wheel's dependencies again."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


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


@pytest.mark.xdist_group("torch")
def test_a_new_project_is_measured_and_published_as_init_left_it(mine):
    listed = mine.torchpace("list", "--device", "cpu").out
    assert "9 of 9 cases can run" in listed
    mine.torchpace("run", "-b", "default:time_inference")
    mine.asv("run", "--quick", "-b", "default:time_backward")
    assert len(mine.values(mine.result_files()[0])) == 2
    mine.torchpace("publish")
    assert len(json.loads((mine.path / "html/index.json").read_text())["benchmarks"]) == 2


@pytest.mark.xdist_group("torch")
def test_a_branch_that_slows_or_breaks_the_model_gets_its_exit_code(mine):
    """The slowdown is a sleep hundreds of times the call, and the threshold is wide."""
    mine.write("benchmarks/models.py", examples("README.md")[0])
    mine.commit()
    body = "return self.linear(x)"
    branches = {
        "slow": f"self.training or __import__('time').sleep(0.02)\n        {body}",
        "crashing": "return self.missing(x)",
    }
    for name, text in branches.items():
        mine.git("switch", "--quiet", "--create", name, "main")
        mine.write("mypackage/__init__.py", NET.replace(body, text))
        mine.commit()
    options = ["-b", "default:time_(forward|inference)", "--threshold=100%", "--budget=3s"]

    cases = mine.cases("compare", "main...slow", *options, code=1)
    assert [name for name, case in cases.items() if case["verdict"] == "slower"] == [
        "models.Models.time_inference('classifier', 'cpu', 'eager', 'small', 'fp32')"
    ]
    done = mine.torchpace("compare", "main", *options, code=3)
    assert "working tree: AttributeError" in done.out
    assert "at mypackage/__init__.py:10, in forward" in done.out

    for name in ("main", "slow"):
        mine.asv("run", f"{name}^!", "-b", "default:time_inference")
    assert re.search(r"\| \+ .*time_inference", mine.asv("compare", "main", "slow").out)


@pytest.mark.xdist_group("torch")
def test_the_release_workspace_takes_the_users_own_files(installed, torch_cache, tmp_path):
    place = Project(tmp_path, installed)
    place.torchpace("init", "--releases")
    place.write(
        "benchmarks/own.py",
        "import torch\ndef track_minor(): return int(torch.__version__.split('.')[1])",
    )
    cases = place.cases(
        "compare", "2.0.1", "2.16.0", "-b", "default:own.track", "--threshold=1%", code=1
    )
    assert cases["own.track_minor"]["after"] == 16
    place.torchpace("run", "2.16.0", "-b", "quick:track_operators")
    place.torchpace("publish")
    assert (tmp_path / "html" / "index.html").is_file()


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
    done = project.run("pytest", *options, "-k", "example0 and backward", "--benchmark-compare")
    assert re.search(r"time_backward.*\(0001_", done.out)
    assert "deselected" in done.out
