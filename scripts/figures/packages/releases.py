"""Real releases, on scripts that have no project around them."""

import os

from ..lab import TORCH, lab, table, virtualenv

GENERATE = """
import torch, transformers

torch.set_num_threads(1)
config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=1000)
model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.randint(1000, (1, 32))
with torch.no_grad():
    for _ in range(300):
        model(tokens)
"""
SAMPLE = """
import jinja2, numpy, requests, rich, torch, tqdm, yaml

class Sampler(torch.nn.Module):
    def forward(self, logits):
        return torch.multinomial(logits.softmax(-1), 1)

torch.set_num_threads(1)
sampler, logits = Sampler(), torch.randn(8, 50257)
for _ in range(100):
    sampler(logits)
"""
NO_ENVIRONMENT = {"VIRTUAL_ENV": "", "CONDA_PREFIX": "", "PATH": os.defpath}
OLD = ["torch==2.6.0", "numpy==2.1.3", "jinja2==3.1.4", "requests==2.31.0", "rich==13.9.4"]
OLD += ["tqdm==4.66.5", "pyyaml==6.0.1", "urllib3==2.2.3", "idna==3.7", "pygments==2.18.0"]
NEW = ["torch==2.7.0", "numpy", "jinja2", "requests", "rich", "tqdm", "pyyaml"]


def transformers() -> dict[str, bool]:
    versions = ["4.57.1", "5.0.0"]
    with lab() as place:
        (place.path / "asv.conf.json").unlink()
        place.write("generate.py", GENERATE)
        options = ["--package", "transformers", *versions, f"--with=torch=={TORCH}", "-b", "step"]
        command = ["--", "python", "generate.py"]
        report, done = place.report("compare", *options, *command, variables=NO_ENVIRONMENT)
    print(done.output, flush=True)
    (case,) = (case for case in report["cases"] if case["name"].endswith("step_time"))
    verdict = "`{verdict}`, {ratio:.2f} ({low:.2f} to {high:.2f})".format(**case)
    table(
        ["transformers", "a step", "seconds"],
        [[" to ".join(versions), verdict, round(done.seconds)]],
    )
    found = [report[side]["packages"]["transformers"] for side in ("before", "after")]
    return {"each side has its release of transformers": found == versions}


def torch() -> dict[str, bool]:
    with lab() as place:
        (place.path / "asv.conf.json").unlink()
        place.write("sample.py", SAMPLE)
        for name, requirements in (("old", OLD), ("new", NEW)):
            virtualenv(place.path / name, requirements)
        options = ["--pythons", "old", "new", "-b", "step_time"]
        report, done = place.report("bisect", *options, "--", "python", "sample.py")
    print(done.output, flush=True)
    differing = len({*report["before"]["packages"], *report["after"]["packages"]})
    found = ", ".join(f"{one['subject']}: {one['ratio']:.1f}" for one in report["culprits"])
    row = [differing, found, report["comparisons"], round(done.seconds)]
    table(["packages that differ", "culprits", "comparisons", "seconds"], [row])
    return {
        "at least 20 packages differ": differing >= 20,
        "torch is blamed, and no other": [one["package"] for one in report["culprits"]]
        == ["torch"],
    }
