"""How soon a small training script gets its report, beside another torchpace."""

import statistics
import sys
from pathlib import Path

from ..lab import table, without_config

REPEATS = 2
MODEL = """
import time, torch
from torch import nn

class Net(nn.Sequential):
    last = None

    def __init__(self):
        layers = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()
        super().__init__(*layers, nn.Flatten(), nn.Linear(32 * 14 * 14, 10))

    def forward(self, x):
        now = time.thread_time()
        end = now + {share} * (now - (self.last or now))
        while time.thread_time() < end: x[0, 0].sort()  # planted
        self.last = time.thread_time()
        {result}
"""
TRAIN = """
import torch
from model import Net

net = Net()
optimizer = torch.optim.AdamW(net.parameters())
for _ in range(30):
    x, labels = torch.randn(64, 3, 32, 32), torch.randint(10, (64,))
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(net(x), labels).backward()
    optimizer.step()
"""
USUAL, RENAMED = "return super().forward(x)", "logits = super().forward(x); return logits"
EDITS = [("compare", 0.0, "same", 4), ("compare", 0.1, "slower", 4), ("explain", 0.1, "slower", 3)]
"""Each with its share of further work, the verdict on its steps, and its target."""


def soon(against: Path | None) -> dict[str, bool]:
    """Each report is the first in its repository, so nothing of the baseline is known."""
    pythons = {"this": sys.executable} | ({"the other": str(against)} if against else {})
    rows, targets = [], {}
    for command, share, verdict, target in EDITS:
        found: dict[str, list[tuple[str, float]]] = {name: [] for name in pythons}
        for number in range(REPEATS):
            for name in list(pythons)[:: -1 if number % 2 else 1]:
                found[name].append(_report(pythons[name], command, share))
        title = f"`{command}`, {share:.0%} more work"
        for name, own in found.items():
            seconds = ", ".join(f"{seconds:.0f} s" for _, seconds in own)
            rows.append([title, name, seconds, ", ".join(verdict for verdict, _ in own)])
        targets[f"{title}: {verdict}"] = all(one == verdict for one, _ in found["this"])
        if against:
            ours, theirs = (statistics.fmean(s for _, s in own) for own in found.values())
            targets[f"{title}: {theirs / ours:.1f} times sooner, of {target}"] = (
                theirs >= target * ours
            )
    table(["", "torchpace", "the whole report", "`step_time`"], rows)
    return targets


def _report(python: str, command: str, share: float) -> tuple[str, float]:
    with without_config() as place:
        place.write("train.py", TRAIN)
        place.write("model.py", MODEL.format(share=0.0, result=USUAL))
        place.write(".gitignore", "report.json\n")
        place.commit("base")
        place.write("model.py", MODEL.format(share=share, result=RENAMED))
        words = [command, "base", "--", "python", "train.py"]
        report, done = place.report(*words, codes=(0, 1, 3), python=python)
    print(done.output, f"{done.seconds:.1f} s", file=sys.stderr, flush=True)
    (case,) = (case for case in report["cases"] if case["name"] == "command.step_time")
    return case["verdict"], done.seconds
