"""`--total` and resuming, for every command that measures."""

import json
import signal
import time
import venv
from pathlib import Path

import pytest
from projects import SUITE, A, B, wait_for

from torchpace.engine.journal import Journal
from torchpace.processes.failures import UNMEASURED

TRAPPED = SUITE.replace(
    "pass",
    """import os, pathlib, time
        seen = pathlib.Path(os.environ["SEEN"])
        (seen / model).touch()
        if model == "b" and (seen / "trap").exists():
            (seen / "caught").touch()
            time.sleep(999)""",
)
COMMANDS = {
    "explain": ["explain", "v1", "v2"],
    "bisect": ["bisect", "v1", "v2"],
    "rank": ["rank", "v1", "v2"],
    "run": ["run", "v1", "v2"],
}


@pytest.fixture
def seen(tmp_path, monkeypatch):
    (folder := tmp_path / "seen").mkdir()
    (folder / "trap").touch()
    monkeypatch.setenv("SEEN", str(folder))
    return folder


@pytest.fixture
def late(seen, monkeypatch):
    """The time of --total runs out when a case is caught."""
    monkeypatch.setenv("TIME_RUNS_OUT_WITH", str(seen / "caught"))


def released(seen):
    for path in seen.iterdir():
        path.unlink()


@pytest.mark.parametrize("name", COMMANDS)
def test_the_total_keeps_what_is_known_and_the_same_command_goes_on(project, seen, late, name):
    project.suite(TRAPPED)
    project.commit("v1")
    project.costs("v2", a=0.5, b=0.5)
    command = [*COMMANDS[name], "--total=10m", "--budget=1s"]
    assert "--total" in project.torchpace(*command, code=3).text
    released(seen)
    done = project.torchpace(*command)
    assert "--total" not in done.text and A in done.out and B in done.out
    # These go on to profile or to confirm the first case.
    assert (seen / "a").exists() == (name in ("explain", "bisect", "run"))
    assert "Resuming: 1 case" in done.err or "Keeping 2 stored results" in done.err


def test_a_bisection_that_runs_out_of_time_says_that_it_has_not_searched(project, seen, late):
    project.suite(TRAPPED.replace('model == "b"', "toy.COST['a'] == 2"))
    for tag, cost in (("v1", 1), ("v2", 2), ("v3", 3)):
        project.costs(tag, a=cost)
    done = project.torchpace("bisect", "v1", "v3", "-b", A, "--total=10m", code=3)
    assert "v1..v3: 2 commits, not searched yet" in done.out


def test_a_sweep_goes_on_with_the_batches_that_it_had_not_reached(project, seen, late):
    project.suite(
        TRAPPED.replace('[["a", "b"]]', '[[*map(str, range(500)), "b"]]; screened = True')
        .replace("toy.COST[model]", "0.001")
        .replace("1, 10, 1, 0", "1, 10, 1, 0.0001")
    )
    project.commit("v1")
    command = ["compare", "v1", "v1", "--total=10m"]
    first = project.cases(*command, code=3)
    left = {name for name, case in first.items() if case["reason"] == UNMEASURED}
    released(seen)
    assert {case["verdict"] for case in project.cases(*command).values()} == {"same"}
    assert B in left and len(left) == len(list(seen.iterdir())) < 500


@pytest.mark.parametrize("edited", [False, True])
def test_a_bisection_resumes_unless_an_untracked_script_has_changed(bare, seen, edited):
    for number in range(3):
        bare.write("size", "1" if number < 2 else "60")
        bare.commit(f"v{number}")
    script = """
        import os, pathlib, time
        seen = pathlib.Path(os.environ["SEEN"])
        block = b"x" * (int(open("size").read()) * 10**6 * {})
        if os.environ["ASV_COMMIT"] == "{}" and (seen / "trap").exists():
            (seen / "caught").touch()
            time.sleep(999)
        """
    middle = bare.git("rev-parse", "v1")
    bare.write("repro.py", script.format(1, middle))
    command = [
        "bisect",
        "v0",
        "v2",
        "-b",
        "peak",
        "--threshold=50%",
        "--writable",
        seen,
        "--json",
        "found.json",
    ]
    venv.create(own := seen.parent / "env", symlinks=True)  # other tests may touch the shared one
    command += ["--python", own, "--", "python", "-S", "repro.py"]
    with bare.start("torchpace", *command) as first:
        wait_for((seen / "caught").exists)
        first.send_signal(signal.SIGINT)
    released(seen)
    if edited:
        bare.write("repro.py", script.format(0, middle))
    done = bare.torchpace(*command)
    culprits = json.loads((bare.path / "found.json").read_text())["culprits"]
    assert ("Resuming" in done.err, len(culprits)) == ((False, 0) if edited else (True, 1))


@pytest.mark.parametrize(
    "change", [lambda top: (top / "data.csv").touch(), lambda top: (top / "models/flag").unlink()]
)
def test_only_its_own_reports_and_bytecode_may_change_before_it_resumes(tmp_path, change):
    ((project := tmp_path / "project") / "models").mkdir(parents=True)
    (project / "models" / "flag").touch()

    def journal():
        return Journal(tmp_path / "cache", "inputs", [project], [project / "report.json"])

    wait_for(lambda: journal()._began > project.stat().st_ctime_ns + 10**7)
    first = journal()
    (project / "models" / "__pycache__").mkdir()
    first.put("case", 1.5, float)
    (project / "report.json").write_text("{}")
    assert journal().get("case", float) == 1.5
    time.sleep(0.01)
    change(project)
    (project / "models" / "__pycache__" / "net.pyc").touch()
    assert journal().get("case", float) is None


def test_a_change_to_an_existing_environment_starts_it_afresh(project, seen, late, tmp_path):
    project.suite(TRAPPED)
    venv.create(tmp_path / "env", symlinks=True)
    command = ["compare", "HEAD", "HEAD", "--python", tmp_path / "env", "--total=10m"]
    project.torchpace(*command, code=3)
    released(seen)
    next(tmp_path.glob("env/lib/*/site-packages")).joinpath("new.py").touch()
    assert "Resuming" not in project.torchpace(*command).err


def test_explain_exits_3_if_the_time_runs_out_before_a_profile(project, seen, late):
    profiled = "'be_sampled' in str(__import__('traceback').extract_stack())"
    project.suite(TRAPPED.replace('model == "b"', profiled))
    project.costs(a=2.0)
    done = project.torchpace("explain", "HEAD~", "HEAD", "-b", A, "--total=10m", code=3)
    assert "not profiled: the time of --total ran out" in done.out


def test_ctrl_c_prints_what_is_known(bare, tmp_path):
    bare.commit()
    (log := tmp_path / "log").touch()
    line = f"echo >> {log}; n=$(wc -l < {log}); sleep 0.0$((n % 5)); test $n -le 12 || sleep 600"
    words = ["-b", "wall_time", "--writable", log, "--", line]
    with bare.start("torchpace", "compare", *words) as process:
        wait_for(lambda: len(log.read_text()) > 12)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert process.returncode == 130 and "Interrupted" in err
    assert "known at the interruption" in out and "command.wall_time" in out


def test_a_kill_ends_a_traced_run(bare, tmp_path):
    bare.selecting().commit()
    (log := tmp_path / "log").touch()
    line = f'test -z "$TORCHPACE_TRACED" || {{ echo $$ > {log}; exec sleep 600; }}'
    with bare.start("torchpace", "compare", "--writable", log, "--", line) as process:
        wait_for(log.read_text)
        process.kill()
    wait_for(lambda: not Path("/proc", log.read_text().strip()).exists())
