import json
import subprocess
import sys

import pytest
from projects import ROOT

from torchpace._util.errors import TorchpaceError
from torchpace.config.load import load_config
from torchpace.plan.selection import select

SUITE = [
    {
        "name": f"vision.Nets.{method}",
        "param_names": ["model", "mode"],
        "params": [["'resnet18'", "'resnet50'"], ["'eager'", "'compile'"]],
    }
    for method in ("time_forward", "time_backward")
]
PRESETS = {"default": [{"mode": "eager"}], "mine": [{"benchmark": "back", "model": "resnet50"}]}


def names(patterns, presets=PRESETS):
    return [
        case.name.removeprefix("vision.Nets.time_") for case in select(SUITE, patterns, presets)
    ]


def test_no_pattern_means_the_default_preset_or_else_everything():
    assert len(names([])) == 4
    assert all("'eager'" in name for name in names([]))
    assert len(names([], {})) == 8


def test_a_pattern_reaches_cases_outside_the_presets():
    assert names(["forward.*18.*compile"]) == ["forward('resnet18', 'compile')"]


def test_a_pattern_can_search_within_a_preset():
    assert names(["mine:eager"]) == ["backward('resnet50', 'eager')"]


def test_a_pasted_name_selects_its_case():
    assert names([" vision.Nets.time_forward('resnet18', 'eager') "]) == [
        "forward('resnet18', 'eager')"
    ]


@pytest.mark.parametrize(
    ("pattern", "rule", "message"),
    [
        ("p", "vgg", "the rule 'vgg' matches no case"),
        ("p", {"model": "resnet81"}, "'resnet81' is no model. Did you mean 'resnet18'"),
        ("p", {"modle": "resnet18"}, "'modle' is no parameter. Did you mean 'mode"),
        ("resnte50", "", "Did you mean 'resnet50'"),
        ("time_(", "", "nor a regular expression"),
    ],
)
def test_a_selection_that_matches_nothing_is_an_error(pattern, rule, message):
    with pytest.raises(TorchpaceError, match=message):
        names([pattern], {"p": [rule]})


def test_too_many_cases_are_refused_before_they_are_listed():
    huge = {"name": "x", "param_names": list("abcdef"), "params": [["1"] * 100] * 6}
    with pytest.raises(TorchpaceError, match="the limit is 1,000,000"):
        select([huge], [], {})


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(data):
        (tmp_path / "asv.conf.json").write_bytes(data)
        return load_config(tmp_path / "asv.conf.json")

    return load


def test_a_config_may_have_comments_trailing_commas_a_bom_and_crlf(load):
    conf = load(b'\xef\xbb\xbf{\r\n// why\r\n"repo": ".", /* how */ "torchpace": {"threads": 2,},}')
    assert conf.settings.threads == 2


def test_an_optimizer_may_be_named_in_capitals(load):
    conf = load(b'{"repo": ".", "torchpace": {"optimizer": "AdamW-Fused"}}')
    assert conf.settings.optimizer == "adamw-fused"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"repo": ".",\n "x" 1}', "not valid JSON: line 2"),
        (b"[]", "names no history"),
        (b'{"repo": ".", "branches": "main"}', "must be a list"),
        (b'{"repo": ".", "torchpace": {"thread": 2}}', "Did you mean 'threads'"),
        (b'{"repo": ".", "torchpace": {"threads": 0}}', "torchpace.threads is 0"),
        (b'{"repo": ".", "torchpace": {"index": "cpu"}}', "not a URL"),
        (b" " * 100_001, "over 100,000 bytes"),
        ('{"repo": "."}'.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_config_is_explained(load, data, message):
    with pytest.raises(TorchpaceError, match=message):
        load(data)


def test_the_command_line_imports_nothing_heavy():
    code = "import sys, json, torchpace.cli; print(json.dumps(list(sys.modules)))"
    imported = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT))
    assert not {"torch", "asv", "numpy", "scipy", "pydantic"} & set(imported)


@pytest.mark.parametrize(
    "pasted",
    [
        "`vision.Nets.time_forward('resnet18', 'eager')`",
        "vision.Nets.time_forward('resnet18', 'eager') [1] [2]",
        "vision.Nets.time_forward('resnet18', 'eager') [box/torchpace-py3.11]",
        "time_forward(resnet18, eager)",
    ],
)
def test_a_name_is_found_as_any_report_or_shell_leaves_it(pasted):
    assert names([pasted]) == ["forward('resnet18', 'eager')"]


def test_a_presets_values_may_be_in_capitals():
    assert names(["p"], {"p": [{"mode": "EAGER"}]}) == names([])


def test_a_misspelt_or_misplaced_key_is_pointed_out(load, caplog):
    conf = load(b'{"repo": ".", "brnaches": [], "threads": 2, "torchpace": {"gpu": "CUDA:1"}}')
    assert conf.settings.gpu == 1
    said = caplog.text
    assert 'Did you mean "branches"?' in said
    assert 'Move it under "torchpace"' in said
