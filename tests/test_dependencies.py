"""Each revision gets what it declares. `dep` 3 is the newest, and is never the right one."""

import json
import os
import subprocess
import sys

import pytest
from projects import add_wheel, digest, package
from uv import find_uv_bin

SUITE = "def track_size():\n    import dep\n    return dep.SIZE\n"


@pytest.fixture
def place(project, tmp_path):
    project.index = tmp_path / "index"
    project.wheels = {
        size: add_wheel(project.index, "dep", str(size), {"dep.py": f"SIZE = {size}"})
        for size in (1, 2, 3)
    }
    project.settings(index=project.index.as_uri())
    project.suite(SUITE)
    return project


def sizes(place, write, code=1, **options):
    for size in (1, 2):
        write(size)
        place.commit()
    (case,) = place.report("compare", "HEAD~", "HEAD", code=code, **options)["cases"]
    return case["before"], case["after"]


def size_of(place, **options):
    place.commit()
    return place.report("compare", "HEAD", "HEAD", **options)["cases"][0]["after"]


def uv(place, *args, **options):
    subprocess.run([find_uv_bin(), "--quiet", *args], cwd=place.path, check=True, **options)


def lock_with_uv(place, size):
    uv(place, "lock", f"--default-index={place.index.as_uri()}", f"--upgrade-package=dep=={size}")


def lock_with_poetry(place, *args):
    cache = f"--cache-dir={os.environ['TORCHPACE_CACHE']}/downloads"
    poetry = ["--python", sys.executable, "--with=poetry-plugin-export", "poetry"]
    variables = {**os.environ, "POETRY_VIRTUALENVS_CREATE": "false"}
    uv(place, "tool", "run", cache, *poetry, "lock", *args, env=variables)


def test_a_change_of_uvs_lock_file_alone_is_measured_and_its_package_is_named(place):
    package(place, ".", "toy", ["dep"])
    assert sizes(place, lambda size: lock_with_uv(place, size)) == (1, 2)
    (culprit,) = place.report("bisect", "HEAD~", "HEAD")["culprits"]
    assert (culprit["package"], culprit["packages"][0]["versions"]) == ("dep", ["1", "2"])


@pytest.mark.parametrize(
    ("size", "packages", "other"),
    [
        ("{}", [], "the project's own code"),
        ("dep.SIZE * 10 ** {}", ["dep 1 to 2"], "the project's own code"),
        ("{{{0}: {0}}}[dep.SIZE]", ["perhaps dep"], None),
    ],
    ids=["only the code", "mostly the code", "the old code fails"],
)
def test_a_commit_that_changes_code_and_a_lock_file(place, size, packages, other):
    place.suite("def track_size():\n    import toy\n    return toy.SIZE\n")
    for version in (1, 2):
        package(place, ".", "toy", ["dep"], code=f"import dep\nSIZE = {size.format(version)}")
        lock_with_uv(place, version)
        place.commit()
    (culprit,) = place.report("bisect", "HEAD~", "HEAD")["culprits"]
    assert [one["subject"].partition(":")[0] for one in culprit["packages"]] == packages
    assert culprit["not_a_package"] == other


@pytest.mark.parametrize("is_locked", [True, False])
@pytest.mark.parametrize(
    ("setting", "table"),
    [("extras", "project.optional-dependencies"), ("groups", "dependency-groups")],
)
def test_an_extra_or_a_group_is_installed_if_it_is_chosen(place, setting, table, is_locked):
    package(place, ".", "toy", more=f'[{table}]\nbench = ["dep<3"]')
    if is_locked:
        lock_with_uv(place, 1)
    place.settings(**{setting: ["bench"]})
    assert size_of(place) == (1 if is_locked else 2)


def test_a_pylock_file_is_followed(place):
    def lock(size):
        options = [f"--default-index={place.index.as_uri()}", "--output-file=pylock.toml"]
        uv(place, "pip", "compile", "-", *options, input=f"dep=={size}".encode())

    package(place, ".", "toy", ["dep"])
    assert sizes(place, lock) == (1, 2)


def test_poetrys_lock_file_is_followed_with_its_own_index(place, served, tmp_path):
    source = f'[[tool.poetry.source]]\nname = "own"\nurl = "{served}/own"'
    package(place, ".", "toy", ["dep"], f'requires-python = ">=3.11"\n{source}')
    add_wheel(tmp_path / "own", "dep", "1", {"dep.py": "SIZE = 1"})
    lock_with_poetry(place)
    add_wheel(tmp_path / "own", "dep", "2", {"dep.py": "SIZE = 2"})
    place.configure(torchpace=None)
    assert size_of(place) == 1


def test_poetrys_path_dependency_beside_the_project_is_that_of_each_revision(place):
    place.configure(repo_subdir="app")
    table = '[tool.poetry.dependencies]\npython = ">=3.11"\ndep = {path = "../lib", develop = true}'
    place.write("app/pyproject.toml", f"[tool.poetry]\npackage-mode = false\n{table}")
    package(place, "lib", "dep")
    lock_with_poetry(place, "--project=app")
    assert sizes(place, lambda size: place.write("lib/dep.py", f"SIZE = {size}")) == (1, 2)


def test_pdms_lock_file_is_followed(place):
    package(place, ".", "toy", ["dep"])
    file = f'{{file = "{place.wheels[1].name}", hash = "sha256:{digest(place.wheels[1])}"}}'
    place.write(
        "pdm.lock",
        f"""
        [metadata]
        groups = ["default"]
        strategy = ["inherit_metadata"]
        lock_version = "4.5.0"
        targets = [{{requires_python = ">=3.11"}}]

        [[package]]
        name = "dep"
        version = "1"
        groups = ["default"]
        files = [{file}]
        """,
    )
    assert size_of(place) == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [("uv.lock", "<<<<<<< HEAD"), ("pylock.toml", "packages = [{version = '1'}]")],
)
def test_a_broken_lock_file_is_refused_unless_it_is_turned_off(place, name, text):
    package(place, ".", "toy", ["dep"])
    place.write(name, text)
    place.commit()
    said = place.torchpace("list", code=3).text
    assert name in said and '"lock_file": false' in said
    place.settings(lock_file=False)
    assert size_of(place) == 3


def pinned_beside_a_package(place, size):
    package(place, ".", "toy", ["dep"])
    return f"dep=={size}"


def constraints(place, size):
    place.write("deps/more.txt", "-c limits.txt\n")
    place.write("deps/limits.txt", f"dep=={size}\nunwanted==1\n")
    return "-r deps/more.txt\ndep  # a comment"


def editable(place, size):
    package(place, "libs/dep", "dep", code=f"SIZE = {size}")
    return "-e ./libs/dep"


def a_local_wheel(place, size):
    add_wheel(place.path / "wheels", "dep", "0", {"dep.py": f"SIZE = {size}"})
    return "./wheels/dep/dep-0-py3-none-any.whl"


def a_folder_of_wheels(place, size):
    add_wheel(place.path / "wheels", "dep", "0", {"dep.py": f"SIZE = {size}"})
    return "-f wheels/dep\ndep"


def hashes(place, size):
    return f"dep=={size} \\\n    --hash=sha256:{digest(place.wheels[size])}"


def an_index_line(place, size):
    add_wheel(own := place.path.parent / f"own{size}", "dep", "0", {"dep.py": f"SIZE = {size}"})
    place.configure(torchpace=None)
    return f"--extra-index-url {own.as_uri()}\ndep"


@pytest.mark.parametrize(
    "form",
    [
        pinned_beside_a_package,
        constraints,
        editable,
        a_local_wheel,
        a_folder_of_wheels,
        hashes,
        an_index_line,
    ],
)
def test_a_requirements_file_means_what_it_means_to_pip(place, form):
    assert sizes(place, lambda size: place.write("requirements.txt", form(place, size))) == (1, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"dep==1 --hash=sha256:{'0' * 64}", "Hash mismatch"),
        ("-r missing.txt", "missing.txt"),
        ("-r requirements.txt", "includes itself"),
        ("-e ../outside", "not in the revision"),
        ("dep ==== what", "no requirement"),
        ("--use-feature=truststore\ndep", "uv lacks"),
    ],
)
def test_a_requirement_that_cannot_be_honoured_is_refused(place, text, message):
    place.write("requirements.txt", text)
    place.commit()
    assert message in place.torchpace("list", code=3).text


def test_commits_with_the_same_dependencies_share_one_environment(place):
    package(place, ".", "toy", ["dep"])
    lock_with_uv(place, 1)
    assert sizes(place, lambda size: place.write("README", str(size)), code=0) == (1, 1)
    assert place.last.err.count("Installing") == 1


@pytest.mark.parametrize("file", ["uv.toml", "pyproject.toml"])
def test_uvs_own_settings_name_a_private_index(place, tmp_path, file):
    add_wheel(tmp_path / "private", "six", "0.1", {"dep.py": "SIZE = 42"})
    table = "[tool.uv]\n" * (file != "uv.toml")
    place.write(file, f'{table}extra-index-url = ["{tmp_path.as_uri()}/private"]')
    place.write("requirements.txt", "six")
    assert size_of(place) == 42


def test_another_lock_file_is_named_and_can_be_chosen(place):
    place.write("requirements.txt", "dep")
    place.write("requirements.lock", "dep==1")
    assert size_of(place) == 3 and "requirements.lock is not read" in place.last.text
    place.settings(lock_file="requirements.lock")
    assert size_of(place) == 1


def test_a_locked_url_has_its_hash_checked_and_does_not_beat_a_declared_version(place, served):
    archive = f'url = "{served}/index/dep/{place.wheels[1].name}", hashes.sha256 = "{"0" * 64}"'
    place.write("pylock.toml", f'[[packages]]\nname = "dep"\narchive = {{{archive}}}')
    for needs, message in ((["dep"], "Hash mismatch"), (["dep==2"], "dep==2")):
        package(place, ".", "toy", needs)
        place.commit()
        assert message in place.torchpace("list", code=3).text


def test_a_private_name_comes_from_pips_extra_index_and_not_the_public_one(place, tmp_path):
    add_wheel(tmp_path / "private", "six", "0.1", {"dep.py": "SIZE = 42"})
    (tmp_path / "pip.conf").write_text(f"[global]\nextra-index-url = {tmp_path.as_uri()}/private")
    place.configure(torchpace=None)
    place.write("requirements.txt", "six")
    assert size_of(place, env={"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}, afresh=True) == 42


def test_an_old_copy_of_a_public_package_does_not_hide_its_newer_releases(place, tmp_path):
    """As on PyTorch's index."""
    add_wheel(tmp_path / "copies", "dep", "1", {"dep.py": "SIZE = 1"})
    place.write("pyproject.toml", "")
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {place.index.as_uri()}")
    place.settings(index=(tmp_path / "copies").as_uri())
    script = """
        import json, sys
        from pathlib import Path
        from torchpace.envs.installer import Indexes, Installer
        from torchpace.envs.requirements import Requirements
        installer = Installer(Path(sys.argv[1], "downloads"), Indexes(sys.argv[2]))
        print(json.dumps(installer.resolve(sys.executable, Requirements(requirements=["dep"]))))
    """
    place.write("resolve.py", script)
    variables = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}
    variables |= dict.fromkeys(["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"], "")
    done = place.run("python", "resolve.py", tmp_path, f"{tmp_path.as_uri()}/copies", env=variables)
    assert json.loads(done.out) == ["dep==3"]
