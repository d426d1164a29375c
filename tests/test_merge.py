import json

import pytest
from projects import A, B

pytestmark = pytest.mark.in_process


def measured_elsewhere(project, folder, machine, *options):
    project.torchpace("run", "--budget=1s", *options, env={"TORCHPACE_MACHINE": machine})
    return (project.path / "results").rename(project.path.parent / folder)


def exported(project):
    lines = project.torchpace("export", "--format=jsonl").out.splitlines()
    return [json.loads(line) for line in lines]


def test_folders_of_several_machines_and_runs_merge_without_loss(project):
    project.costs(a=2.0, b=1.0)
    folders, rows = [], []
    for number, (machine, name) in enumerate([("one", A), ("one", B), ("two", A)]):
        folders.append(measured_elsewhere(project, str(number), machine, "ALL", "-b", name))
        project.configure(results_dir=str(folders[-1]))
        rows += exported(project)
        project.configure(results_dir=None)

    assert "Added 6 results" in project.torchpace("merge", *folders).out
    assert exported(project) == rows
    assert rows[1]["relative"] == pytest.approx(2, rel=1e-3)
    assert "Added 0 results" in project.torchpace("merge", *folders).out
    project.asv("publish")


def test_what_cannot_be_merged_is_named_and_nothing_is_overwritten(project):
    other = measured_elsewhere(project, "other", "one", "-b", A)
    (path,) = other.glob("one/*-*.json")
    project.torchpace("merge", other)
    rows = exported(project)

    path.write_text(path.read_text().replace("[[1.0]", "[[7.0]"))
    assert "has another result here" in project.torchpace("merge", other, code=3).err
    intact = path.read_text()
    path.write_text("{")
    assert "damaged" in project.torchpace("merge", other, code=3).err
    machine = other / "one" / "machine.json"
    machine.write_text(json.dumps({**json.loads(machine.read_text()), "cpu": "another"}))
    assert "Two different machines" in project.torchpace("merge", other, code=2).err
    assert "holds no results" in project.torchpace("merge", "benchmarks", code=2).err
    assert exported(project) == rows

    path.write_text(intact)
    project.torchpace("merge", other, "--as", "two")
    assert {row["machine"]: row["value"] for row in exported(project)} == {"one": 1, "two": 7}
