"""A source in one file, written as docs/development.md says."""

import re

import pytest
from projects import ROOT

from torchpace import compare, sources

SIZES = """
from dataclasses import dataclass

from torchpace.engine.interfaces import Sampler, Source, one_value
from torchpace.stats.samples import Measurement

@dataclass(frozen=True)
class Sizes(Source):
    folder: object
    revision: object

    def discover(self, side):
        return [{"name": "a.track_size", "type": "track", "unit": "n", "params": [], "param_names": []}]

    def sampler(self, job, sides, context):
        return SizeSampler(job, sides, context)

class SizeSampler(Sampler):
    def sample(self, sides, cases):
        texts = (side.source.revision.read(side.source.folder, "text") for side in sides)
        return {cases[0]: Measurement(sides=[one_value(len(t)) for t in texts], timed=False)}

def find(config, revision):
    return [Sizes(config.folder / "data", revision)]
"""  # noqa: E501


@pytest.fixture
def with_source(bare, tmp_path, monkeypatch):
    def with_source(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.setattr(sources, "__path__", [str(tmp_path)])
        monkeypatch.chdir(bare.path)

    return with_source


def test_each_side_reads_its_own_revision(bare, with_source):
    with_source("sizes", SIZES)
    bare.write("data/text", "12")
    bare.commit()
    bare.write("data/text", "123")
    (case,) = compare("main", python="python").cases
    assert (case.before, case.after, case.verdict) == (2, 3, "slower")


def test_the_example_of_the_docs_finds_a_slower_import(bare, with_source):
    page = (ROOT / "docs" / "development.md").read_text()
    with_source("import_times", re.search(r'```py\n("""The time to import.*?)```', page, re.S)[1])
    bare.write("imports.txt", "heavy")
    bare.write("heavy.py", "")
    bare.commit()
    bare.write("heavy.py", "import time; time.sleep(0.1)")
    (case,) = compare("main", python="python", threshold="100%", budget=1).cases
    assert (case.name, case.verdict) == ("imports.track_import('heavy')", "slower")
