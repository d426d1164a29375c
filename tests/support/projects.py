"""Small real projects, package indexes and command lines for the end-to-end tests."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from launcher import PROGRAMS, launch
from uv import find_uv_bin

from torchpace.history.asv_files import read_results, result_paths
from torchpace.history.side_files import read_notes

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent

SUITE = """
import toy

class Clock:
    now = 0.0

class Toy:
    params = [["a", "b"]]
    param_names = ["model"]
    timer = staticmethod(lambda: Clock.now)
    number, repeat, rounds, warmup_time = 1, 10, 1, 0

    def setup(self, model):
        pass

    def time_call(self, model):
        Clock.now += toy.COST[model]
"""
A, B = "suite.Toy.time_call('a')", "suite.Toy.time_call('b')"


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def text(self):
        """All output, with the line breaks of asv's wrapping undone."""
        return " ".join((self.out + self.err).split())


class Project:
    def __init__(self, path, programs=BIN):
        self.path = path
        self.programs = programs
        self.config = {}
        self.checks = False
        """They have tests of their own, and would only slow the others down."""
        self.force = True
        """So has the selection of cases."""
        self.in_process = False
        """Whether the workers of its suite are those of in_process.py."""
        path.mkdir(parents=True, exist_ok=True)

    @classmethod
    def with_toy(cls, path):
        project = cls(path)
        project.git("init", "--quiet", "--initial-branch=main")
        project.configure(**_CONFIG, repo=".")
        project.write(".gitignore", "/results\n/html\n/env\n__pycache__\n")
        project.suite(SUITE)
        project.costs(a=1.0, b=1.0)
        return project

    @classmethod
    def without_config(cls, path):
        project = cls(path)
        project.git("init", "--quiet", "--initial-branch=main")
        return project

    @classmethod
    def with_releases(cls, path, index):
        project = cls(path)
        rows = []
        for day, (version, cost) in enumerate([("1.0.0", 1), ("1.1.0", 1), ("2.0.0", 3)], 1):
            add_wheel(index, "toy", version, {"toy.py": f"COST = dict(a={cost}, b=1)"})
            rows.append({"version": version, "date": f"2024-01-0{day}"})
        listed = {"format": 1, "package": "toy", "upstream": "https://example.invalid/toy"}
        project.write("releases.json", json.dumps({**listed, "releases": rows}))
        project.configure(**_CONFIG, repo="releases.json", torchpace={"index": index.as_uri()})
        project.suite(SUITE)
        return project

    def selecting(self):
        """It measures only what a change can affect, as by default."""
        self.force = False
        if self.config:
            self.configure()
        return self

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def configure(self, **keys):
        self.config = {key: v for key, v in {**self.config, **keys}.items() if v is not None}
        own = {"force": self.force} | self.config.get("torchpace", {})
        self.write("asv.conf.json", json.dumps(self.config | {"torchpace": own}))

    def load_config(self):
        self.config = json.loads((self.path / "asv.conf.json").read_text())

    def settings(self, **keys):
        self.configure(torchpace={**self.config.get("torchpace", {}), **keys})

    def suite(self, text):
        self.write("benchmarks/__init__.py", "")
        self.write("benchmarks/suite.py", text)

    def costs(self, tag=None, **costs):
        self.write("toy.py", f"COST = {costs}")
        return self.commit(tag)

    def commit(self, tag=None, message="change"):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", message)
        if tag:
            self.git("tag", tag)
        return self.git("rev-parse", "HEAD")

    def git(self, *args):
        return subprocess.check_output(["git", *args], cwd=self.path, text=True).strip()

    def start(self, program, *args, env=None, **options):
        # A shell's background job ignores SIGINT, and would hand that down.
        options.setdefault("preexec_fn", partial(signal.signal, signal.SIGINT, signal.SIG_DFL))
        return subprocess.Popen(
            [self.programs / program, *self._arguments(program, args)],
            cwd=self.path,
            env=_environment(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, program, *args, code=0, afresh=False, **options):
        """`afresh` runs the installed program itself, as other options than `env` do."""
        forkable = program in PROGRAMS and self.programs == BIN and options.keys() <= {"env"}
        if forkable and not afresh:
            env = _environment(options.get("env")) | (
                {"IN_PROCESS": "1"} if self.in_process else {}
            )
            exited, out, err = launch(program, self._arguments(program, args), self.path, env)
        else:
            process = self.start(program, *args, **options)
            out, err = process.communicate(timeout=600)
            exited = process.returncode
        assert exited == code, out + err
        assert "Traceback" not in out + err, out + err
        return Done(exited, out, err)

    def _arguments(self, program, args):
        words = list(map(str, args))
        measures = words[:1] in (["compare"], ["explain"], ["bisect"], ["run"])
        words[1:1] = ["--no-checks"] * (program == "torchpace" and measures and not self.checks)
        compares = program == "torchpace" and words[:1] in (["compare"], ["bisect"])
        words[1:1] = ["--force"] * (compares and self.force)
        return words

    def asv(self, *args, **options):
        return self.run("asv", *args, **options)

    def torchpace(self, *args, **options):
        return self.run("torchpace", *args, **options)

    def report(self, *args, **options):
        """Run a command with --json, and return what it wrote."""
        path = Path.home() / "report.json"
        path.unlink(missing_ok=True)
        self.last = self.torchpace(args[0], "--json", path, *args[1:], **options)
        return json.loads(path.read_text(), parse_constant=_not_strict)

    def cases(self, *args, **options):
        return {case["name"]: case for case in self.report(*args, **options)["cases"]}

    def result_files(self):
        """Oldest commit first."""
        paths = result_paths(self.path / self.config.get("results_dir", "results"))
        return sorted(paths, key=lambda path: read_results(path).header["date"])

    def values(self, path):
        return {
            f"{name}({', '.join(params)})" if params else name: cell.value
            for name, row in read_results(path).rows.items()
            for params, cell in row.cells.items()
        }

    def notes(self, path):
        return read_notes(path)


_CONFIG = {
    "version": 1,
    "project": "toy",
    "branches": ["main"],
    "plugins": [".torchpace.plugin"],
    "environment_type": "torchpace",
    "launch_method": "forkserver",
}


class Environment:
    def __init__(self, path, python=sys.executable):
        subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", python, path], check=True)
        self.path, self.site = path, next(path.glob("lib/*/site-packages"))

    def write(self, name, text):
        (self.site / name).parent.mkdir(parents=True, exist_ok=True)
        (self.site / name).write_text(text)

    def install(self, name, version, code=""):
        self.write(f"{name}/__init__.py", code)
        self.write(f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}")
        return self.path


BACKEND = """
import pathlib, tomllib, zipfile

def build_wheel(folder, *_):
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    name, info = project["name"], project["name"] + "-1.dist-info"
    needs = "".join(f"Requires-Dist: {line}\\n" for line in project["dependencies"])
    for extra, lines in project.get("optional-dependencies", {}).items():
        needs += f"Provides-Extra: {extra}\\n"
        needs += "".join(f"Requires-Dist: {line}; extra == '{extra}'\\n" for line in lines)
    with zipfile.ZipFile(f"{folder}/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.write(f"{name}.py")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n{needs}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
        wheel.writestr(f"{info}/RECORD", "")
    return f"{name}-1-py3-none-any.whl"
"""  # noqa: E501


def package(place, folder, name, needs=(), more="", code=""):
    """With a backend of its own, which builds at once and needs no download."""
    place.write(f"{folder}/backend.py", BACKEND)
    place.write(f"{folder}/{name}.py", code)
    place.write(
        f"{folder}/pyproject.toml",
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {list(needs)}\n{more}',
    )


@contextmanager
def serving(folder):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def snapshot(folder, ignored=None):
    paths = (path for path in folder.rglob("*") if ignored not in path.parts)
    return {p: p.is_file() and (p.read_bytes(), p.stat().st_mtime_ns) for p in paths}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def _environment(more):
    return {**{k: v for k, v in os.environ.items() if "PYTEST" not in k}, **(more or {})}


def _not_strict(constant):
    raise AssertionError(f"{constant} is not JSON")


def add_wheel(index, name, version, files, tag="py3-none-any", requires=()):
    """Put a wheel on a simple index in the folder `index`."""
    folder = index / name
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {line}\n" for line in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(zipfile.ZipInfo(path, (2024, 2, 3, 0, 0, 0)), text)
    links = (
        f'<a href="{path.name}#sha256={digest(path)}">{path.name}</a>'
        for path in sorted(folder.glob("*.whl"))
    )
    (folder / "index.html").write_text("\n".join(links))
    return folder / f"{name}-{version}-{tag}.whl"


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()
