"""`asv run` on the bundled suite against a plain asv class, and what a skipped case costs.

The plain class builds the same models in `setup` and uses asv's default launch method.
Run nothing else meanwhile.
"""

import json

from .lab import TORCH, conclude, lab, table

MODELS = ["resnet18", "mnist_cnn"]
PLAIN = f"""
import torch
from .vision import Classifiers

class Plain:
    params = [{MODELS}, ["cpu", "cuda"]]
    param_names = ["model", "device"]

    def setup(self, model, device):
        if device == "cuda" and not torch.cuda.is_available():
            raise NotImplementedError
        workload = Classifiers.models[model]("small")
        self.model, self.inputs = workload.model.to(device), workload.inputs.to(device)

    def time_forward(self, model, device):
        self.model(self.inputs)

    def time_inference(self, model, device):
        with torch.inference_mode():
            self.model.eval()(self.inputs)
"""
SAME_CASES = {"benchmark": "time_(forward|inference)", "model": MODELS, "mode": "eager"}
SAME_CASES |= {"size": "small", "precision": "fp32"}
# A frozen model has no backward pass, on any machine.
SKIPPED = {"benchmark": "Classifiers.time_backward", "mode": "freeze"}


def main() -> None:
    with lab() as place:
        place.with_suite()

        place.configure(presets={"ours": [SAME_CASES], "more": [SAME_CASES, SKIPPED]})
        place.configure(paired_asv=False)
        revision = f"v{TORCH}^!"
        place.run("asv", "run", revision, "-b", "ours", "--quick")  # installs, off the clock
        ours, more = (place.run("asv", "run", revision, "-b", name) for name in ("ours", "more"))

        place.write("benchmarks/plain.py", PLAIN)
        del place.config["launch_method"]
        place.write("asv.conf.json", json.dumps(place.config))
        plain = place.run("asv", "run", revision, "-b", "Plain")

    counts = [int(run.output.split("Selected ")[1].split()[0]) for run in (plain, ours, more)]
    names = ["plain asv class", "the bundled suite", "the same, with skipped cases added"]
    seconds = [f"{run.seconds:.1f} s" for run in (plain, ours, more)]
    table(["`asv run`", "cases", "time"], list(zip(names, counts, seconds, strict=True)))
    speedup = plain.seconds / ours.seconds
    skip = (more.seconds - ours.seconds) / (counts[2] - counts[1])
    conclude(
        {
            f"{speedup:.1f} times faster (target: 4)": speedup >= 4 and counts[0] == counts[1],
            f"a skipped case costs {skip:.3f} s (target: 0.1)": skip < 0.1,
        }
    )


if __name__ == "__main__":
    main()
