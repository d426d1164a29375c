"""Every format says all that a document holds, as text, and with no secret."""

import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from torchpace.actions.record import RunResult
from torchpace.causes.operators import Operator, Site
from torchpace.causes.python_functions import Function
from torchpace.report.bisect_document import bisect_document
from torchpace.report.compare_document import compare_document, explain_document
from torchpace.report.html import to_html, to_page
from torchpace.report.markdown import to_markdown
from torchpace.report.rank_document import rank_document
from torchpace.report.summaries import run_document
from torchpace.report.terminal import to_text
from torchpace.stats.bisection import BisectReport, Culprit
from torchpace.stats.comparison import Comparison, Report, Revision
from torchpace.stats.samples import Method
from torchpace.stats.standings import Ranking, Variant

MARKUP = "<i>*a*</i> [b](c) | `d` &lt;"
TOKEN = "ghp_" + "aB3dE" * 6
ALLOCATOR = "The allocator was steadied with"
ENDS = {
    "before": Revision(label="old", packages={"torch": "2.0"}),
    "after": Revision(label=f"new {MARKUP}", packages={"torch": "2.1"}),
    "notes": ["the machine was busy"],
}


def measured(name, verdict, ratio, kind=Comparison, **more):
    numbers = {"ratio": ratio, "low": ratio - 0.02, "high": ratio + 0.02, "after": ratio / 100}
    method = Method(statistic="mean", allocator="steadied")
    usual = {"threshold": 0.05, "before": 0.01, "pairs": 7, "calls": 1234, "method": method}
    return kind(name=name, verdict=verdict, **numbers, **usual, **more)


def cases():
    slower = measured(f"slow {MARKUP}", "slower", 3, notes=[f"it printed {TOKEN}"])
    site = Site(module=MARKUP, line="m.py:3", caller="aten::linear", delta_seconds=0.019,
                inputs_before="[2]", inputs_after="[4]")  # fmt: skip
    times = {"delta_seconds": 0.019, "before_seconds": 0.001, "after_seconds": 0.02, "share": 0.95}
    calls = {"change": "slower per call", "calls_before": 2, "calls_after": 3, "sites": [site]}
    slower.cause, slower.delta_seconds = "aten::mm: slower per call", 0.02
    slower.operators = [Operator(name="aten::mm", **times, **calls)]
    slower.kernels = [Operator(name="gemm", **times, **calls)]
    slower.functions = [Function(name="forward", file="m.py", line=3, delta_seconds=0.018)]
    slower.environment = {"flag": ("off", MARKUP)}
    slower.samples = [0.01, 0.011], [0.03, 0.031]
    return [
        slower,
        measured("steady", "same", 1),
        Comparison(name="broken", verdict="failed", threshold=0.05, reason=f"Error: {MARKUP}"),
        Comparison(name="absent", verdict="skipped", threshold=0.05, reason="needs a GPU"),
    ]


def report():
    return Report(**ENDS, cases=cases(), not_covered=["start-up"])


def bisection():
    commit = {"commit": "1" * 40, "suspects": ["1" * 40], "tag": "v2", "subject": MARKUP}
    slower = cases()[0]
    interval = slower.model_dump(include={"verdict", "ratio", "low", "high"})
    culprit = Culprit(case=slower.name, good=ENDS["before"], **commit, **interval)
    return BisectReport(**ENDS, cases=cases(), culprits=[culprit], broken={"2" * 40: TOKEN})


def ranking():
    shared = {"kind": Variant, "group": "model", "baseline": "eager"}
    fast = measured("a", "faster", 0.5, variant=MARKUP, place=1, notes=[TOKEN], **shared)
    eager = measured("b", "same", 1, variant="eager", place=2, peak_memory=2e6, **shared)
    return Ranking(**ENDS, cases=[fast, eager])


def run():
    failed = [("new", "broken", TOKEN)]
    return RunResult("py3", Path("results"), revisions=2, steps=[report()], failed=failed)


DOCUMENTS = {
    "compare": lambda: compare_document(report()),
    "explain": lambda: explain_document(report()),
    "bisect": lambda: bisect_document(bisection()),
    "rank": lambda: rank_document(ranking()),
    "run": lambda: run_document(run()),
}


def as_read(html):
    parser, texts = HTMLParser(), []
    parser.handle_data = texts.append
    parser.feed(re.sub("<style>.*</style>", "", html, flags=re.DOTALL))
    return " ".join(" ".join(texts).replace("\N{WORD JOINER}", "").split())


FORMATS = {
    "markdown": lambda document: MarkdownIt().enable("table").render(to_markdown(document)),
    "notebook": to_html,
    "page": to_page,
}


def facts_of(terminal):
    """Its sentences and cells, without the numbers of notes, which other formats repeat."""
    unmarked = re.sub(r"^\[\d\] | \[1\]$", "", terminal, flags=re.MULTILINE)
    return set(filter(None, re.split(r"\s{2,}|\n", unmarked)))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_each_format_has_the_facts_that_the_terminal_has(kind, form):
    document = DOCUMENTS[kind]()
    terminal, text = to_text(document), as_read(FORMATS[form](document))
    assert ALLOCATOR in terminal and MARKUP in terminal
    if form != "markdown":
        terminal = re.sub("`(torchpace [^`]+)`", r"\1", terminal)
    assert [fact for fact in facts_of(terminal) if fact not in text] == []
    assert "***" in terminal and TOKEN not in terminal + text
