"""Each run of a command sees its own revision and the untracked files, and changes none."""

import shutil
from pathlib import Path

import pytest
from accounts import skip_without_overlay
from projects import snapshot

from torchpace.sandbox import project_files
from torchpace.sandbox.project_files import ProjectCopy, ProjectFiles

PEAK = ["-b", "peak"]
ABSOLUTE = "import os; open(os.environ['REAL'][::-1], 'w')"
WRITER = """
set -e
test "$(cat data/set weights.pt .env linked/set outside.pt)" = "$(printf '%s\\n' 1 2 3 4 5)"
test "$(ls *.py)" = {only}.py
test ! -e out/new && test ! -e package
mkdir -p out && echo {only} > out/new
for file in data/set weights.pt linked/set outside.pt *.py "$1/out/last.pt"; do
    echo changed >> "$file"
done
rm .env
test "$(cat out/new)" = {only}
"""


@pytest.fixture(params=["overlay", "copy"])
def env(request):
    if request.param == "copy":
        return {"WITHOUT_OVERLAY": "1"}
    skip_without_overlay()
    return {}


def test_each_run_has_its_revision_and_the_untracked_files_and_changes_nothing(bare, env, tmp_path):
    elsewhere = tmp_path / "else:where"
    elsewhere.mkdir()
    (elsewhere / "set").write_text("4\n")
    (elsewhere / "model").write_text("5\n")
    bare.write(".gitignore", "data\n*.pt\n")
    (bare.path / "linked").symlink_to("../else:where")
    for name in ("old", "new"):
        bare.git("rm", "-q", "--ignore-unmatch", "*.py")
        bare.write(f"{name}.py", "")
        bare.write("run.sh", WRITER.format(only=name))
        bare.commit(name)
    bare.write("package/module.py", "")
    bare.commit("later")
    bare.write("package/__pycache__/module.pyc", "")
    for name, text in {"data/set": 1, "weights.pt": 2, ".env": 3, "out/last.pt": 6}.items():
        bare.write(name, f"{text}\n")
    (bare.path / "outside.pt").symlink_to(elsewhere / "model")
    before = snapshot(tmp_path)
    report = bare.report("compare", "old", "new", *PEAK, "--", "sh", "run.sh", bare.path, env=env)
    assert report["cases"][0]["pairs"] >= 3 and snapshot(tmp_path) == before


def test_the_working_tree_is_a_side_with_its_edits_from_any_folder(bare, env):
    bare.write("env/lib.py", "WHO = 'old'")
    bare.write("tools/run.py", "import sys, env.lib, new; sys.exit(env.lib.WHO + open('x').read())")
    bare.commit()
    bare.write("env/lib.py", "WHO = 'new'")
    bare.write("tools/new.py", "")
    bare.write("tools/x", ".here")
    bare.path /= "tools"
    for sides, said in ((["HEAD", "HEAD"], "old.here"), (["HEAD"], "new.here")):
        report = bare.report("compare", *sides, "--", "python", "run.py", env=env, code=3)
        assert report["cases"][0]["printed"] == said


def test_links_are_followed_as_in_the_project_and_nothing_behind_one_changes(bare, env, tmp_path):
    for name in ("shared/a", "hub/blobs/1", "hub/snapshot/b", "disk/c"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name[0])
    (tmp_path / "hub/snapshot/weights").symlink_to("../blobs/1")
    (bare.path / "configs").symlink_to("../shared")
    bare.write("data/.gitkeep", "")
    bare.commit("old")
    (bare.path / "configs").unlink()
    bare.write("configs/a", "s")
    bare.commit("new")
    shutil.rmtree(bare.path / "data")
    (bare.path / "data").symlink_to(tmp_path / "disk")
    (bare.path / "model").symlink_to(tmp_path / "hub/snapshot")
    before, files = snapshot(tmp_path), "configs/a model/weights data/c"
    line = f'test "$(cat {files})" = shd && echo | tee {files} "$OUT" && git tag made'
    env = env | {"OUT": f"{bare.path}/out"}
    bare.torchpace("compare", "old", "new", *PEAK, "--", line, env=env)
    assert snapshot(tmp_path) == before


def test_nothing_changes_through_another_name_of_the_project_or_a_link_to_nothing(
    bare, env, tmp_path
):
    bare.write("pyvenv.cfg", "")
    bare.commit()
    bare.write("out/last", "mine")
    (tmp_path / "store").mkdir()
    (bare.path / "next.pt").symlink_to("../store/next.pt")
    (tmp_path / "alias").symlink_to(bare.path)
    before = snapshot(tmp_path)
    bare.torchpace("compare", *PEAK, "--", f"echo | tee next.pt {tmp_path}/alias/out/last", env=env)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("env", ["overlay"], indirect=True)
def test_a_worktree_keeps_its_branch(bare, env, tmp_path):
    commit = bare.commit()
    bare.git("worktree", "add", "--quiet", tmp_path / "other")
    bare.path = tmp_path / "other"
    bare.torchpace("compare", *PEAK, "--commands", *["git commit --allow-empty -m results"] * 2)
    assert bare.git("rev-parse", "HEAD") == commit


def test_a_revision_runs_its_own_code_beside_the_users_build_and_new_package(bare, env):
    bare.write(".gitignore", "built")
    bare.write("source", "old")
    bare.write("model.py", "WHO = 'old'")
    bare.commit()
    (bare.path / "model.py").unlink()
    bare.write("model/__init__.py", "WHO = 'new'")
    line = "test built -nt source || cp source built; cat built"
    line += "; python -c 'import model; exit(model.WHO)'"
    for _ in range(2):  # the second time, the checkout is older than the build
        bare.write("built", "new")
        report = bare.report("compare", "HEAD", "HEAD", "--", line, env=env, code=3)
        assert report["cases"][0]["printed"] == "oldold"


def test_a_large_file_is_copied_once_it_is_written_unless_it_is_read_only(bare):
    bare.commit()
    bare.write("out/best.pt", "x" * 2 * 10**6)
    line, env = "test -s out/best.pt && echo > out/best.pt", {"WITHOUT_OVERLAY": "1"}
    bare.torchpace("compare", *PEAK, "--", line, env=env)
    said = bare.torchpace("compare", "--read-only", "out", "--", line, env=env, code=2).text
    assert "out is read-only" in said and "relative path" not in said
    env["REAL"] = f"{bare.path}/out/best.pt"[::-1]  # or it would be made to lead into the copy
    said = bare.torchpace("compare", "--", "python", "-c", ABSOLUTE, env=env, code=2).text
    assert f"write {bare.path}/out/best.pt." in said and "by a relative path" in said
    assert (bare.path / "out/best.pt").stat().st_size == 2 * 10**6


def test_only_large_files_and_crowded_folders_are_linked(tmp_path, monkeypatch):
    monkeypatch.setattr(project_files, "MAX_BYTES", 1_500_000)
    monkeypatch.setattr(project_files, "MAX_WRITTEN_BYTES", 2 * 10**6)
    project, root = tmp_path / "project", tmp_path / "copy"
    sizes = {"out/best.pt": 2 * 10**6, "out/huge.pt": 3 * 10**6, "out/logs/loss.csv": 10}
    sizes |= {f"data/{part}/{number}": 1 for part in "ab" for number in range(120)}
    for name, size in sizes.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_bytes(bytes(size))

    def links():
        return {str(path.relative_to(root)) for path in root.glob("*/*") if path.is_symlink()}

    copy = ProjectCopy(ProjectFiles(project, Path()), root, [])
    copy.renew()
    assert links() == {"out/best.pt", "out/huge.pt", "data/a", "data/b"}
    assert copy.learn([project / "out/best.pt", project / "data/a/index"])
    assert links() == {"out/huge.pt", "data/b"}
    assert not copy.learn([project / "out/huge.pt"])
    assert copy.link_above(project / "out/huge.pt") == project / "out/huge.pt"


def test_a_writable_path_is_really_written_in_the_project_and_elsewhere(bare, env, tmp_path):
    bare.write("out/.gitkeep", "")
    bare.commit()
    (log := tmp_path / "log").touch()
    options = [*PEAK, "--writable", "out", "--writable", log]
    bare.torchpace("compare", *options, "--", f"echo a | tee out/kept lost {log}", env=env)
    assert log.read_text() == (bare.path / "out/kept").read_text() == "a\n"
    assert not (bare.path / "lost").exists()


@pytest.mark.parametrize(
    ("path", "said"),
    [("gone", "there is no gone"), (".", "project's own files"), ("src", "its own src/model.py")],
)
def test_a_writable_path_must_exist_and_hide_no_change(bare, path, said):
    bare.write("src/model.py", "old")
    bare.commit()
    bare.write("src/model.py", "new")
    assert said in bare.torchpace("compare", "HEAD", "--writable", path, "--", "true", code=2).text


def test_what_a_warm_up_run_installs_in_a_virtualenv_is_there_for_the_timed_runs(bare, tmp_path):
    bare.write(".gitignore", ".venv")
    bare.commit()
    for name in ("pyvenv.cfg", "lib/stale", "lib/RECORD"):
        bare.write(f".venv/{name}", "old")
    (log := tmp_path / "log").touch()
    build = f"rm .venv/lib/stale && echo new > .venv/lib/RECORD && echo built >> {log}"
    line = f"{build}; cat .venv/lib/RECORD >> {log}; mkdir out"
    bare.report("compare", "-b", "peak", "--threshold=99%", "--writable", log, "--", line)
    lines = log.read_text().split()
    assert lines.count("built") == 2 and lines.count("new") == len(lines) - 2 >= 8
    assert (bare.path / ".venv/lib/stale").exists()
    assert (bare.path / ".venv/lib/RECORD").read_text() == "old"
