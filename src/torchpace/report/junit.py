"""A comparison as JUnit XML, which CI systems show as tests."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..stats.comparison import Comparison, Report
from . import wording
from .digits import ratio_of, values_of

ELEMENTS = {"slower": "failure", "failed": "error", "skipped": "skipped", "unsure": "skipped"}
ELEMENTS["different"] = ELEMENTS["unsure"]
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def to_junit(report: Report, strict: bool = False) -> str:
    is_empty = report.counts()["skipped"] == len(report.cases)
    gaps = ["Every case was skipped."] if is_empty else report.unmeasured
    return _xml([*report.cases, *_errors(gaps)], strict)


def refusal_to_junit(reason: str) -> str:
    return _xml(_errors([reason]), strict=False)


def _xml(cases: list[Comparison], strict: bool) -> str:
    kinds = [_element(case, strict) for case in cases]
    totals = {
        "tests": str(len(kinds)),
        "failures": str(kinds.count("failure")),
        "errors": str(kinds.count("error")),
        "skipped": str(kinds.count("skipped")),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, name="torchpace")
    for case, kind in zip(cases, kinds, strict=True):
        group = case.name.partition("(")[0].rpartition(".")[0]
        name = case.name.removeprefix(f"{group}.")
        if "::" in case.name.partition("(")[0]:  # a test's node id
            group, _, name = case.name.partition("::")
        test = SubElement(suite, "testcase", classname=group, name=name, time=f"{case.seconds:.3f}")
        if kind:
            SubElement(test, kind, message=_summary(case))
        SubElement(test, "system-out").text = "\n".join([_summary(case), *case.notes, case.printed])
    indent(root)
    text = tostring(root, encoding="unicode")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{NOT_XML.sub("?", text)}\n'


def _errors(reasons: list[str]) -> list[Comparison]:
    """For what keeps the gate from passing, and is no case."""
    return [
        Comparison(name=f"unmeasured.part_{at}", verdict="failed", reason=text, threshold=0)
        for at, text in enumerate(reasons, 1)
    ]


def _element(case: Comparison, strict: bool) -> str | None:
    if case.blocks_the_gate or (strict and case.gates and case.verdict in ("unsure", "different")):
        return "error"
    return "skipped" if case.verdict == "slower" and not case.gates else ELEMENTS.get(case.verdict)


def _summary(case: Comparison) -> str:
    change = " to ".join(filter(None, values_of(case)))
    return "; ".join(
        filter(
            None,
            [
                case.verdict,
                "unchanged" if case.unchanged else None,
                change,
                ratio_of(case),
                *wording.remarks(case),
            ],
        )
    )
