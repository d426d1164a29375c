"""Shorthands for the tests in a browser."""

import json
import re

import pytest

PAGES = ["", "&show=all", "compare", "modes", "history"]


def visit(page, site, choices=""):
    page.goto("about:blank")
    page.goto(f"{(site / 'index.html').as_uri()}#{choices}")


def lines(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


WALK = """machine => {
  const seen = {};
  const read = (choices) => {
    history.replaceState(null, "", addressOf({ machine, ...choices }));
    drawPage(scopeOf(chosen()));
    for (let more; (more = document.querySelector("button.more:not([hidden])")); ) more.click();
    for (const mark of document.querySelectorAll("[data-step]")) {
      const { step } = mark.dataset;
      seen[step] = [...new Set([...(seen[step] ?? []), mark.textContent])];
    }
  };
  const { line, track, label } = scopeOf({ machine });
  const labels = line.revisions.map(label);
  read({ show: "all" });
  read({ page: "history" });
  labels.slice(1).forEach((b, at) => read({ page: "compare", a: labels[at], b }));
  read({ page: "compare", a: labels[0] });
  for (const one of track.cases) read({ page: "case", case: one.name });
  for (const operator of new Set(line.changes.flatMap(blamed).map(({ name }) => name))) {
    read({ page: "operator", operator });
  }
  return seen;
}"""


def walk(page, project, machine, revisions=("v2", "v3")):
    """Holds every page to the export, and that to `asv compare` on one step. Counts the steps."""
    visit(page, project.path / "html")
    shown = {tuple(json.loads(step)): texts for step, texts in page.evaluate(WALK, machine).items()}
    assert {step: texts for step, texts in shown.items() if len(texts) > 1} == {}
    rows = map(json.loads, project.torchpace("export", "--format=jsonl").out.splitlines())
    rows = [
        r for r in rows if r["machine"] == machine and r["verdict"] and "sweep." not in r["name"]
    ]
    for row in rows:
        (text,) = shown[row["name"], row["previous"], row["commit"]]
        if row["verdict"] in ("same", "unsure"):
            assert text in (row["verdict"], "unchanged"), row
        elif row["ratio"]:
            factor = float(re.search(r"([\d.]+)×", text)[1])
            assert factor == pytest.approx(max(row["ratio"], 1 / row["ratio"]), rel=0.025), row
            assert text.startswith("different") == (row["verdict"] == "different")
            if row["unit"] == "seconds" and row["verdict"] != "different":
                assert text.endswith(row["verdict"])
    table = project.asv("compare", *revisions, "-m", machine, "--factor=1.05").out
    cells = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    listed = {row[5]: (row[1], row[4].lstrip("~")) for row in cells if len(row) > 5}
    listed = {n: (mark, f"{float(r):.2f}") for n, (mark, r) in listed.items() if r[:1].isdigit()}
    own = [r for r in rows if r["revision"] == revisions[1] and r["name"] in listed and r["ratio"]]
    marks = {"slower": "+", "faster": "-", "different": "x"}
    expected = {r["name"]: (marks.get(r["verdict"], ""), f"{r['ratio']:.2f}") for r in own}
    assert expected and expected.items() <= listed.items(), expected.items() - listed.items()
    return len(rows)
