"""Projects as they really are. Each benchmark reads a number from the code, which B has doubled."""

import shutil
import textwrap

import pytest
from projects import Project, add_wheel

SUITE = "def track_size():\n    import toy\n    return toy.SIZE\n"
NAME = "suite.track_size"
PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "toy"
version = "1"
dependencies = ["six"]
"""
SETUP_PY = (
    "from setuptools import setup\nsetup(name='toy', packages=['toy'], install_requires=['six'])"
)
SHAPES = {
    "pyproject": ({"pyproject.toml": PYPROJECT}, "toy/__init__.py"),
    "setup.py": ({"setup.py": SETUP_PY}, "toy/__init__.py"),
    "src layout": ({"pyproject.toml": PYPROJECT}, "src/toy/__init__.py"),
    "requirements only": ({"requirements.txt": "-r more.txt # why", "more.txt": "six"}, "toy.py"),
}


@pytest.fixture
def empty(home, tmp_path):
    project = Project(tmp_path / "a path with spaces")
    project.git("init", "--quiet", "--initial-branch=main")
    return project


def initialise(project, **settings):
    """`torchpace init`, then a suite that needs no torch in place of its example."""
    project.torchpace("init")
    project.load_config()
    project.configure(torchpace=settings)
    (project.path / "benchmarks" / "models.py").unlink()
    project.suite(SUITE)


def sizes(project, *revisions):
    case = project.cases("compare", *revisions, code=1)[NAME]
    return case["before"], case["after"]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_python_project_is_installed_with_its_dependencies(empty, shape):
    files, module = SHAPES[shape]
    for name, text in {**files, module: "import six\nSIZE = 1"}.items():
        empty.write(name, text)
    empty.commit()
    initialise(empty)
    empty.write(module, "import six\nSIZE = 2")
    assert sizes(empty, "main") == (1, 2)
    _, built, afterwards = empty.last.err.partition("Building working tree")
    assert built and "Installing" not in afterwards


def test_a_project_in_a_sub_folder_of_a_monorepo(empty):
    inner = Project(empty.path / "libs" / "toy")
    empty.write("requirements.txt", "no-such-package==0")
    inner.write("pyproject.toml", PYPROJECT)
    inner.write("toy.py", "SIZE = 1")
    empty.commit()
    initialise(inner)
    inner.write("toy.py", "SIZE = 2")
    assert sizes(inner, "main") == (1, 2)
    inner.asv("run")
    assert inner.values(inner.result_files()[0]) == {NAME: 1}


def test_a_submodule_is_taken_at_its_own_commit_even_if_that_was_never_pushed(empty, tmp_path):
    upstream = Project(tmp_path / "upstream")
    upstream.git("init", "--quiet")
    upstream.write("__init__.py", "SIZE = 1")
    upstream.commit()
    empty.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", upstream.path, "toy")
    empty.commit()
    initialise(empty)
    shutil.rmtree(upstream.path)
    inner = Project(empty.path / "toy")
    inner.write("__init__.py", "SIZE = 2")
    inner.commit()
    empty.commit()
    assert sizes(empty, "HEAD~", "HEAD") == (1, 2)
    inner.write("__init__.py", "SIZE = 4")
    assert sizes(empty, "HEAD") == (2, 4)


def test_a_cpp_extension_is_built_by_asvs_build_command(empty):
    source = textwrap.dedent("""
        #include <Python.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "toy"};
        PyMODINIT_FUNC PyInit_toy() {
            auto *module = PyModule_Create(&definition);
            PyModule_AddIntConstant(module, "SIZE", VALUE);
            return module;
        }
    """)
    empty.write("requirements.txt", "six")
    empty.write(
        "setup.py",
        """
        import six  # as a torch extension imports torch
        from setuptools import Extension, setup
        setup(name="toy", packages=[], ext_modules=[Extension("toy", ["toy.cpp"])])
        """,
    )
    initialise(empty)
    build = "python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} {build_dir}"
    empty.configure(build_command=[build])
    for value in "12":
        empty.write("toy.cpp", source.replace("VALUE", value))
        empty.commit()
    assert sizes(empty, "HEAD~", "HEAD") == (1, 2)
    empty.write("toy.cpp", "syntax error")
    assert "exited with status 1" in empty.torchpace("compare", "HEAD", code=3).err


@pytest.fixture
def pinned(empty, home):
    """The index is local, and its `torch` a stand-in, which installs at once."""
    for size in (1, 2, 3):
        add_wheel(home / "torches", "torch", f"0.{size}", {"torch.py": f"SIZE = {size}"})
    empty.write("toy.py", "from torch import SIZE")
    empty.write("requirements.txt", "torch==0.1")
    empty.commit()
    initialise(empty, index=(home / "torches").as_uri())
    return empty


def test_a_torch_pin_that_changes_inside_a_range(pinned):
    pinned.write("requirements.txt", "torch==0.2")
    pinned.commit()
    pinned.torchpace("run", "ALL")
    assert sorted(pinned.values(path)[NAME] for path in pinned.result_files()) == [1, 2]
    assert sizes(pinned, "HEAD~..HEAD") == (1, 2)
    assert "Packages that differ: torch 0.1 to 0.2." in pinned.last.out


def test_the_same_code_on_two_torch_versions_whatever_it_pins(pinned):
    assert sizes(pinned, "--torch", "0.2", "0.3") == (2, 3)
    assert "torch 0.3 against torch 0.2" in pinned.last.out
    assert "is no version" in pinned.torchpace("compare", "--torch", "old", "new", code=2).err


def test_a_shallow_clone_works_as_far_as_it_reaches_and_says_how_to_deepen_it(empty, tmp_path):
    empty.write("toy.py", "SIZE = 1")
    initialise(empty)
    empty.commit()
    empty.git("switch", "--quiet", "--create", "topic")
    empty.write("toy.py", "SIZE = 2")
    empty.commit()
    empty.git("clone", "--quiet", "--depth=1", empty.path.as_uri(), tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.write("toy.py", "SIZE = 4")
    assert sizes(clone, "HEAD") == (2, 4)

    advice = clone.torchpace("compare", "main...HEAD", code=2).err
    assert "This clone is shallow" in advice
    clone.git(*advice.split("`")[1].replace("'", "").split()[1:], "--quiet")
    assert sizes(clone, "main...HEAD") == (1, 2)
    clone.asv("run")
    assert clone.values(clone.result_files()[0]) == {NAME: 1}


def test_results_do_not_break_a_flat_projects_build_and_a_broken_build_says_why(empty, tmp_path):
    empty.write("pyproject.toml", PYPROJECT)
    empty.write("toy/__init__.py", "SIZE = 1")
    empty.commit()
    initialise(empty)
    empty.torchpace("run")
    empty.commit()
    empty.torchpace("compare", "HEAD")
    empty.write("second/__init__.py", "")
    done = empty.torchpace("compare", "HEAD", "--markdown", tmp_path / "s.md", code=3)
    assert "Multiple top-level packages" in done.err
    assert "Multiple top-level packages" in (tmp_path / "s.md").read_text()
