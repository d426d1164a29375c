"""Groups of options, the help, and the reference that is made from it."""

import re
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
import typer
from noises import gaussian
from simulation import simulate
from typer.testing import CliRunner

from scripts.generators import reference
from torchpace.cli.app import app
from torchpace.cli.option_groups import option
from torchpace.cli.parsing import add_command
from torchpace.stats.verdicts import DecisionRule


@dataclass
class Group:
    size: Annotated[int, option("N", "A size.")] = 1
    colour: Annotated[str, option("NAME", "A colour.")] = "red"
    command: list[str] | None = None


def invoke(arguments, without=()):
    """Returns the exit code, and what the command was called with."""
    calls = []

    def function(group: Group, name: Annotated[str, typer.Argument()] = "") -> None:
        calls.append((group, name))

    program = typer.Typer()
    add_command(program, "try", function, without)
    return CliRunner().invoke(program, arguments).exit_code, calls


def test_a_group_gets_its_options_and_the_command_after_them():
    arguments = ["--size=2", "x", "--", "echo", "--size=3"]
    assert invoke(arguments) == (0, [(Group(2, "red", ["echo", "--size=3"]), "x")])


def test_an_option_that_is_left_out_is_refused_and_keeps_its_default():
    assert invoke(["--colour=blue"], without=["colour"]) == (2, [])
    assert invoke(["--", "echo"], without=["colour", "command"]) == (0, [(Group(), "echo")])
    with pytest.raises(KeyError, match="color"):
        invoke([], without=["color"])


def test_the_help_says_that_a_case_may_take_over_five_budgets():
    rule = DecisionRule(0.05, 1)
    case = simulate(gaussian, np.random.default_rng(0), 2, rule, budget=1, call_seconds=1)
    assert case.verdict == "slower" and case.seconds > 5
    text = " ".join(CliRunner().invoke(app, ["compare", "--help"]).output.split())
    budget = re.search(r"--budget 20s (.*?) --", text)[1]
    assert "not a limit" in budget and "five times as long, or more" in budget


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "run scripts/generate reference"
