"""What commands print: their results, and the numbers of --metric."""

import json
import socket

import pytest

from torchpace.protocol.metrics import metric_of
from torchpace.protocol.outputs import Output
from torchpace.stats.outputs import difference
from torchpace.stats.printed import lasting_lines, named_numbers


def compared(old, new):
    sides = []
    for runs in (old, new):
        lines, is_random = lasting_lines(
            [runs] * 2 if isinstance(runs, str) else runs, {"old", "new"}, {"a.tail"}
        )
        sides.append({"first": Output(printed=lines, prints_at_random=is_random)})
    return difference(*sides)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sum 45 in 1.2 s", "sum 45 in 900 ms"),
        ("sum 45\ntook 0.3\n12.5 it/s", "sum 45\ntook 0.1\n99 it/s"),
        (["sum 45 [0.31]", "sum 45 [0.32]"], ["sum 45 [0.11]", "sum 45 [0.11]"]),
        ("torch 2.1.0 at 12:30:01, /tmp/a1/x: 45", "torch 2.2.0+cpu at 12:30:09, /tmp/b2/x: 45"),
        ("mean 0.1234, error 1e-07", "mean 0.1235, error 3e-07"),
        ("1/9\r9/9\nsum 45\r\n", "\x1b[1m9/9\x1b[0m\nsum   45"),
        (["id abc\nsum 45", "id xyz\nsum 45"], ["id def\nsum 45", "id uvw\nsum 45"]),
        (["a 1\nb 2", "b 2\na 1"], "a 1\nb 2"),
        ("45, done in 0.3, took 1m 3s", "45, done in 0.1, took 40s"),
        ("sum 45\nsize | time (ms)\n---\n8 | 0.31", "sum 45\nsize | time (ms)\n---\n8 | 0.11"),
        ('old {"a": {"tail": 45}, "n": 3}', 'new {"a": {"tail": 9}, "n": 3}'),
    ],
)
def test_times_and_what_varies_are_no_result(old, new):
    assert compared(old, new).differs is False


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("sum 45 in 1.2 s", "sum 44 in 0.2 s", "it prints “sum 44 in …”, was “sum 45 in …”"),
        ("accuracy 0.912", "accuracy 0.901", "it prints “accuracy 0.901”, was “accuracy 0.912”"),
        (
            "sentiment: 0.93",
            "sentiment: 0.11",
            "it prints “sentiment: 0.11”, was “sentiment: 0.93”",
        ),
        (["id x\ncat", "id y\ncat"], ["id v\ndog", "id w\ndog"], "it prints “dog”, was “cat”"),
        ("a cat", "a dog", "it prints “a dog”, was “a cat”"),
        ("1\n2\n3", "1\n2", "it prints 2 lines like “1”, was 3"),
        ("a\nb", "b\na", "it prints its lines in another order"),
        ("checked\n45", "45", "it no longer prints “checked”"),
        ("loss 0.5", "loss nan", "it prints “loss nan”"),
    ],
)
def test_another_line_is_quoted(old, new, line):
    assert compared(old, new)[:2] == (True, line)


def test_a_difference_in_the_middle_of_many_lines_counts():
    lines = [f"row {number}" for number in range(2000)]
    assert compared("\n".join(lines), "\n".join(lines).replace("row 999\n", "row 0\n")).differs
    assert compared("", "").differs is None


def test_a_printed_secret_is_masked_before_its_line_is_cut_up():
    token = "-".join(["xoxb", "123456789012", "1234567890123", "AbCdEfGh" * 3])
    assert "AbCd" not in compared("fine", f"timeout {token}").text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('INFO {"a": {"p99": 45}, "b": {"p99": 9}}', {"a.p99": 45, "b.p99": 9}),
        ("{'p99': np.float64(45.5)} loss=tensor(0.5) took=1m30s", {"p99": 45.5, "loss": 0.5}),
        ("Mean TTFT (ms):   45.5", {"Mean_TTFT_ms": 45.5}),
    ],
)
def test_numbers_are_found_as_libraries_print_them(text, expected):
    assert {name: one.value for name, one in named_numbers(text).items()} == expected


def test_numbers_are_found_by_their_names():
    nested = json.dumps({"ttft": {"p99": 5}, "tpot": {"p99": 1.5}, "ok": True}, indent=1)
    text = (
        f"p50_ms=1\n\x1b[1mp50_ms=2\x1b[0m, rps: 1,234.5 at: 12:30\nRequests/sec:  9.5k\n{nested}"
    )
    found = {name: one.value for name, one in named_numbers(text).items()}
    assert found == {
        "p50_ms": 2,
        "rps": 1234.5,
        "Requests/sec": 9.5,
        "ttft.p99": 5,
        "tpot.p99": 1.5,
    }


@pytest.mark.parametrize(
    ("name", "more_is_better", "is_score"),
    [
        *[
            (name, False, False)
            for name in ("p99_ms", "latency", "ttft.p50", "step_s", "p99ms", "mean")
        ],
        *[
            (name, True, False)
            for name in ("rps", "tokens_per_s", "Requests/sec", "images_sec", "req_s")
        ],
        *[("val_acc", True, True), ("loss", False, True)],
    ],
)
def test_a_name_says_which_way_is_better(name, more_is_better, is_score):
    for command in ("command", "commands.serve"):
        metric = metric_of(f"{command}.{name}", "unit")
        assert (metric.higher_is_better, metric.is_score) == (more_is_better, is_score)


LOAD = """
import random, socket, sys, time
with socket.create_server(("127.0.0.1", int(sys.argv[1]))):
    time.sleep(0.05)
print("p50_ms={}, p99: {} rps=100 sum {}", random.random())
"""


@pytest.fixture
def load(bare):
    with socket.create_server(("127.0.0.1", 0)) as free:
        words = ["--", "python", "load.py", free.getsockname()[1]]
    versions = {"v1": (5, "900ms", 45), "v2": (5, "1.8s", 45), "v3": (2, "1.8s", 45)}
    for tag, values in (versions | {"v4": (1, "1.8s", 44)}).items():
        bare.write("load.py", LOAD.format(*values))
        bare.commit(tag)
    return words


def test_printed_numbers_are_compared_bisected_and_ranked(bare, load):
    named = [f"--{option}={name}" for name in ("p50_ms", "p99") for option in ("metric", "bench")]
    cases = bare.cases("compare", "v1", "v3", *named, *load, code=1)
    median, tail = cases["command.p50_ms"], cases["command.p99"]
    assert (median["verdict"], median["ratio"], median["output_differs"]) == ("faster", 0.4, False)
    assert (tail["verdict"], tail["before"], tail["after"]) == ("slower", 900, pytest.approx(1800))
    assert tail["method"]["turns"] == "apart"
    (culprit,) = bare.report("bisect", "v1", "v3", *named[2:], *load)["culprits"]
    assert culprit["tag"] == "v2"
    ranked = bare.report("rank", "v1", "v3", "v4", *named[:2], *load)["cases"]
    found = [(one["variant"], one["place"], one["verdict"]) for one in ranked]
    assert found == [("v3", 1, "faster"), ("v1", 2, "same"), ("v4", None, "different")]
    assert "v3 is first" in bare.last.text and "sum 44" in bare.last.text


def test_a_quicker_command_with_another_result_is_different(bare, load):
    options = ["v3", "v4", "--metric=p50_ms", "-b", "p50_ms", "--junit", "tests.xml"]
    (case,) = bare.report("compare", *options, *load)["cases"]
    assert (case["verdict"], case["output_differs"]) == ("different", True)
    assert "sum 44" in case["difference"] and "the output differs: it prints" in bare.last.text
    bare.torchpace("compare", *options, "--strict", *load, code=3)
    assert 'errors="1"' in (bare.path / "tests.xml").read_text()


def test_a_name_that_is_never_printed_is_refused_with_those_that_are(bare, load):
    done = bare.torchpace("compare", "v1", "v2", "--metric=p95", *load, code=2)
    assert "no number of that name. It prints p50_ms, p99, rps" in done.text
    assert "another name" in bare.torchpace("compare", "--metric=wall_time", *load, code=2).text
    assert (
        "is for a command" in bare.torchpace("compare", "--metric=a", "--", "pytest", code=2).text
    )


def test_a_history_keeps_printed_numbers_and_marks_a_different_step(bare, load, page):
    command = {
        "commands": {"load": list(map(str, load[1:]))},
        "metrics": {"load": ["p50_ms", "rps"]},
    }
    bare.configure(
        version=1, project="p", repo=".", branches=["main"], plugins=[".torchpace.plugin"]
    )
    bare.settings(**command, thresholds={"rps": "1%"})
    done = bare.torchpace("run", "v2", "v3", "v4", "--python", "python", "-b", "p50_ms")
    assert "1 faster" in done.text and "1 different" in done.text
    table = bare.asv("compare", "v3", "v4").text
    assert "| x " in table and "different: commands.load.p50_ms: it prints" in table
    bare.torchpace("publish")
    page.goto((bare.path / "html" / "index.html").as_uri() + "#page=compare&a=v3&b=v4")
    page.get_by_text("commands.load.p50_ms").first.wait_for()
    assert "different" in page.locator("main").inner_text()
