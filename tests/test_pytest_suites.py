"""A pytest-benchmark suite as the source of cases."""

import psutil
import pytest

CONFTEST = """
import os, pytest

def pytest_addoption(parser):
    parser.addoption("--unit", type=float, default=0)

def pytest_collection_finish():
    if os.path.exists(os.environ["COLLECTIONS"]):
        with open(os.environ["COLLECTIONS"], "a") as file:
            file.write(".")

@pytest.fixture
def unit(request):
    return request.config.getoption("unit")
"""
TESTS = """
import contextlib, pathlib, time, pytest, toy

MODE = []

@contextlib.contextmanager
def mode():
    MODE.append(1)
    yield
    MODE.pop()

def work(seconds):
    assert MODE and pathlib.Path("data").read_text() == "untracked"
    time.sleep(seconds)
    return 42

@pytest.mark.parametrize("shape", ["(1, 2)", "b.c"])
def test_call(benchmark, unit, shape):
    pathlib.Path("written").touch()
    with mode():
        assert benchmark(work, seconds=unit * (toy.COST if shape == "b.c" else 1)) == 42

class TestOthers:
    def test_pedantic(self, benchmark, unit):
        def setup():
            time.sleep(2 * unit)
            return ([unit * toy.COST],), {}
        benchmark.pedantic(lambda queue: time.sleep(queue.pop()), setup=setup, rounds=5)

    def test_once(self, benchmark, unit):
        first = [5 * unit * toy.COST]
        benchmark.pedantic(lambda: time.sleep(first.pop()))

@pytest.mark.benchmark
def test_marked(unit):
    time.sleep(unit * toy.COST)

@pytest.mark.skipif(True, reason="not today")
def test_skipped(benchmark):
    benchmark(int)

def test_wrong(benchmark):
    assert benchmark(time.sleep, 0.001) or toy.COST == 1, "a wrong result"

def test_no_benchmark():
    assert False
"""
FILE = "checks/test_speed.py"
WIDE = ["--threshold=50%", "--budget=1s"]


@pytest.fixture
def suite(bare, tmp_path, monkeypatch):
    monkeypatch.setenv("COLLECTIONS", str(tmp_path / "collections"))
    bare.write("conftest.py", CONFTEST)
    bare.write(FILE, TESTS)
    for cost in (1, 4):
        bare.write("toy.py", f"COST = {cost}")
        bare.commit(f"v{cost}")
    bare.write("data", "untracked")
    return bare


def test_each_benchmark_is_a_case_with_its_fixtures_options_and_skips(suite, tmp_path):
    (tmp_path / "collections").touch()
    options = [*WIDE, "--writable", tmp_path / "collections"]
    cases = suite.cases("compare", "v1", *options, "--", "pytest", "checks", "--unit=0.002", code=3)
    cases = {name.removeprefix(f"{FILE}::"): case for name, case in cases.items()}
    slower = ["test_call[b.c]", "TestOthers::test_pedantic", "TestOthers::test_once", "test_marked"]
    assert {name: case["verdict"] for name, case in cases.items()} == {
        **dict.fromkeys(slower, "slower"),
        **{"test_call[(1, 2)]": "same", "test_skipped": "skipped", "test_wrong": "failed"},
    }
    assert cases["test_skipped"]["reason"] == "not today"
    assert cases["test_wrong"]["reason"].startswith("working tree: AssertionError: a wrong result")
    assert cases["TestOthers::test_pedantic"]["ratio"] > 2.5
    assert len((tmp_path / "collections").read_text()) < 2 * len(cases)  # a change takes more
    assert suite.git("status", "--porcelain", "--ignored") == "?? data"


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [
        (["--no-such-option"], 3, "unrecognized arguments: --no-such-option"),
        (["nowhere", "--color=yes"], 3, "not found: nowhere"),
        (["-k", "no_benchmark"], 2, "None of the selected tests uses the `benchmark` fixture"),
    ],
)
def test_what_pytest_refuses_is_passed_on(suite, args, code, said):
    text = suite.torchpace("compare", "--", "python", "-m", "pytest", *args, code=code).text
    assert said in text and "[0m" not in text


def test_explain_names_the_line_and_a_new_test_is_skipped(suite):
    suite.write(FILE, TESTS + "def test_marked_new(benchmark): benchmark(int)")
    args = ["explain", "v1", *WIDE, "--", "pytest", "-k", "marked", "--unit=0.002"]
    old, new = suite.report(*args, env={"WITHOUT_OVERLAY": "1"})["cases"]
    assert old["cause"].startswith(f"test_marked at {FILE}:36")
    assert new["reason"] == "v1: this revision doesn't have this test"


def test_init_offers_the_suite_and_a_named_one_has_a_history(suite):
    assert 'add "pytest": ["checks"]' in suite.torchpace("init").text
    suite.git("clean", "-qfd", "benchmarks")
    suite.load_config()
    suite.configure(environment_type="existing", torchpace={"pytest": "-k 'call' --unit=0.002"})
    assert "pytest benchmarks" not in suite.torchpace("init").text
    assert "1 slower, 1 same" in suite.torchpace("run", "v1", "v4", *WIDE).out
    exported = suite.torchpace("export").out
    assert exported.count("test_call[(1, 2)]") >= 2 and exported.count("test_call[b.c]") >= 2
    suite.torchpace("publish")
    assert "test_call[b.c]" in (suite.path / "html" / "torchpace" / "data.js").read_text()


def test_the_session_is_finished_no_process_is_left_and_an_async_test_is_run(bare, tmp_path):
    bare.write(
        "conftest.py",
        f"""
        import subprocess

        def pytest_sessionstart():
            server = subprocess.Popen(["sleep", "100"], start_new_session=True)
            print(server.pid, file=open("{tmp_path}/started", "a"), flush=True)

        def pytest_sessionfinish():
            print("once", file=open("{tmp_path}/finished", "a"), flush=True)
        """,
    )
    bare.write(
        "test_it.py",
        """
        import asyncio, pytest

        @pytest.mark.benchmark
        async def test_marked():
            await asyncio.sleep(0.01)

        def test_fixture(benchmark):
            assert benchmark(asyncio.sleep, 0.01, "result") == "result"

        def test_never_awaited(benchmark):
            benchmark(lambda: asyncio.sleep(0.01))
        """,
    )
    bare.commit()
    cases = bare.cases("compare", *WIDE, "--writable", tmp_path, "--", "pytest", code=3)
    assert "without running it" in cases.pop("test_it.py::test_never_awaited")["reason"]
    assert [case["after"] >= 0.01 for case in cases.values()] == [True, True]
    started, finished = ((tmp_path / name).read_text().split() for name in ("started", "finished"))
    assert finished and not [pid for pid in started if psutil.pid_exists(int(pid))]
