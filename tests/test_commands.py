"""Any command, compared. What is planted lies far past the threshold."""

import json
import shlex
import sys

import pytest

WIDE = ["--threshold=40%", "--budget=2s"]
WALL, CPU, PEAK = (f"command.{name}" for name in ("wall_time", "cpu_time", "peak_memory"))


def script(project, tag, text):
    project.write("run.sh", text)
    return project.commit(tag)


@pytest.mark.smoke
def test_a_shell_script_needs_no_config_and_its_sleep_counts_in_full(bare):
    script(bare, "old", "sleep 0.05")
    bare.write("run.sh", "sleep 0.15")
    cases = bare.cases("compare", "main", *WIDE, "--", "sh", "run.sh", code=1)
    assert cases.keys() == {WALL, CPU, PEAK}
    assert [cases[name]["verdict"] for name in (WALL, CPU, PEAK)] == ["slower", "same", "same"]
    assert cases[WALL]["before"] >= 0.05 and cases[WALL]["after"] >= 0.15
    assert cases[WALL]["commands"] == ["sh run.sh"] * 2
    assert "runs many times" in bare.last.text and "Its sandbox is" in bare.last.text
    assert bare.git("status", "--porcelain", "--ignored") == "M run.sh"


def test_time_and_memory_are_those_of_the_whole_tree(bare):
    bare.write(
        "hold.py",
        """
        import sys, time
        block = b"x" * int(sys.argv[1]) * 10**6
        while time.process_time() < float(sys.argv[2]):
            pass
        time.sleep(0.25)
        """,
    )
    old, new = "python hold.py 1 0", "python hold.py 60 0.2 | python hold.py 60 0.2"
    cases = bare.cases("compare", "--commands", old, new, *WIDE, "-b", "cpu|peak", code=1)
    assert cases[CPU]["after"] >= 0.4 and cases[CPU]["verdict"] == "slower"
    assert cases[PEAK]["after"] - cases[PEAK]["before"] == pytest.approx(125e6, rel=0.15)
    assert f"{new} against {old}" in bare.last.out


def test_a_program_that_goes_by_the_clock_gets_the_time_that_it_takes_alone(bare):
    bare.write("spin.py", "import time\nend = time.time() + 0.3\nwhile time.time() < end: pass")
    bare.commit("old")
    command = ["-b", "wall", *WIDE, "--", "python", "spin.py"]
    (case,) = bare.report("compare", "old", *command)["cases"]
    assert case["before"] >= 0.75 * 0.3  # in short turns it would read half of that
    # On a busy machine it may seem to wait, and then gets turns that are long enough.
    said = "go by the time of day" in " ".join(case["notes"])
    assert (case["method"]["turns"], said) in [("apart", True), ("long", False)]


def test_a_failure_is_one_case_with_the_end_of_the_output(bare):
    script(bare, "old", "true")
    script(bare, "new", r"seq 100; printf '\033[31m<b>no data</b>\n' >&2; exit 7")
    summary = bare.path.parent / "summary.md"
    args = ["compare", "old", "new", "--markdown", summary, "--", "sh", "run.sh"]
    (case,) = bare.report(*args, code=3)["cases"]
    assert (case["name"], case["reason"]) == (WALL, "new: exited with status 7")
    assert "> 100\n" in bare.last.out and "> <b>no data</b>\n" in bare.last.out
    assert "> 50\n" not in bare.last.out and "<b>" not in summary.read_text()


def test_a_failure_within_a_pipeline_counts_and_a_closed_pipe_does_not(bare):
    (case,) = bare.report("compare", "--commands", "yes | head -1", "false | cat", code=3)["cases"]
    assert case["reason"] == "false | cat: exited with status 1"
    (case,) = bare.report("compare", "--commands", "true", "yes | head -1 && exit 7", code=3)[
        "cases"
    ]
    assert case["reason"].endswith("exited with status 7")


def test_a_command_that_reads_its_input_or_prints_a_flood_is_measured(bare):
    script(bare, "old", "cat; head -c 100000000 /dev/zero")
    (case,) = bare.report("compare", "old", "-b", "peak", "--", "sh", "run.sh")["cases"]
    assert case["verdict"] == "same" and len(bare.last.text) < 2000


@pytest.mark.parametrize("command", ["sleep 1000", "yes"])
def test_a_command_that_never_ends_fails(project, command):
    project.configure(default_benchmark_timeout=0.3, environment_type="existing")
    args = ["compare", "--budget=0.05s", "--commands", "true", command]
    (case,) = project.report(*args, code=3)["cases"]
    assert "stopped after 0.3 s" in case["reason"] and "raise --budget" in case["reason"]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["main", "--", "no-such-program"], "There is no program 'no-such-program'"),
        (["main", "--"], "No command follows --"),
        (["--commands", "true", " "], "one is empty"),
        (["--commands", "true", "true", "--", "true"], "Give one"),
        (["--read-only", "gone", "--", "true"], "there is no gone"),
        (["--scheduler", "tcp://127.0.0.1:1", "--", "true"], "Drop --scheduler"),
        (["--python", sys.executable, "--", sys.executable], "Write plain `python`"),
    ],
)
def test_wrong_usage_is_named(bare, args, said):
    bare.commit()
    assert said in bare.torchpace("compare", *args, code=2).text


def test_outside_git_there_are_commands_and_no_revisions(bare):
    bare.git("init", "--quiet", "--separate-git-dir", bare.path.parent / "elsewhere")
    (bare.path / ".git").unlink()
    assert "no git repository" in bare.torchpace("compare", "main", "--", "true", code=2).text
    assert bare.cases("compare", "-b", "peak", "--commands", "true", ":").keys() == {PEAK}


def test_two_dashes_before_revisions_only_end_the_options(project):
    project.costs("new", a=2.0, b=1.0)
    assert "1 slower, 1 same" in project.torchpace("compare", "--", "HEAD~1", "new", code=1).out


def test_trackers_are_offline_unless_the_user_has_set_them(bare):
    script(bare, "old", 'echo "$WANDB_MODE $NEPTUNE_MODE $CLEARML_OFFLINE_MODE"; exit 1')
    report = bare.report("compare", "--", "sh", "run.sh", env={"NEPTUNE_MODE": "sync"}, code=3)
    assert report["cases"][0]["printed"] == "offline sync 1"


def test_python_and_console_scripts_are_each_sides_own(bare, tmp_path):
    for name in "ab":
        bare.run("python", "-m", "venv", "--without-pip", tmp_path / name)
    tool = tmp_path / "tools" / "tool"
    tool.parent.mkdir()
    tool.write_text(f"#!{sys.executable}\nimport sys\nsys.exit(sys.prefix)")
    tool.chmod(0o755)
    env = {"PATH": f"{tool.parent}:/usr/bin:/bin"}
    for command in (["tool"], ["python", tool]):
        args = ["compare", "--pythons", tmp_path / "a", tmp_path / "b", "--", *command]
        assert bare.report(*args, env=env, code=3)["cases"][0]["printed"] == str(tmp_path / "b")


def test_each_side_gets_its_dependencies_on_top_of_the_environment_or_in_a_built_one(bare):
    bare.write("six_is.py", "import six, sys; sys.exit(six.__version__)")
    for version in ("1.15.0", "1.16.0"):
        bare.write("requirements.txt", f"six=={version}")
        bare.commit(version)
    for revisions in (["1.15.0", "1.16.0"], ["1.16.0", "1.15.0", "--build"]):
        report = bare.report("compare", *revisions, "--", "python", "six_is.py", code=3)
        assert (report["cases"][0]["printed"], report["notes"]) == (revisions[1], [])


def test_bisect_finds_the_commit_once_and_steps_around_a_broken_one(bare):
    lines = ["sleep 0.02"] * 2 + ["exit 1", "sleep 0.02"] + ["sleep 0.1"] * 2
    commits = [script(bare, f"v{at}", f"{line} # {at}") for at, line in enumerate(lines)]
    found = bare.report("bisect", "v0", "v5", *WIDE, "--", "sh", "run.sh")
    assert [(one["case"], one["suspects"]) for one in found["culprits"]] == [(WALL, [commits[4]])]


def test_explain_names_the_line_of_a_script_and_draws_it(bare, tmp_path):
    text = "import time\nclass Data:\n    def load(self):\n        time.sleep({})\nData().load()"
    bare.write("a<b>.py", text.format(0.05))
    bare.commit()
    bare.write("a<b>.py", "# moved\n" + text.format(0.4))
    args = ["-b", "wall", *WIDE, "--flame-graph", tmp_path / "graph.html"]
    (case,) = bare.report("explain", *args, "--", "python", "a<b>.py")["cases"]
    first = case["functions"][0]
    assert (first["name"], first["file"], first["line"]) == ("Data.load", "a<b>.py", 5)
    assert case["cause"].startswith("Data.load at a<b>.py:5") and "stacks" not in case
    page = (tmp_path / "graph.html").read_text()
    assert "Data.load (a&lt;b&gt;.py)" in page and "<b>" not in page and "http" not in page


@pytest.mark.xdist_group("browser")
def test_a_named_command_has_a_history_beside_the_suite(project, page):
    project.settings(commands={"nap": "sh run.sh"}, threshold="40%", budget="2s")
    project.settings(presets={"default": ["nap", "time_call"]})
    script(project, "old", "sleep 0.02")
    script(project, "new", "sleep 0.1")
    name = "commands.nap.wall_time"
    assert project.cases("compare", "old", "new", code=1)[name]["verdict"] == "slower"
    assert name in project.torchpace("run", "old", "new").out
    project.asv("machine", "--yes")
    project.asv("run", "--quick", "new^!")  # writes benchmarks.json anew
    rows = project.torchpace("export", "--format=jsonl", "-b", "nap").out.splitlines()
    assert len(rows) == 6 and sum(json.loads(row)["name"] == name for row in rows) == 2
    project.torchpace("publish")
    page.goto((project.path / "html" / "index.html").as_uri())
    assert "wall_time" in page.locator("main").inner_text()


def test_a_config_needs_no_suite_beside_its_commands(project):
    project.git("rm", "-rq", "benchmarks")
    project.settings(commands={"nothing": shlex.split("sh -c true")})
    project.commit()
    assert "commands.nothing.wall_time" in project.torchpace("list").out
    project.torchpace("run", "-b", "peak")
    project.torchpace("publish")
    assert "commands.nothing.peak_memory" in project.torchpace("export").out
