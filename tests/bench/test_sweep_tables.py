"""The operators of the bundled sweep."""

import itertools
import json

import pytest
import torch
from asv_runner.benchmarks.mark import SkipNotImplemented
from projects import ROOT

from benchmarks.sweep._family import path_of
from benchmarks.sweep._inputs import IMAGES, Form, X
from scripts.generators.uncovered import families, uncovered
from torchpace.plan.selection import select

pytestmark = pytest.mark.filterwarnings("ignore")


def prepared(family, *params, backward=False):
    (owner := family())._prepare(backward, *params)
    return owner._call


@pytest.mark.slow
def test_the_preset_has_500_operators_and_4000_cases_that_run():
    by_name = {f"sweep.{one.__name__}": one for one in families()}
    benchmarks = [
        {"name": f"{name}.{method}", "param_names": one.param_names}
        | {"params": [list(map(repr, axis)) for axis in one.params]}
        for (name, one), method in itertools.product(
            by_name.items(), ["time_forward", "time_backward"]
        )
    ]
    presets = json.loads((ROOT / "asv.conf.json").read_text())["torchpace"]["presets"]
    ran = []
    for case in select(benchmarks, ["sweep:'cpu'"], presets):
        home, _, method = case.function.rpartition(".")
        try:
            prepared(by_name[home], *case.values.values(), backward=method == "time_backward")
            ran.append(path_of(case.values["operator"]))
        except SkipNotImplemented:
            operator, *rest = case.values.values()
            is_plain = (method, *rest) == ("time_forward", "float32", "large", "cpu")
            assert not (is_plain and "float32" in by_name[home].operators[operator].types)
    assert len(ran) >= 4000 and len(set(ran)) >= 500


def test_an_operator_that_a_release_lacks_is_skipped(monkeypatch):
    (family,) = (one for one in families() if "gcd" in one.operators)
    assert prepared(family, "gcd", "int64", "small", "cpu")().shape == (16, 16)
    monkeypatch.delattr(torch, "gcd")
    with pytest.raises(SkipNotImplemented, match="lacks the operator"):
        prepared(family, "gcd", "int64", "small", "cpu")


def test_inputs_have_their_layout_and_values_that_no_release_changes():
    def made(recipe, inputs):
        return recipe.make(Form(torch.float32, inputs, "cpu", False), 0)

    assert made(X, "strided").stride() == (768, 2) and made(X, "strided").equal(made(X, "large"))
    assert made(IMAGES, "channels_last").is_contiguous(memory_format=torch.channels_last)
    assert made(X, "small")[0, 0].item() == pytest.approx(4 * (0xD82C07CD / 2**32 - 0.5) - 2)


def test_the_list_of_what_is_not_covered_leaves_out_what_is():
    missing = uncovered()
    assert "unflatten" not in missing["torch"], "a view"
    assert "sort" not in missing["torch"] and "gelu" not in missing["torch.nn.functional"]
    assert "istft" in missing["torch"]
