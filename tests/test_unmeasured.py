"""Each side runs its own code and dependencies, or the gate says what was left out."""

import json
import os
import shutil
import textwrap
from pathlib import Path

import pytest
from projects import BACKEND, Environment, add_wheel

from torchpace.envs.declared import declaring_files, listed
from torchpace.plan.unreached import unreached
from torchpace.processes.traces import Trace

LOOSE = ["--budget=0.1s", "--threshold=100%", "-b", "peak_memory"]
LARGE = "held = b'x' * 300_000_000"
"""Past that threshold, whatever the machine does."""
SIZE = "def track_size():\n    import app\n    return app.size()\n"
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture
def env(tmp_path, monkeypatch, bare):
    """The active one."""
    found = Environment(tmp_path / "env")
    monkeypatch.setenv("PATH", f"{found.path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return found


def sizes(place, env, code):
    place.suite(SIZE)
    report = place.report("compare", "HEAD~", "HEAD", "--python", env.path, code=code)
    (case,) = report["cases"]
    return case["before"], case["after"], *report["unmeasured"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("requirements.txt", "part=={}"),
        ("requirements-dev.txt", "part=={}  # a remark\nnot-installed=={}"),
        ("requirements.txt", "part<{}.5"),
        ("pyproject.toml", "[tool.poetry.dependencies]\npython = '^3.10'\npart = '{}'"),
        ("setup.py", "install_requires = ['part=={}']"),
        ("pyproject.toml", "[project]\nname = 'a'\nversion = '1'\ndependencies = ['part=={}']"),
    ],
)
def test_a_dependency_that_differs_is_installed_on_top(bare, env, tmp_path, file, text):
    add_wheel(tmp_path / "index", "part", "1", {"part/__init__.py": "SIZE = 10"})
    add_wheel(tmp_path / "index", "part", "2", {"part/__init__.py": "SIZE = 20"})
    env.install("part", "1", "SIZE = 10")
    bare.write("app.py", "import part\nsize = lambda: part.SIZE")
    bare.configure(
        version=1, project="a", repo=".", torchpace={"index": (tmp_path / "index").as_uri()}
    )
    for version in "12":
        bare.write(file, text.format(version, version))
        bare.commit()
    assert sizes(bare, env, code=1) == (10, 20)


def test_a_command_gets_its_sides_dependencies_or_is_caught_going_round_them(bare, env, tmp_path):
    wheel = add_wheel(tmp_path / "index", "part", "2", {"part/__init__.py": LARGE})
    env.install("part", "1")
    bare.write("run.py", "import part")
    bare.write("run.sh", f"'{env.path}/bin/python' run.py")
    for version in "12":
        bare.write("requirements.txt", f"--no-index\n-f {wheel.parent}\npart=={version}")
        bare.commit()
    bare.torchpace("compare", "HEAD~", *LOOSE, "--", "python", "run.py", code=1)
    (left,) = bare.report("compare", "HEAD~", *LOOSE, "--", "sh", "run.sh", code=3)["unmeasured"]
    assert "requirements.txt was not measured, as the command chose an environment" in left


def test_a_dependency_that_was_dropped_must_not_be_used(bare, env):
    env.install("speedups", "1"), env.install("unused", "1")
    bare.write("app.py", "import speedups\nsize = lambda: 1")
    for names in ("speedups\nunused", "speedups", ""):
        bare.write("requirements.txt", names)
        bare.commit()
    *_, left = sizes(bare, env, code=3)
    assert "no longer asks for speedups" in left
    bare.torchpace("compare", "HEAD~2", "HEAD~", "--python", env.path)


def test_a_requirements_file_that_a_built_environment_ignores_is_named(project):
    project.in_process = False
    for line in ("pympler", "pympler<0.9"):
        project.write("requirements-extra.txt", line)
        project.commit()
    (left,) = project.report("compare", "HEAD~", "--budget=1s", code=3)["unmeasured"]
    assert "pympler in requirements-extra.txt was not measured" in left


@pytest.mark.parametrize("name", ["Pipfile.lock", "environment.yml"])
def test_an_unread_file_of_dependencies_is_refused_in_an_existing_environment(bare, env, name):
    for text in ("- a=1", "- a=2", "- a=2  # a remark"):
        bare.write(name, f"dependencies:\n{text}")
        bare.write("env_cartpole.yaml", f"steps: {len(text)}")
        bare.write("requirements.txt", f"# {text}")
        bare.write("requirements-dev.txt", f"linter{text[3:5].replace('=', '==')}")
        bare.commit()
    assert f"{name} differs" in bare.torchpace("compare", "HEAD~2", "--", "true", code=2).text
    bare.torchpace("compare", "HEAD~", *LOOSE, "--", "true")


KERNEL = "#include <stdlib.h>\n#include <string.h>\nchar *p;\nint work() {{ {} return {}; }}\n"


@needs_cc
def test_a_change_to_c_counts_only_if_the_command_compiles_it(bare, env):
    bare.write(".gitignore", "*.so")
    bare.write("run.py", "import ctypes; ctypes.CDLL('./kernel.so').work()")
    for body in ("", "memset(p = malloc(300000000), 1, 300000000);"):
        bare.write("kernel.c", KERNEL.format(body, 0))
        bare.commit()
    build = "cc -shared -fPIC kernel.c -o kernel.so"
    os.system(f"cd '{bare.path}' && {build}")
    words = ["compare", "HEAD~", *LOOSE, "--junit", "report.xml", "--"]
    (left,) = bare.report(*words, "python", "run.py", code=3)["unmeasured"]
    assert left.startswith("The change to kernel.c was not measured")
    assert 'errors="1"' in (bare.path / "report.xml").read_text()
    assert not bare.report(*words, f"{build} && python run.py", code=1)["unmeasured"]


@needs_cc
def test_a_package_is_built_if_its_compiled_code_differs(bare, env):
    compiling = """__import__("os").system("cc -shared -fPIC kernel.c -o kernel.so")
        wheel.write("kernel.so", "app/kernel.so")"""
    bare.write("backend.py", BACKEND.replace('wheel.write(f"{name}.py")', compiling))
    bare.write(
        "pyproject.toml",
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        '[project]\nname = "app"\nversion = "1"\ndependencies = []',
    )
    bare.write(
        "src/app/__init__.py", "import ctypes\nsize = ctypes.CDLL(f'{__path__[0]}/kernel.so').work"
    )
    for size in (1, 2):
        bare.write("kernel.c", KERNEL.format("", size))
        bare.commit()
    assert sizes(bare, env, code=1) == (1, 2)
    bare.write("src/app/other.py", "")
    done = bare.torchpace("compare", "HEAD", "--python", env.path, code=3)
    assert "add --build" in done.text


def test_a_package_that_was_installed_from_a_changed_folder_is_named(bare, env):
    env.install("ops", "1", "SIZE = 1")
    env.write("ops-1.dist-info/direct_url.json", json.dumps({"url": (bare.path / "ops").as_uri()}))
    bare.write("app.py", "import ops\nsize = lambda: ops.SIZE")
    for level in (3, 0):
        bare.write("ops/flags.txt", f"-O{level}")
        bare.commit()
    assert "in ops was not measured, as both sides ran the installed ops" in sizes(bare, env, 3)[2]


def test_c_that_a_suite_never_reads_is_named_unless_it_is_an_example(bare, env):
    bare.write("app.py", "size = lambda: 1")
    for files in (["kernel.c", "examples/demo.c"], ["kernel.c"], ["examples/demo.c"]):
        for file in files:
            bare.write(file, f"// {files}")
        bare.commit()
    assert sizes(bare, env, code=0) == (1, 1)
    done = bare.torchpace("compare", "HEAD~2", "HEAD~", "--python", env.path, code=3)
    assert "The change to kernel.c was not measured" in done.text


@pytest.mark.parametrize("line", ["python -I run.py", "PYTHONPATH=. python run.py"])
def test_a_command_that_runs_the_installed_copy_is_caught(bare, env, line):
    env.install("app", "1", code := "def work(): pass\n")
    bare.write("run.py", "import app")
    for text in (code, code + LARGE):
        bare.write("src/app/__init__.py", text)
        bare.commit()
    (left,) = bare.report("compare", "HEAD~", *LOOSE, "--", line, code=3)["unmeasured"]
    assert f"as its copy {env.site}/app/__init__.py ran" in left


@pytest.mark.parametrize("variables", [{}, {"WITHOUT_OVERLAY": "1"}])
def test_a_new_file_is_the_working_trees_alone_unless_the_command_needs_it(bare, env, variables):
    bare.write(
        "app.py", "import glob\nfor name in glob.glob('plugins/*.py'): exec(open(name).read())"
    )
    bare.write("plugins/old.py", "")
    bare.commit()
    bare.write("bench.py", "import helpers.loading, app")
    bare.write("helpers/loading.py", "from . import reading")
    bare.write("helpers/reading.py", "open('data.txt')")
    bare.write("data.txt", "")
    bare.write("plugins/new.py", LARGE)
    done = bare.torchpace(
        "compare", "main", *LOOSE, "--", "python", "bench.py", code=1, env=variables
    )
    assert "Both sides get the untracked helpers" in done.err


def test_tests_that_only_the_older_side_has_are_named(bare):
    test = "def test_{}(benchmark): benchmark(int)\n"
    bare.write("test_kept.py", test.format("kept"))
    bare.write("test_lost.py", test.format("lost"))
    bare.commit()
    bare.write("test_lost.py", f"import pytest\npytest.importorskip('gone')\n{test.format('lost')}")
    report = bare.report("compare", "main", *LOOSE[:2], "--", "pytest", code=3)
    assert "lacks them: test_lost.py::test_lost" in report["unmeasured"][0]


class Texts:
    """Stands in for a Diff, and for its new revision."""

    def __init__(self, old, new):
        self.old_texts, self.new_texts, self.new = old, new, self
        self.new_files = set(new)
        self.files = [name for name in new if old.get(name) != new[name]]

    def read(self, folder, name):
        return self.new_texts.get(name)

    def texts(self, name):
        return self.old_texts.get(name, ""), self.new_texts[name]

    def paths_of(self, names):
        return {name: name for name in names}


PROGRAM = {
    "train.py": textwrap.dedent("""\
        import yaml  # ran
        held_out = load(256)  # ran
        width = 64  # ran
        rounds = 10  # ran
        def evaluate():  # ran
            \"""Once an epoch.\"""
            with no_grad():
                for _ in range(rounds):
                    model(held_out)
            log()
        def step():  # ran
            if broken:  # ran
                raise ValueError("broken")
            model(x).backward()  # ran, stack
        def main():  # ran
            if resumes:  # ran
                restore(1)
            for epoch in range(2):  # ran
                for at, batch in loader:  # ran
                    step()  # ran, stack
                    if at % 5000 == 0:  # ran
                        evaluate()
                from tools import report
            print("done")
        if has_gpu:  # ran
            tune(1)
        main()  # ran, stack
        """),
    "tools/report.py": "from . import plots",
    "tools/plots.py": "draw(1)",
    "tests/test_it.py": "assert True",
    "config.yaml": "layers: 4\neval_every: 500\nval_share: 0.1\nrate: 0.3  # epochs: 7",
    "run.sh": "python train.py --width 8\npython score.py --beams 1",
    "score.py": "score(1)",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "places"),
    [
        ("train.py", "model(held_out)", "model(held_out * 2)", ["train.py:9"]),
        ("train.py", "with no_grad():", "if True:", ["train.py:7"]),
        ("train.py", "    log()\n", "", ["train.py:7"]),
        ("train.py", "rounds = 10 ", "rounds = 100", ["train.py:4", "rounds in train.py"]),
        ("train.py", "load(256)", "load(4096)", ["train.py:2"]),
        ("train.py", "range(2)", "range(4)", ["train.py:18"]),
        ("train.py", "% 5000", "% 500", ["train.py:21"]),
        ("tools/plots.py", "1", "2", ["tools/plots.py:1"]),
        ("score.py", "1", "2", ["score.py:1"]),
        ("run.sh", "beams 1", "beams 5", ["run.sh"]),
        ("config.yaml", "500", "5", ["eval_every in config.yaml"]),
        ("config.yaml", "0.1", "0.5", ["val_share in config.yaml"]),
        ("train.py", "backward()", "mean().backward()", []),
        ("train.py", "width = 64", "width = 32", []),
        ("train.py", "in loader", "in tqdm(loader)", []),
        ("train.py", "Once an epoch", "Seldom", []),
        ("train.py", "    log()", "    log(  )  # a remark", []),
        ("train.py", '"broken"', '"no good"', []),
        ("train.py", '"done"', '"finished"', []),
        ("train.py", "restore(1)", "restore(2)", []),
        ("train.py", "tune(1)", "tune(2)", []),
        ("train.py", "def step", "def unused():  # ran\n    return 1\ndef step", []),
        ("tests/test_it.py", "True", "1", []),
        ("run.sh", "width 8", "width 4", []),
        ("config.yaml", "4", "2", []),
        ("config.yaml", "7", "8", []),
    ],
)
def test_what_a_run_that_stopped_early_has_not_reached(file, old, new, places):
    assert PROGRAM[file].count(old) == 1
    changed = PROGRAM | {file: PROGRAM[file].replace(old, new)}
    lines = list(enumerate(changed["train.py"].splitlines(), 1))
    own = {"train.py": {at for at, line in lines if "# ran" in line}}
    stack = [("train.py", at) for at, line in lines if "stack" in line]
    trace = Trace(own | {"config.yaml": set(), "run.sh": set()}, stack=stack)
    assert unreached(Texts(PROGRAM, changed), trace) == places


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("for n in steps:\n work()\n due = n % {} == 0\n if due:\n  score()", ["a.py:3"]),
        ("for n in steps:\n work()\n if n % {}:\n  continue\n score()", ["a.py:3"]),
        (
            "def load():\n return data({})\nheld = load()\nfor n in steps: work()\nscore(held)",
            ["a.py:2"],
        ),
        ("a = 1\nsave_dir = 'run{}'\nb = 1\nfor n in steps: work()\nsave(save_dir)", []),
        ("a = 1\nb = 1\nc = 1\nfor n in steps: work()\nprint(loss.item(), {})", []),
    ],
)
def test_a_change_is_followed_through_a_flag_a_guard_and_a_helper(text, places):
    """The first four lines have run."""
    at = text[: text.index("work()")].count("\n") + 1
    trace = Trace({"a.py": {1, 2, 3, 4}}, stack=[("a.py", at)])
    assert unreached(Texts(*({"a.py": text.format(n)} for n in (1, 2))), trace) == places


def test_a_script_that_finds_its_last_checkpoint_and_leaves_is_caught(bare, env):
    for size in (1, 100):
        bare.write("train.py", f"if __file__:\n    quit()\nloss({size}).backward()")
        bare.commit()
    report = bare.report("compare", "HEAD~", *LOOSE, "--", "python", "train.py", code=3)
    assert "train.py:3" in report["unmeasured"][0]


def test_a_modules_own_requirements_are_installed_from_where_they_say(bare, env, tmp_path):
    wheel = add_wheel(tmp_path / "index", "part", "2", {"part/__init__.py": LARGE})
    env.install("part", "1")
    bare.write("service/run.py", "import part")
    for version in "12":
        bare.write("service/requirements.txt", f"--no-index\n-f {wheel.parent}\npart=={version}")
        bare.commit()
    bare.torchpace("compare", "HEAD~", *LOOSE, "--", "python", "-m", "service.run", code=1)


@pytest.mark.parametrize(("work", "places"), [("loss.backward()", ["a.py:3"]), ("plot()", [])])
def test_a_run_that_ends_by_itself_is_in_question_only_if_it_skipped_its_training(work, places):
    old, new = ({"a.py": f"if is_done: quit()\n{work}\nstep({n})"} for n in (1, 2))
    assert unreached(Texts(old, new), Trace({"a.py": {1}}, stack=[])) == places


def test_the_requirements_of_a_project_are_found_without_running_it():
    texts = {
        "requirements/base.txt": "a==1 \\\n  --hash=sha256:0  # why\n\n-r more.txt",
        "setup.py": "setup(name='x', install_requires=['b>=2'], python_requires='>=3.8')",
        "setup.cfg": "[options]\nzip_safe = False\ninstall_requires =\n    c<3",
        "pyproject.toml": "[project.optional-dependencies]\nx = ['d']\n[tool.ruff]\nselect = ['E']",
        "docs/requirements.txt": "e==5",
    }
    files = declaring_files(texts, [Path()])
    assert listed(Texts({}, texts), files) == {"a==1", "-r more.txt", "b>=2", "c<3", "d"}
