"""How many steps of the recorded history are unsure, and whether its confirmed changes repeat.

It draws 30 confirmed changes that are not exact, and gives them to `compare` in a scratch folder.
One repeats if it gets the same verdict. Run it on the CPU that made the record.
"""

import argparse
import json
import random
from collections import Counter, defaultdict
from typing import Any

from .lab import ROOT, Targets, lab, table

DRAWN = 30
Row = dict[str, Any]


def steps_of(machine: str) -> list[Row]:
    with lab() as place:
        (place.path / "results").symlink_to(ROOT / "results")
        place.run("torchpace", "export", "rows.jsonl")
        rows = map(json.loads, (place.path / "rows.jsonl").read_text().splitlines())
    return [row for row in rows if row["machine"] == machine and row["verdict"]]


def measured_again(drawn: list[Row], labels: dict[str, str]) -> list[tuple[Row, Row]]:
    by_step, found = defaultdict(list), []
    for row in drawn:
        by_step[labels[row["previous"]], row["revision"]].append(row)
    with lab() as place:
        place.with_suite()
        for step, rows in sorted(by_step.items(), key=lambda one: one[1][0]["date"]):
            names = [word for row in rows for word in ("-b", row["name"])]
            report, _ = place.report("compare", *step, *names, "--force", codes=(0, 1, 3))
            cases = {case["name"]: case for case in report["cases"]}
            found += [(row, cases[row["name"]]) for row in rows]
    return found


def kind_of(row: Row) -> str:
    if row["name"].startswith("sweep."):
        return "the sweep"
    return "cases" if row["benchmark"].split(".")[-1].startswith(("time_", "track_")) else "checks"


def with_interval(one: Row) -> str:
    return "{ratio:.3g} ({low:.3g} to {high:.3g})".format(**one) if one["ratio"] else ""


def main(parser: argparse.ArgumentParser) -> Targets:
    parser.add_argument("--machine", default="epyc-zen3-2core")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rows = steps_of(args.machine)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        counts[kind_of(row)][row["verdict"]] += 1
        counts[kind_of(row)]["confirmed"] += row["confirmed"]
    words = ["slower", "faster", "different", "confirmed", "same", "unsure"]
    table(
        ["steps of", *words], [[kind, *map(own.__getitem__, words)] for kind, own in counts.items()]
    )

    rows = [row for row in rows if kind_of(row) != "the sweep"]
    changes = [row for row in rows if row["confirmed"] and row["low"] != row["high"]]
    labels = {row["commit"]: row["revision"] for row in rows}
    labels |= {row["previous"]: labels.get(row["previous"], row["previous"]) for row in rows}
    pairs = measured_again(random.Random(args.seed).sample(changes, DRAWN), labels)
    listed = [
        [
            one["name"],
            one["revision"],
            one["verdict"],
            with_interval(one),
            two["verdict"],
            with_interval(two),
        ]
        for one, two in pairs
    ]
    table(["case", "revision", "recorded", "ratio", "again", "ratio"], listed)
    repeats = sum(one["verdict"] == two["verdict"] for one, two in pairs)
    within = sum(one["low"] <= (two["ratio"] or 0) <= one["high"] for one, two in pairs)
    unsure = sum(row["verdict"] == "unsure" for row in rows) / len(rows)
    head = ["unsure", "confirmed", "drawn", "repeat", "within their intervals"]
    table(head, [[f"{unsure:.1%}", len(changes), DRAWN, repeats, within]])
    return {
        "at most 2% of the steps are unsure": unsure <= 0.02,
        "29 of 30 confirmed changes repeat": repeats >= 29,
        "27 of 30 lie within their intervals": within >= 27,
    }
