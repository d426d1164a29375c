"""`torchpace compare` on real processes. Their clocks are scripted, so no outcome is timed."""

import json
from itertools import pairwise

import pytest
from projects import SUITE, A, B

pytestmark = pytest.mark.in_process

FAST = ["--budget", "2s"]


@pytest.mark.smoke
def test_a_slowdown_is_found_in_its_case_and_exits_1(project):
    project.costs(a=1.2, b=1.0)
    summary = project.path.parent / "new folder" / "summary.md"
    report = project.report("compare", "HEAD~1", "HEAD", *FAST, "--markdown", summary, code=1)
    slower, same = report["cases"]
    assert report["format"] == 1
    assert (slower["name"], slower["verdict"], same["verdict"]) == (A, "slower", "same")
    assert slower["low"] < slower["ratio"] == pytest.approx(1.2) == slower["after"]
    assert report["geometric_mean"] == pytest.approx(1.2**0.5)
    assert "1/2" in project.last.err
    assert f"**slower** | `{A}`" in summary.read_text()
    assert not (project.path / "results").exists()


def test_an_improvement_or_a_change_within_the_threshold_exits_0(project):
    project.costs(a=0.5, b=1.08)
    cases = project.cases("compare", "HEAD~1", "HEAD", *FAST, "--threshold", "10%")
    assert (cases[A]["verdict"], cases[B]["verdict"]) == ("faster", "same")


@pytest.mark.processes
def test_an_ordinary_asv_project_needs_no_change(project):
    """No plugin, no environment type of ours, a matrix, and each kind of benchmark."""
    project.configure(plugins=None, launch_method=None, environment_type="virtualenv")
    project.configure(matrix={"req": {"six": ["1.16.0"]}, "env_nobuild": {"FLAVOUR": ["plain"]}})
    project.suite("""
        import os, six, toy
        from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params

        def log(word):
            with open(os.environ["ASV_CONF_DIR"] + "/log", "a") as file:
                file.write(word + "\\n")

        class Cached:
            params = [1, 2, 3, 4]
            def setup_cache(self):
                log("cache")
                open("file", "w").write("5")
                return 100
            def setup(self, cache, n):
                if n == 2:
                    raise NotImplementedError("two is even")
                self.base = cache + int(open("file").read())
                log("setup")
            def teardown(self, cache, n):
                log("teardown")
            @skip_for_params([(3,)])
            def track_size(self, cache, n):
                if n == 4:
                    raise SkipNotImplemented("too late")
                assert (six.__version__, os.environ["FLAVOUR"]) == ("1.16.0", "plain")
                return self.base * toy.COST["a"]

        def mem_list(): return [0] * int(1000 * toy.COST["a"])
        def peakmem_block(): b"x" * int(1e8 * toy.COST["a"])
        def timeraw_start(): return "import toy"
        def time_tiny(): return toy.COST["a"]
    """)
    project.costs(a=2.0)
    cases = project.cases("compare", "HEAD~1", "HEAD", *FAST, "--threshold", "50%", code=1)
    sizes = [cases[f"suite.Cached.track_size({n})"] for n in (1, 2, 3, 4)]
    assert (sizes[0]["before"], sizes[0]["after"], sizes[0]["verdict"]) == (105, 210, "slower")
    assert [case["reason"] for case in sizes[1:]] == [
        *("two is even", "listed in the benchmark's skip_params", "too late")
    ]
    assert cases["suite.mem_list"]["verdict"] == cases["suite.peakmem_block"]["verdict"] == "slower"
    assert cases["suite.timeraw_start"]["before"] > 0
    assert cases["suite.time_tiny"]["before"] > 0
    assert cases["suite.time_tiny"]["output_differs"]
    log = (project.path / "log").read_text().split()
    assert log.count("cache") == 2
    assert log.count("teardown") >= 2 * sizes[0]["pairs"]


@pytest.mark.processes
def test_the_sides_take_turns_and_the_waiting_one_is_stopped(project):
    project.suite(
        SUITE.replace(
            "Clock.now +=",
            """import os, pathlib, time
        folder = pathlib.Path(os.environ["ASV_CONF_DIR"], "pids")
        (folder / str(os.getpid())).touch()
        time.sleep(0.005)
        stats = [pathlib.Path(f"/proc/{path.name}/stat") for path in folder.iterdir()]
        states = sorted(stat.read_text().split()[2] for stat in stats if stat.exists())
        with open(folder.parent / "turns", "a") as turns:
            turns.write(f"{os.environ['ASV_COMMIT']} {''.join(states)}\\n")
        Clock.now +=""",
        )
    )
    (project.path / "pids").mkdir()
    project.commit()
    project.torchpace("compare", "HEAD~1", "HEAD", "-b", A)
    commits, states = zip(*map(str.split, (project.path / "turns").open()), strict=True)
    changes = sum(a != b for a, b in pairwise(commits))
    assert 6 <= changes < len(commits) - 1
    assert states.count("RT") > len(states) / 2


@pytest.mark.processes
def test_a_benchmark_for_code_that_is_new_is_skipped_and_for_code_that_is_gone_fails(project):
    project.write("novel.py", "SIZE = 1")
    project.write("benchmarks/later.py", "import novel\ndef track_size(): return novel.SIZE")
    project.commit()
    cases = project.cases("compare", "HEAD~1", "HEAD", *FAST)
    assert cases["later.track_size"]["verdict"] == "skipped"
    assert "HEAD~1: not in this revision yet" in cases["later.track_size"]["reason"]
    assert cases[A]["verdict"] == "same"
    assert "No module named 'novel'" in project.torchpace("compare", "HEAD", "HEAD~1", code=3).err


def test_when_every_case_is_skipped_nothing_was_measured(project):
    project.suite(SUITE.replace("pass", "raise NotImplementedError('no GPU')"))
    assert "Skipped 2 cases: no GPU" in project.torchpace("compare", "HEAD", "HEAD", code=3).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mian", "HEAD"], "Did you mean 'main'?"),
        (["main", "HEAD", "--threshold", "5"], "write 5% if that is what you mean"),
        (["main", "HEAD", "--budget", "0"], "such as 20s"),
        (["main", "HEAD", "--json", "benchmarks"], "is a folder"),
        (["main", "HEAD", "--json", "toy.py/x"], "Can't write"),
        (["main", "HEAD", "-b", "time_clal"], "Did you mean 'time_call'?"),
        (["main", "HEAD", "--preset", "quick"], "has no preset 'quick'"),
    ],
)
def test_wrong_usage_exits_2_with_a_remedy(project, arguments, message):
    assert message in project.torchpace("compare", *arguments, code=2).err


def test_a_report_goes_where_the_user_is_not_where_the_config_is(project, tmp_path):
    outside = type(project)(tmp_path / "elsewhere")
    config = project.path / "asv.conf.json"
    outside.torchpace("compare", "main", "main", "-b", A, "--config", config, "--json", "r.json")
    assert json.loads((outside.path / "r.json").read_text())["cases"][0]["verdict"] == "same"


@pytest.mark.processes
def test_a_dear_setup_counts_towards_the_length_of_a_turn(project):
    project.suite("""
        import os, time

        class Tiny:
            ticks, warmup_time = 0, 0
            def timer(self):
                self.ticks += 1
                return self.ticks
            def setup(self):
                time.sleep(0.01)
                with open(os.environ["ASV_CONF_DIR"] + "/setups", "a") as file:
                    print(os.getpid(), file=file)
            def time_call(self):
                pass
    """)
    project.commit()
    project.torchpace("compare", "HEAD~1", "HEAD", *FAST)
    setups = (project.path / "setups").read_text().split()
    assert max(map(setups.count, setups)) < 40  # a turn of such calls alone would have hundreds
