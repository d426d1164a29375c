"""Environments that already exist. Each holds only what its test put there: no pip, no asv."""

import json
import py_compile
import subprocess
import sys
from pathlib import Path

import pytest
from projects import A, Environment, Project, snapshot
from uv import find_uv_bin

from torchpace._util.errors import TorchpaceError
from torchpace.envs.interpreters import find_interpreter
from torchpace.protocol.channel import UNUSED_CHECKOUT

FAST = ["--budget=1s"]
SIZE = "def track_size():\n    import toy\n    return toy.SIZE\n"


@pytest.fixture
def old(tmp_path):
    return Environment(tmp_path / "old env")


@pytest.fixture
def new(tmp_path):
    return Environment(tmp_path / "new")


@pytest.fixture
def bare(home, tmp_path):
    """A suite, with no git and no config."""
    place = Project(tmp_path / "bare")
    place.suite(SIZE)
    return place


def values(place, *args, code=1, **options):
    (case,) = place.report("compare", *args, code=code, **options)["cases"]
    return case["before"], case["after"]


@pytest.mark.smoke
def test_two_environments_are_compared_offline_named_by_their_packages_and_left_as_they_are(
    bare, old, new
):
    old.install("toy", "1.0", "SIZE = 1"), new.install("toy", "2.0", "SIZE = 2")
    old.install("both", "1"), new.install("both", "1"), new.install("Extra_One", "3")
    before = snapshot(old.path), snapshot(new.path)
    env = {"PYTHONDONTWRITEBYTECODE": "", "UV_OFFLINE": "1"}
    report = bare.report(
        "compare", "--pythons", "../old env", new.path / "bin/python", code=1, env=env
    )
    assert (report["cases"][0]["ratio"], report["cases"][0]["verdict"]) == (2, "slower")
    assert report["before"] == {"label": "../old env", "commit": None, "packages": {"toy": "1.0"}}
    assert report["after"]["packages"] == {"extra-one": "3", "toy": "2.0"}
    assert "Packages that differ: toy 1.0 to 2.0, extra-one none to 3." in bare.last.out
    assert (snapshot(old.path), snapshot(new.path)) == before
    assert [path.name for path in bare.path.iterdir()] == ["benchmarks"]


def test_an_environments_own_packages_are_never_shadowed_and_ours_stay_out(bare, old, new):
    for one in (old, new):
        one.install("asv_runner", "0.0.1", "OWN = True")
        one.install("pympler", "0.0.1", "OWN = True")
        one.install("torchpace", "0.0.1", "raise SystemExit('another torchpace')")
    bare.suite("""
        import importlib.util, asv_runner, pympler
        def track_own(): return asv_runner.OWN + pympler.OWN
        def track_ours(): return sum(map(bool, map(importlib.util.find_spec, ["numpy", "asv"])))
    """)
    ours = str(Path(pytest.__file__).parents[1])
    cases = bare.cases("compare", "--pythons", old.path, new.path, env={"PYTHONPATH": ours})
    assert [case["after"] for case in cases.values()] == [0, 2]


def test_an_environment_without_asv_runs_every_kind_of_benchmark(bare, old):
    bare.suite("""
        from asv_runner.benchmarks.mark import SkipNotImplemented
        def mem_list(): return [0] * 1000
        def timeraw_start(): return "pass"
        def track_skipped(): raise SkipNotImplemented("not here")
    """)
    cases = bare.cases("compare", "--pythons", old.path, old.path, *FAST, "--threshold=900%")
    assert cases["suite.mem_list"]["after"] > 8000
    assert cases["suite.timeraw_start"]["after"] > 0
    assert cases["suite.track_skipped"]["reason"] == "not here"


def test_the_projects_folder_serves_only_an_environment_that_lacks_the_project(bare, old, new):
    bare.write("toy.py", "SIZE = 2")
    old.write("elsewhere/toy.py", "SIZE = 1")
    old.write("editable.pth", _FINDER.format(folder=str(old.site / "elsewhere")))
    assert values(bare, "--pythons", old.path, new.path) == (1, 2)


_FINDER = (
    "import sys, importlib.machinery as m; sys.meta_path.append(type('Editable', (), dict("
    "find_spec=staticmethod(lambda name, path=None, target=None, m=m: m.PathFinder.find_spec(name, "
    "[{folder!r}] + [{folder!r} + '/toy'] * ('.' in name))))))\n"
)


@pytest.mark.parametrize("copy", ["installed", "pth", "last finder", "first finder"])
@pytest.mark.parametrize("folder", ["src", "deep/er"])
def test_each_revisions_code_comes_before_any_other_copy(project, old, copy, folder):
    """The working tree has other code than either, with a module that neither has."""
    project.git("rm", "--quiet", "toy.py")
    project.suite("""
        import importlib.util, subprocess, sys, toy
        def track_size(): return toy.SIZE + bool(importlib.util.find_spec("toy.later"))
        def track_child():
            return subprocess.call([sys.executable, "-c", "import toy; exit(toy.SIZE)"])
    """)
    for size in (10, 20, 99):
        project.write(f"{folder}/toy/__init__.py", f"SIZE = {size}")
        project.commit()
    project.write(f"{folder}/toy/later.py", "")
    source = str(project.path / folder)
    if copy == "installed":
        old.install("toy", "9", "SIZE = 99")
    elif copy == "pth":
        old.write("editable.pth", source)
    else:
        line = _FINDER.format(folder=source)
        first = "import sys; sys.meta_path.insert(0, sys.meta_path.pop())\n"
        old.write("editable.pth", line + first * (copy == "first finder"))
    before = snapshot(old.path)
    cases = project.cases("compare", "HEAD~2", "HEAD~", "--python", old.path, code=1)
    for name in ["size"] if copy == "first finder" else ["size", "child"]:
        case = cases[f"suite.track_{name}"]
        assert (case["before"], case["after"]) == (10, 20)
    assert snapshot(old.path) == before


@pytest.mark.parametrize("existing", [True, False])
def test_a_suite_that_puts_the_working_tree_on_the_path_still_gets_the_revision(
    project, old, existing
):
    project.suite("""
        import os, sys
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), ".."))
        sys.path.insert(0, os.path.dirname(__file__))
        import helper, toy
        def track_size(): return toy.COST["a"] + helper.MORE
    """)
    project.write("benchmarks/helper.py", "MORE = 100")
    project.write("toy.py", "COST = {'a': 50}")
    assert values(project, "HEAD", *["--python", old.path] * existing) == (101, 150)


def test_a_package_in_the_projects_own_virtualenv_may_put_a_folder_first(project):
    project.write(".gitignore", ".venv")
    inside = Environment(project.path / ".venv")
    inside.install(
        "cv", "1", "import sys; sys.path.insert(0, __path__[0]); from native import SIZE"
    )
    inside.write("cv/native.py", "SIZE = 1"), inside.write("native.py", "SIZE = 2")
    project.suite("import cv\ndef track_size(): return cv.SIZE")
    assert values(project, "HEAD", "--python", ".venv", code=0) == (1, 1)


def test_a_namesake_in_the_checkout_hides_nothing_and_an_unused_checkout_is_noted(project, old):
    old.install("lib", "1", "SIZE = 1"), old.write("lib/a.py", ""), old.write("lib/b.py", "")
    project.write("integrations/lib/__init__.py", "raise ImportError")
    project.suite("import lib\ndef time_size(): lib.SIZE")
    project.commit()
    options = ["--python", old.path, "--threshold=900%", *FAST]
    (case,) = project.report("compare", "HEAD~", "HEAD", *options)["cases"]
    assert case["notes"] == [UNUSED_CHECKOUT]


def test_run_says_when_the_environment_has_changed_under_its_results(project, old):
    options = ["run", "HEAD", "--python", old.path, "-b", A, *FAST]
    old.install("dependency", "1")
    project.torchpace(*options)
    assert "packages have changed" not in project.torchpace(*options).text
    old.install("another", "1")
    assert "packages have changed since it measured 1 revision." in project.torchpace(*options).text


def test_the_threads_setting_reaches_a_plain_benchmark(project):
    project.configure(environment_type="existing", torchpace={"threads": 3})
    project.suite("import os\ndef track_threads(): return int(os.environ['OMP_NUM_THREADS'])")
    assert values(project, "HEAD", code=0) == (3, 3)


@pytest.mark.smoke
def test_a_generated_module_that_git_ignores_joins_each_revision(project, old):
    project.git("rm", "--quiet", "toy.py")
    project.suite(SIZE)
    project.write(".gitignore", "_version.py")
    project.write("toy/_version.py", "")
    project.write("toy/__init__.py", "from . import _version\nSIZE = 1")
    project.commit()
    project.write("toy/__init__.py", "from . import _version\nSIZE = 2")
    assert values(project, "--python", old.path) == (1, 2)


def test_settings_that_install_are_said_to_be_ignored(project, old):
    project.settings(requirements=["six"])
    done = project.torchpace("compare", "main", "--python", old.path, "-b", A, *FAST)
    assert 'ignoring "requirements"' in done.err


def test_run_and_bisect_take_an_existing_environment(project, old):
    commits = [project.costs(a=cost, b=1.0) for cost in (1.0, 2.0, 2.0)]
    options = ["--python", old.path, "-b", A, *FAST]
    assert (
        project.report("bisect", "HEAD~3", "HEAD", *options)["culprits"][0]["commit"] == commits[1]
    )
    assert "1 slower" in project.torchpace("run", *commits[:2], *options).out
    assert all("existing-py_" in path.name for path in project.result_files())
    table = project.asv("compare", *commits[:2], "-E", f"existing:{old.path}/bin/python").out
    assert A in table


@pytest.mark.parametrize(
    ("keys", "options"), [({"environment_type": "existing"}, []), ({}, ["-E", "existing"])]
)
def test_asvs_existing_is_the_python_that_runs_torchpace(project, keys, options):
    project.configure(**keys)
    project.suite(
        f"import sys, toy\ndef track_a(): return toy.COST['a'] * (sys.prefix == {sys.prefix!r})"
    )
    project.costs(a=2)
    assert values(project, "HEAD~", "HEAD", *options) == (1, 2)


def test_a_conda_environment_is_activated_and_its_libraries_are_named(bare, old, new):
    bare.suite("import os\ndef track_set(): return int(os.environ['ONE']) * int(os.environ['TWO'])")
    for size, one in enumerate((old, new), 1):
        place = Project(one.path)
        place.write(f"conda-meta/mkl-202{size}.1-h0_0.json", "{}")
        place.write("conda-meta/state", json.dumps({"env_vars": {"ONE": str(size)}}))
        place.write("etc/conda/activate.d/mkl.sh", "echo hello; export TWO=$((ONE + 1))")
    assert values(bare, "--pythons", old.path, new.path) == (2, 6)
    assert "mkl 2021.1 to 2022.1" in bare.last.out


def test_python_3_10_is_enough(bare, old, tmp_path):
    found = subprocess.run(
        [find_uv_bin(), "python", "find", "--system", "3.10"], capture_output=True, text=True
    )
    pyenv = sorted(Path(sys.base_prefix).parent.glob("3.10*/bin/python"))
    if not (python := found.stdout.strip() or next(iter(pyenv), None)):
        pytest.skip("there is no Python 3.10")
    oldest = Environment(tmp_path / "oldest", python)
    bare.suite("import sys\ndef track_minor(): return sys.version_info[1]")
    assert values(bare, "--pythons", oldest.path, old.path) == (10, sys.version_info[1])
    assert "python 3.10" in bare.last.out


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "There is no file, folder or program"),
        ("folder", "has no bin/python"),
        ("text", "can't be run .Permission denied"),
        ("exit 0", "is no Python"),
        ("cat", "is no Python"),
        ("echo Python 2.7.18 >&2", "is Python 2.7.18, which is too old"),
        ("echo Python 3.9.18", "is Python 3.9.18, which is too old"),
        ("echo Python 3.12.0", "doesn't work as a Python"),
    ],
)
def test_what_is_no_usable_python_gets_one_message(tmp_path, script, message):
    path = tmp_path / "python"
    if script == "folder":
        path.mkdir()
    elif script:
        path.write_text(f"#!/bin/sh\n{script}")
        path.chmod(0o644 if script == "text" else 0o755)
    with pytest.raises(TorchpaceError, match=f"{message}.*Name a Python 3.10 or later"):
        find_interpreter(str(path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pythons", "same", "same", "--torch", "1", "2"], "both say what differs"),
        (["--python", "same", "--pythons", "same", "same"], "both choose the environment"),
        (["-E", "existing", "--scheduler", "tcp://127.0.0.1:1"], "--scheduler installs"),
        (["1.0.0", "2.0.0", "--python", "same"], "A release has to be installed"),
    ],
)
def test_what_an_existing_environment_cannot_do_is_refused(releases, options, message):
    assert message in releases.torchpace("compare", *options, code=2).err


def test_a_slower_import_in_another_environment_sets_the_exit_code_only_if_asked(bare, old, new):
    old.install("toy", "1.0"), new.install("toy", "2.0", "import time; time.sleep(0.25)")
    bare.checks = True
    bare.suite("import toy\ndef time_nothing(): pass")
    args = ["compare", "--pythons", old.path, new.path, "-b", "import_suite"]
    (case,) = bare.report(*args)["cases"]
    assert (case["verdict"], case["gates"]) == ("slower", False)
    assert "doesn't set the exit code" in bare.last.out
    bare.settings(gate_startup=True)
    bare.torchpace(*args, code=1)


def test_an_environments_own_bytecode_is_used_and_never_written(project, tmp_path):
    project.run("python", "-m", "venv", "--without-pip", tmp_path / "env")
    module = next(tmp_path.glob("env/lib/*/site-packages")) / "compiled.py"
    module.write_text("VALUE = 2")
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(module, invalidation_mode=unchecked)
    module.write_text("VALUE = 1")
    module.with_name("plain.py").write_text("VALUE = 10")
    project.suite("import compiled, plain\ndef track_n(): return compiled.VALUE + plain.VALUE")
    before = snapshot(tmp_path / "env")
    (case,) = project.report("compare", "--python", tmp_path / "env")["cases"]
    assert case["after"] == 12 and snapshot(tmp_path / "env") == before
