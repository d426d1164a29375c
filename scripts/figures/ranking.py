"""Whether `rank` finds a planted order, and which modes are best. Run nothing else meanwhile."""

import argparse
import statistics
import sys
from itertools import pairwise

from .calibrate.projects import template
from .lab import TORCH, Targets, lab, table

RUNS, BESIDE = 20, 5
"""The four comparisons are made beside the first few runs."""
STEPS = ["c", "a", "e", "b", "d"]
"""Each is 5% slower than the one before it in the alphabet."""
SUITE = f"""
import planted, torch

class Planted:
    params, param_names = [{STEPS}], ["mode"]

    def setup(self, mode):
        planted.SLOWDOWN = 1.05 ** "abcde".index(mode) - 1
        layer, x = torch.nn.TransformerEncoderLayer(128, 4, 256, 0.0), torch.randn(64, 4, 128)
        self.call = planted.slowed(lambda: layer(x))

    def time_call(self, mode):
        self.call()
"""
MODELS = "time_inference\\('(resnet18|py|jit)', 'cpu', '[^']+', 'small', 'fp32'"


def planted() -> dict[str, bool]:
    right, ranking, comparing = 0, [], []
    with lab() as place:
        place.with_own_suite(SUITE)
        place.with_history()
        place.write("planted.py", template("planted").format(share=0))
        place.commit("base")
        place.run("torchpace", "list", "base")  # installs, off the clock
        for number in range(RUNS):
            report, done = place.report("rank", "base", "--modes=all", "--threshold=3%")
            places = [(case["variant"], case["place"]) for case in report["cases"]]
            right += places == list(zip("abcde", range(1, 6), strict=True))
            ranking.append(done.seconds)
            print(places, round(done.seconds), file=sys.stderr, flush=True)
            if number < BESIDE:
                options = ["base", "--threshold=3%", "--no-checks", "--modes"]
                runs = (place.report("compare", *options, *two)[1] for two in pairwise("abcde"))
                comparing.append(sum(run.seconds for run in runs))
    ours, apart = statistics.fmean(ranking), statistics.fmean(comparing)
    row = [f"{right} of {RUNS}", f"{ours:.0f} s", f"{apart:.0f} s"]
    table(["in the right order", "`rank`", "four comparisons"], [row])
    return {"19 of 20 are right": right >= 0.95 * RUNS, "it is sooner": ours < apart}


def modes() -> dict[str, bool]:
    met = {}
    for release in (TORCH, "2.0.1"):
        with lab() as place:
            place.with_suite()
            options = ["--modes=all", "-b", MODELS, "--with=onnx", "--with=onnxruntime"]
            options += ["--with=onnxscript"] * (release == TORCH)
            report, done = place.report("rank", release, *options, codes=(0, 3))
        print(done.output, f"{done.seconds:.0f} s", flush=True)
        ranked = {case["group"] for case in report["cases"] if (case["place"] or 0) > 1}
        models = {"LSTM" if "LSTMs" in group else "ResNet" for group in ranked}
        met[f"both models are ranked on {release}"] = len(models) == 2
    return met


def main(parser: argparse.ArgumentParser) -> Targets:
    parts = {"planted": planted, "modes": modes}
    parser.add_argument("--part", action="append", choices=parts, help="by default both")
    chosen = parser.parse_args().part or parts
    return {target: met for part in chosen for target, met in parts[part]().items()}
