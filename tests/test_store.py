import errno
import json
import math
import os
from pathlib import Path

import pytest
from asv.results import Results
from hypothesis import given, settings, strategies

from torchpace._util.errors import TorchpaceError
from torchpace.history.asv_files import Cell, read_results, result_paths
from torchpace.history.side_files import CaseNote, RevisionFiles, read_notes

HEADER = {
    "commit_hash": "a" * 40,
    "env_name": "env",
    "date": 1,
    "params": {"machine": "box"},
    "python": "3.11",
    "requirements": {},
    "env_vars": {},
}
AXES = [["'a'", "'b'", "'c'"], ["1", "2"]]
BENCHMARK = {"name": "time_x", "params": AXES, "version": "1"}


def put(record, params, value):
    with record.edit() as (results, notes):
        results.row_for(BENCHMARK).put(params, Cell(value))
        notes.cases[str(params)] = CaseNote(status="ok")


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    strategies.dictionaries(
        strategies.tuples(*map(strategies.sampled_from, AXES)),
        strategies.none() | strategies.floats(0, 1e6),
        min_size=1,
    )
)
def test_asv_reads_each_stored_case_under_its_own_parameters(tmp_path_factory, cells):
    record = RevisionFiles(tmp_path_factory.mktemp("results"), HEADER)
    for params, value in cells.items():
        put(record, params, value)
    theirs = Results.load(str(record.path))
    for params, value in cells.items():
        assert theirs.get_result_value("time_x", [[p] for p in params]) == [value]
    ours = record.read()[0].rows["time_x"].cells
    assert {params: cell.value for params, cell in ours.items()} == cells


def test_a_skipped_case_is_no_number(tmp_path):
    record = RevisionFiles(tmp_path, HEADER)
    put(record, ("'a'", "1"), math.nan)
    assert record.read()[0].rows == {}


def test_a_full_disk_leaves_the_stored_file_whole(tmp_path, monkeypatch):
    record = RevisionFiles(tmp_path, HEADER)
    put(record, ("'a'", "1"), 1.0)
    before = {path: path.read_bytes() for path in record.path.parent.iterdir()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        put(record, ("'b'", "1"), 2.0)
    assert {path: path.read_bytes() for path in record.path.parent.iterdir()} == before


@pytest.mark.parametrize("suffix", [".json", ".notes"])
@pytest.mark.parametrize("damage", ["", '{"version": 2, "resu', "[]"])
def test_a_damaged_file_is_named_and_kept(tmp_path, suffix, damage, caplog):
    record = RevisionFiles(tmp_path, HEADER)
    put(record, ("'a'", "1"), 1.0)
    path = record.path.with_suffix(suffix)
    path.write_text(damage)
    put(record, ("'b'", "1"), 2.0)
    assert path.with_name(f"{path.name}.damaged1").read_text() == damage
    assert [str(path) in warning for warning in caplog.messages] == [True]


def test_a_file_from_a_later_release_is_left_alone(tmp_path):
    record = RevisionFiles(tmp_path, HEADER)
    put(record, ("'a'", "1"), 1.0)
    record.path.with_suffix(".notes").write_text('{"format": 2}')
    with pytest.raises(TorchpaceError, match="newer format"):
        put(record, ("'b'", "1"), 2.0)
    assert record.path.with_suffix(".notes").read_text() == '{"format": 2}'


def test_results_in_the_first_format_open_whole_and_are_written_back_unchanged():
    (path,) = result_paths(Path(__file__).parent / "fixtures" / "format1")
    results, notes = read_results(path), read_notes(path)
    assert json.loads(results.dumps(), parse_constant=str) == json.loads(
        path.read_text(), parse_constant=str
    )
    assert json.loads(notes.dumps()) == json.loads(path.with_suffix(".notes").read_text())
    assert sum(len(row.cells) for row in results.rows.values()) == 14
    assert sum(note.paired is not None for note in notes.cases.values()) == 14
