import importlib
import itertools
import textwrap

import pytest

from torchpace.bench._harness.fingerprint import fingerprint
from torchpace.protocol.harness import case_version

MODELS = """
from functools import partial
from .parts import Block

WIDTH = 8

def helper(x):
    return x * WIDTH

def first(size):
    return Block(helper(size))

def second(size, depth):
    return depth + 1

table = {"first": first, "second": partial(second, depth=2)}
"""
PARTS = "class Block:\n    def forward(self, x):\n        return x + 1\n"
_numbers = itertools.count()


@pytest.fixture
def hashes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def hashes(models=MODELS, parts=PARTS):
        package = f"suite{next(_numbers)}"
        (tmp_path / package).mkdir()
        for name, text in (("__init__", ""), ("models", models), ("parts", parts)):
            (tmp_path / package / f"{name}.py").write_text(textwrap.dedent(text))
        importlib.invalidate_caches()
        table = importlib.import_module(f"{package}.models").table
        return {name: fingerprint(build, package) for name, build in table.items()}

    return hashes


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return Block(helper(size))", "return Block(  # why\n        helper( size ),\n    )"),
        ("def first(size):", 'def first(size: str) -> "Block":\n    """Words."""'),
        ('"first": first', "'first' : first"),
        ("WIDTH = 8", "\n\nUNRELATED = 1\nWIDTH = 0x8"),
    ],
)
def test_reformatting_keeps_every_series(hashes, old, new):
    assert hashes(MODELS.replace(old, new)) == hashes()


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("WIDTH = 8", "WIDTH = 9", "first"),
        ("x * WIDTH", "x + WIDTH", "first"),
        ("x + 1", "x + 2", "first"),
        ("depth=2", "depth=3", "second"),
        ("depth + 1", "depth - 1", "second"),
    ],
)
def test_changing_a_model_starts_a_new_series_for_it_alone(hashes, old, new, changed):
    before, after = hashes(), hashes(MODELS.replace(old, new), PARTS.replace(old, new))
    assert [name for name in before if before[name] != after[name]] == [changed]


def test_a_case_takes_its_own_models_part_of_the_version():
    before, after = "00000000;a=11111111,b=22222222", "00000000;a=11111111,b=33333333"
    assert case_version(before, ["'a'"]) == case_version(after, ["'a'"])
    assert case_version(before, ["'b'"]) != case_version(after, ["'b'"])
    assert case_version("any other", ["'a'"]) == "any other"
