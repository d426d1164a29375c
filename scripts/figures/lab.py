"""What the measuring scripts share: a scratch project, a noisy neighbour, and a table."""

import json
import math
import multiprocessing
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scipy.special import stdtrit
from uv import find_uv_bin

ROOT = Path(__file__).resolve().parents[2]
TORCH = "2.16.0"

Variables = dict[str, str] | None
Targets = dict[str, bool]
"""Whether each was met."""

TABLES: list[dict[str, object]] = []
"""Those printed so far."""


@dataclass(frozen=True)
class Run:
    code: int
    output: str
    seconds: float


class Lab:
    """A folder with this repo's config, in which commands are run as a user runs them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = json.loads((ROOT / "asv.conf.json").read_text())
        shutil.copy(ROOT / "releases.json", path)
        self.configure()

    def with_suite(self) -> None:
        shutil.copytree(ROOT / "benchmarks", self.path / "benchmarks")

    def with_own_suite(self, text: str) -> None:
        self.write("benchmarks/__init__.py", "")
        self.write("benchmarks/suite.py", text)
        self.configure(presets={})

    def with_history(self) -> None:
        """Track a git repository here, which pins torch, in place of torch's releases."""
        self.git("init", "--quiet", "--initial-branch=main")
        self.write("requirements.txt", f"torch=={TORCH}\n")
        self.write(".gitignore", "/results\n/html\n/env\n/benchmarks\n*.json\n__pycache__\n")
        self.config.update(repo=".", project="lab")
        self.configure()

    def with_plain_config(self) -> None:
        self.config = {key: self.config[key] for key in ("version", "project", "repo", "branches")}
        self.config["environment_type"] = "virtualenv"
        self.write("asv.conf.json", json.dumps(self.config))

    def configure(self, **settings: Any) -> None:
        self.config["torchpace"].update(settings)
        self.write("asv.conf.json", json.dumps(self.config))

    @contextmanager
    def asv_unpaired(self) -> Iterator[None]:
        self.configure(paired_asv=False)
        yield
        del self.config["torchpace"]["paired_asv"]
        self.configure()

    def write(self, name: str, text: str) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def commit(self, tag: str) -> str:
        self.git("add", "--all")
        identity = ["-c", "user.name=lab", "-c", "user.email=lab@example.invalid"]
        self.git(*identity, "commit", "--quiet", "--allow-empty", "-m", tag)
        self.git("tag", tag)
        return self.git("rev-parse", "HEAD")

    def git(self, *args: str) -> str:
        return subprocess.check_output(["git", *args], cwd=self.path, text=True).strip()

    def run(
        self,
        program: str,
        *args: str,
        codes: Sequence[int] = (0,),
        variables: Variables = None,
        python: str = sys.executable,
    ) -> Run:
        start = time.monotonic()
        done = subprocess.run(
            [python, "-m", program, *args],
            cwd=self.path,
            env=os.environ | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if done.returncode not in codes:
            sys.exit(f"{done.stdout}\n{program} {' '.join(args)} exited with {done.returncode}")
        return Run(done.returncode, done.stdout, time.monotonic() - start)

    def report(
        self,
        *args: str,
        codes: Sequence[int] = (0, 1),
        variables: Variables = None,
        python: str = sys.executable,
    ) -> tuple[dict[str, Any], Run]:
        (self.path / "report.json").unlink(missing_ok=True)  # another torchpace may have written it
        words = [args[0], "--json", "report.json", *args[1:]]
        done = self.run("torchpace", *words, codes=codes, variables=variables, python=python)
        return json.loads((self.path / "report.json").read_text()), done


@contextmanager
def lab() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="torchpace-lab-") as folder:
        yield Lab(Path(folder))


@contextmanager
def without_config(url: str | None = None) -> Iterator[Lab]:
    """A clone, or an empty repository."""
    with lab() as place:
        for path in list(place.path.iterdir()):
            path.unlink()
        place.git(*(["clone", "--quiet", url, "."] if url else ["init", "--quiet"]))
        yield place


def virtualenv(path: Path, requirements: Sequence[str], *options: str) -> dict[str, str]:
    """As a user's own would be, with no torchpace in it. Returns the variables that activate it."""
    if not path.exists():
        subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, path], check=True)
        install = [find_uv_bin(), "pip", "install", "-q", "--python", os.fspath(path), *options]
        subprocess.run([*install, *requirements], check=True)
    return {"VIRTUAL_ENV": str(path), "PATH": f"{path / 'bin'}{os.pathsep}{os.environ['PATH']}"}


@contextmanager
def neighbour(wanted: bool = True) -> Iterator[None]:
    """A process a core, each copying 64 MB over and over in bursts, for half of the time."""
    count = (os.cpu_count() or 1) if wanted else 0
    processes = [multiprocessing.Process(target=_bursts, daemon=True) for _ in range(count)]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def _bursts() -> None:
    rng, source, target = random.Random(), bytearray(b"x" * 2**26), bytearray(2**26)
    parent = os.getppid()
    while os.getppid() == parent:
        end = time.monotonic() + rng.uniform(0.05, 1.0)
        while time.monotonic() < end:
            target[:] = source
        time.sleep(rng.uniform(0.05, 1.0))


def geometric_interval(log_ratios: Sequence[float]) -> tuple[float, float, float]:
    """The ratio, and Student's interval at 95%."""
    count, mean = len(log_ratios), statistics.fmean(log_ratios)
    half = stdtrit(count - 1, 0.975) * statistics.stdev(log_ratios) / count**0.5
    return math.exp(mean), math.exp(mean - half), math.exp(mean + half)


def table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """In Markdown, ready for the docs."""
    TABLES.append({"head": head, "rows": rows})
    for cells in (head, ["---"] * len(head), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)
