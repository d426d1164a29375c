"""`pytest asv.conf.json`: a suite's timed cases as pytest-benchmark tests.

pytest loads this wherever torchpace is installed, so it does nothing until a config is named.
"""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--torchpace",
        action="append",
        default=[],
        metavar="REGEX",
        help="With `pytest asv.conf.json`: the cases to collect, as torchpace's -b takes them.",
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not (file_path.match("asv*.json*") and parent.session.isinitpath(file_path)):
        return None
    from .collecting import Suite

    return Suite.from_parent(parent, path=file_path)
