"""`--package`, `--torch` and `--with`."""

import os
import re
import subprocess
import sys

import pytest
from projects import Project, add_wheel, package, snapshot

SUITE = "def track_size():\n    import {0}\n    return {0}.SIZE\n"


@pytest.fixture
def place(project, tmp_path):
    project.index = tmp_path / "index"
    for size in (1, 2, 3):
        add_wheel(project.index, "dep", str(size), {"dep.py": f"SIZE = {size}"})
    project.settings(index=project.index.as_uri())
    project.suite(SUITE.format("dep"))
    return project


def sizes(place, *args):
    place.commit()
    (case,) = place.report("compare", "HEAD", *args, code=1)["cases"]
    return case["before"], case["after"]


def test_a_version_can_be_a_release_latest_a_wheel_or_a_git_url(place, tmp_path):
    place.write("requirements.txt", "dep==2")
    assert sizes(place, "--package", "dep", "1", "latest") == (1, 3)
    wheel = add_wheel(tmp_path / "own", "dep", "2", {"dep.py": "SIZE = 4"})
    upstream = Project.without_config(tmp_path / "upstream")
    package(upstream, ".", "dep", code="SIZE = 5")
    upstream.commit()
    assert sizes(place, "--package", "dep", wheel, f"git+{upstream.path.as_uri()}") == (4, 5)


def test_with_adds_to_both_sides_also_over_a_pin(place):
    for version in (1, 2):
        add_wheel(place.index, "extra", str(version), {"extra.py": f"SIZE = {10 * version}"})
    place.suite("def track_size():\n    import dep, extra\n    return dep.SIZE + extra.SIZE\n")
    place.write("requirements.txt", "dep==2\nextra==2")
    assert sizes(place, "--package", "dep", "1", "3", "--with", "extra<2") == (11, 13)


def test_an_install_command_cannot_undo_the_chosen_torch(place):
    for size in (1, 2):
        add_wheel(place.index, "torch", f"{size}.0", {"torch.py": f"SIZE = {size}"})
    place.suite(SUITE.format("torch"))
    package(place, ".", "toy", ["torch==1.0"])
    pip = f"python -m pip install --index-url {place.index.as_uri()}"
    place.configure(install_command=[f"in-dir={{env_dir}} {pip} {{wheel_file}}"])
    assert sizes(place, "--torch", "1.0", "2.0") == (1, 2)


def test_a_side_that_would_import_something_else_is_an_error(place):
    place.write("dep.py", "SIZE = 9")
    place.commit()
    done = place.torchpace("compare", "--package", "dep", "1", "2", "--python", "same", code=3)
    assert "in place of dep" in done.text


def test_a_package_that_is_part_of_the_revision_cannot_be_replaced(place):
    package(place, "lib", "dep")
    place.write("requirements.txt", "-e ./lib")
    place.commit()
    assert "part of the revision" in place.torchpace("compare", "--with=dep==2", code=3).text


def test_a_script_needs_no_project_and_the_active_environment_stays_as_it_is(home, tmp_path):
    place = Project(tmp_path / "folder")
    for version, seconds in (("1", 0), ("2", 0.3)):
        add_wheel(tmp_path / "index", "dep", version, {"dep.py": f"SECONDS = {seconds}"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    script = tmp_path / "env" / "bin" / "train"
    script.write_text(f"#!{script.parent}/python\nimport dep, time\ntime.sleep(dep.SECONDS)")
    script.chmod(0o755)
    place.write("run.sh", "train")
    before = snapshot(tmp_path / "env")
    variables = {"VIRTUAL_ENV": str(tmp_path / "env"), "UV_DEFAULT_INDEX": f"{tmp_path}/index"}
    variables["PATH"] = f"{script.parent}{os.pathsep}{os.environ['PATH']}"
    options = ["--package", "dep", "1", "2", "-b", "wall", "--threshold=50%", "--budget=1s"]
    report = place.report("compare", *options, "--", "sh", "run.sh", env=variables, code=1)
    assert (report["before"]["packages"], report["after"]["packages"]) == (
        {"dep": "1"},
        {"dep": "2"},
    )
    assert snapshot(tmp_path / "env") == before


def test_bisect_steps_over_releases_that_are_yanked_or_do_not_install(place):
    for version in range(4, 9):
        needs = ["dep<1"] * (version == 5)
        code = "SIZE = 100"
        add_wheel(place.index, "dep", str(version), {"dep.py": code}, requires=needs)
    for version in (2, 3):
        add_wheel(place.index, "dep", str(version), {"dep.py": "SIZE = 1"})
    page = place.index / "dep" / "index.html"
    page.write_text(re.sub('(?=href="dep-4)', 'data-yanked="" ', page.read_text()))
    place.commit()
    report = place.report("bisect", "--package", "dep", "1", "latest")
    (culprit,) = report["culprits"]
    assert (culprit["versions"], culprit["suspects"]) == (["3", "6"], ["5", "6"])
    assert list(report["broken"]) == ["dep 5"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--package", "dep", "1", "newest"], "no version"),
        (["--package", "dep", "1", "gone.whl"], "no file gone.whl"),
        (["--package", "1", "2", "dep"], "no version"),
        (["--package", "dep", "1", "2", "--torch", "1", "2"], "Give one"),
        (["--with", "not a requirement"], "no requirement"),
        (["--package", "dep", "1", "2", "--with", "dep<2"], "already gives"),
    ],
)
def test_wrong_usage_is_refused(place, args, message):
    assert message in place.torchpace("compare", *args, code=2).text
