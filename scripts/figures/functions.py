"""How soon `torchpace.compare` judges two functions, at a prompt and in Jupyter. Run nothing else.

A function is ten products of 256 by 256 matrices, on torch's default threads, which the caller
has started. It is compared with one of twelve products, and with one of ten again. Each run is a
new interpreter, and the time is that of the whole call.
"""

import argparse
import json
import subprocess
import sys
from typing import Any

from jupyter_client.manager import run_kernel

from .lab import conclude, table

SESSION = """
import json, time, torch, torchpace
x, w = torch.randn(256, 256), torch.randn(256, 256)
def layers(count):
    y = x
    for _ in range(count):
        y = torch.tanh(y @ w)
    return y

_ = layers(1)
start = time.monotonic()
report = torchpace.compare(lambda: layers(10), lambda: layers({count}))
print(json.dumps([report.cases[0].verdict, report.cases[0].ratio, time.monotonic() - start]))
"""
TRUTH = {12: "slower", 10: "same"}
LIMIT = 15


def at_a_prompt(code: str) -> str:
    done = subprocess.run([sys.executable, "-i"], input=code, capture_output=True, text=True)
    return done.stdout


def in_jupyter(code: str) -> str:
    messages: list[dict[str, Any]] = []
    kernel: Any
    with run_kernel() as kernel:
        kernel.execute_interactive(code, output_hook=messages.append, timeout=120)
    return "".join(one["content"]["text"] for one in messages if one["msg_type"] == "stream")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/functions", description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="of each row")
    runs, rows, met = parser.parse_args().runs, [], True
    for place, execute in {"a prompt": at_a_prompt, "Jupyter": in_jupyter}.items():
        for count, truth in TRUTH.items():
            printed = (execute(SESSION.format(count=count)) for _ in range(runs))
            verdicts, ratios, seconds = zip(
                *(json.loads(t.splitlines()[-1]) for t in printed), strict=True
            )
            met &= set(verdicts) == {truth} and max(seconds) <= LIMIT
            right = f"`{truth}` in {verdicts.count(truth)} of {runs}"
            spans = (
                f"{min(ratios):.2f} to {max(ratios):.2f}",
                ", ".join(f"{s:.1f}" for s in seconds),
            )
            rows.append([place, f"{count / 10 - 1:.0%}", right, *spans])
    table(["in", "more work", "verdict", "ratios", "seconds"], rows)
    conclude({f"each verdict is right, within {LIMIT} s": met})


if __name__ == "__main__":
    main()
