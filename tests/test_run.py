import json
import re

import pytest
from projects import SUITE, A, B

from torchpace.history.asv_files import read_results
from torchpace.machine import hardware

pytestmark = pytest.mark.in_process

FAST = ["--budget", "3s"]
DRIFTING = SUITE.replace("toy.COST[model]", "toy.COST[model] * float(os.environ['MACHINE'])")
ON_EITHER_CPU = "(1 if 'NEW_CPU' in os.environ else toy.COST[model])"


def test_a_range_is_stored_so_that_stock_asv_reads_it(releases):
    done = releases.torchpace("run", "1.0.0", "v1.0.0..v2.0.0", *FAST)
    assert re.search(r"v2.0.0 against v1.1.0: 1 slower, 1 same\n+.*\nslower .*'a'", done.out)
    paths = releases.result_files()
    assert [releases.values(path)[A] for path in paths] == [1, 1, 3]
    cell = read_results(paths[0]).rows[A[:-5]].cells[("'a'",)]
    assert len(cell.samples) == cell.stats["repeat"] >= 3
    assert releases.notes(paths[2]).environment["packages"]["toy"] == "2.0.0"

    assert re.search(rf"\+ .*{re.escape(A)}", releases.asv("compare", "1.1.0", "2.0.0").out)
    assert "time_call" not in releases.asv("run", "ALL", "--skip-existing").out
    releases.asv("run", "v2.0.0^!", "-b", B)
    assert releases.result_files() == paths


@pytest.mark.smoke
def test_there_is_one_sample_a_process_and_enough_of_them_for_asv(project):
    project.suite("import os\ndef track_pid(): return 1e9 + os.getpid()")
    project.torchpace("run")
    (cell,) = read_results(project.result_files()[0]).rows["suite.track_pid"].cells.values()
    assert len(set(cell.samples)) == len(cell.samples) == 7


def test_a_revision_added_later_is_tied_to_the_history_whatever_the_machine_did(project):
    project.suite("import os\n" + DRIFTING)
    first = project.git("rev-parse", "HEAD")
    project.torchpace("run", "-b", A, *FAST, env={"MACHINE": "1"})
    stored = project.result_files()[0].read_bytes()
    for cost, machine in ((1.0, "2"), (1.5, "0.5")):
        project.costs(a=cost)
        done = project.torchpace("run", "NEW", "-b", A, *FAST, env={"MACHINE": machine})
    assert "1 slower" in done.out

    paths = {read_results(path).header["commit_hash"]: path for path in project.result_files()}
    assert paths[first].read_bytes() == stored
    project.torchpace("publish")
    (series,) = json.loads((project.path / "html" / "relative.json").read_text())["series"]
    assert [project.values(paths[point["commit"]])[A] for point in series["points"]] == [1, 2, 0.75]
    assert [point["ratio"] for point in series["points"]] == pytest.approx([1, 1, 1.5], rel=1e-4)


def test_an_anchor_that_no_longer_installs_gives_way_to_an_earlier_one(project, tmp_path):
    (yanked := tmp_path / "yanked.txt").touch()
    project.torchpace("run", "-b", A, *FAST)
    project.write("requirements.txt", f"-r {yanked}")
    project.commit()
    project.torchpace("run", "NEW", "-b", A, *FAST)
    yanked.unlink(), (project.path / "requirements.txt").unlink()
    project.costs(a=1.5)
    cache = {"TORCHPACE_CACHE": str(tmp_path / "cache")}
    done = project.torchpace("run", "NEW", "-b", A, *FAST, env=cache)
    assert "Can't install" in done.err and "1 slower" in done.out


def test_a_regression_that_another_cpu_measured_is_not_undone_by_one_that_lacks_it(project):
    project.suite("import os\n" + SUITE.replace("toy.COST[model]", ON_EITHER_CPU))
    for cost in (1, 2):
        project.costs(a=cost, b=1)
        done = project.torchpace("run", "-b", A, *FAST)
    assert "Another model of CPU" not in done.text
    for path in project.result_files():
        notes = project.notes(path)
        assert notes.environment["cpu_model"] == hardware.cpu_model()
        notes.environment["cpu_model"] = "an older one"
        path.with_suffix(".notes").write_text(notes.dumps())

    project.torchpace("run", "-b", B, *FAST)  # which must not make A's CPU be forgotten

    texts = []
    for _ in range(2):
        project.commit()
        texts.append(project.torchpace("run", "-b", A, *FAST, env={"NEW_CPU": "1"}).text)
    assert "Another model of CPU measured 2 revisions" in texts[0]
    assert "Another model of CPU" not in texts[1]
    rows = project.torchpace("export", "--format=jsonl", "-b", A).out.splitlines()
    assert [json.loads(row)["relative"] for row in rows] == pytest.approx([1, 2, 2, 2], rel=1e-3)


@pytest.mark.parametrize(
    ("info", "model"),
    [
        (
            "vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 17\nmodel name\t: AMD EPYC\n\n"
            * 2,
            "AuthenticAMD-25-17",
        ),
        ("processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n", "0x41-0xd40"),
        ("processor\t: 0\n", None),
    ],
)
def test_a_cpus_model_is_told_by_its_numbers(info, model, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "CPU_INFO", tmp_path / "cpuinfo")
    hardware.CPU_INFO.write_text(info)
    assert hardware.cpu_model.__wrapped__() == model


def test_work_already_done_is_skipped_case_by_case(project):
    project.suite("import os\n" + DRIFTING)
    project.torchpace("run", "-b", A, *FAST, env={"MACHINE": "1"})
    project.torchpace("run", *FAST, env={"MACHINE": "2"})
    (path,) = project.result_files()
    assert project.values(path) == {A: 1, B: 2}
    project.torchpace("run", "-b", A, "--force", *FAST, env={"MACHINE": "3"})
    assert project.values(path) == {A: 3, B: 2}


def test_a_changed_benchmark_is_measured_again(project):
    project.torchpace("run", "-b", A, *FAST)
    project.suite(SUITE.replace("toy.COST[model]", "5"))
    project.torchpace("run", "-b", A, *FAST)
    assert project.values(project.result_files()[0]) == {A: 5}


def test_a_revision_that_fails_or_does_not_install_leaves_the_others_measured(project):
    project.costs("crashes", b=1.0)
    project.write("requirements.txt", "six==0.0.1")
    project.commit("uninstallable")
    project.git("rm", "--quiet", "requirements.txt")
    project.costs("good", a=2.0, b=1.0)
    done = project.torchpace("run", "ALL", *FAST, code=3)
    assert done.err.count("Can't install uninstallable") == 1
    assert f"Failed on crashes: {A}: KeyError: 'a'" in done.err
    values = [project.values(path) for path in project.result_files()]
    assert sorted(map(str, (v[A] for v in values))) == ["1.0", "2.0", "None"]
    assert [v[B] for v in values] == [1, 1, 1]


def test_an_empty_range_is_an_error(releases):
    assert "is empty" in releases.torchpace("run", "2.0.0..1.0.0", code=2).err


def test_each_step_is_reported_against_its_own_ancestor(project):
    project.suite("import toy\ndef track_n(): return toy.COST['a']")
    project.commit("stored")
    project.torchpace("run")
    project.git("switch", "--quiet", "--create", "side")
    project.costs("sibling", a=0.1)
    project.git("switch", "--quiet", "main")
    project.costs("bad", a=10)
    project.commit("harmless")
    for ranges in (["NEW"], ["sibling", "bad", "harmless"]):
        printed = project.torchpace("run", *ranges).out
        assert "bad against stored: 1 slower" in printed
        assert "harmless against bad: 1 same" in printed
    assert "sibling against stored: 1 faster" in printed


@pytest.mark.processes
def test_values_at_or_below_zero_and_sets_as_parameters_get_verdicts(project):
    project.suite("""
        import random, toy
        def track_negative(): return -10 / toy.COST["a"] + random.SystemRandom().random() / 100
        def track_from_zero(): return (toy.COST["a"] - 1) * (99 + random.SystemRandom().random())
        def track_set(words): return len(words) * toy.COST["a"]
        track_set.params = [[set("abcdefgh")]]
    """)
    project.costs(a=2.0)
    assert "3 slower" in project.torchpace("run", "ALL").out
    assert "3 slower" in project.torchpace("compare", "HEAD~", "HEAD", code=1, afresh=True).out
