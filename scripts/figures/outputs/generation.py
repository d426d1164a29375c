"""distilgpt2's `generate()`, beside the times that a plain streamer takes."""

import json
import os
import statistics
import subprocess
import sys
from typing import Any

from ..lab import Lab, Targets, table, without_config

SCRIPT = """
import json, sys, time
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

class Streamer(list):
    def put(self, tokens):
        self.append(time.perf_counter())

    def end(self):
        pass

name = "distilbert/distilgpt2"
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
times = []
for topic in ("the sea", "old clocks and their makers", "bread", "the first railways"):
    prompt = tokenizer(f"Here is a short and simple story about {topic}. " * 3, return_tensors="pt")
    streamer, start = Streamer() if "--stream" in sys.argv else None, time.perf_counter()
    tokens = model.generate(
        **prompt, max_new_tokens=12, min_new_tokens=12, do_sample=False, streamer=streamer,
        pad_token_id=tokenizer.eos_token_id, use_cache=True, repetition_penalty=1.0,
    )
    if streamer:
        times.append([streamer[1] - start, (streamer[-1] - streamer[1]) / (len(streamer) - 2)])
    else:
        print(tokenizer.decode(tokens[0, -12:]))
if times:
    print(json.dumps(times[1:]))
"""
LONE_RUNS = 3
"""Before the comparison, and as many after it."""
THREADS = {"OMP_NUM_THREADS": "1"}


def generation() -> Targets:
    with without_config() as place:
        place.write(".gitignore", "report.json\n")
        for tag, old, new in [("uncached", "cache=True", "cache=False"), ("cached", "", "")]:
            place.write("generate.py", SCRIPT.replace(old, new))
            place.commit(tag)
        lone = _streamed(place)
        cached = _compare(place, "uncached")
        lone += _streamed(place)
        place.write("generate.py", SCRIPT.replace("penalty=1.0", "penalty=1.3"))
        penalised = _compare(place, "cached")["step_time"]
    rows, targets = [], {}
    for name, theirs in zip(("first_token", "step_time"), zip(*lone, strict=True), strict=True):
        case, usual = cached[name], statistics.fmean(theirs)
        rows.append(
            [
                name,
                f"{1000 * case['after']:.1f} ms",
                f"{1000 * usual:.1f} ms",
                case["verdict"],
                f"{case['ratio']:.2f}",
            ]
        )
        targets[f"{name} is within 10% of the streamer's"] = abs(case["after"] / usual - 1) <= 0.1
    table(["with the cache", "torchpace", "a streamer", "against no cache", "ratio"], rows)
    step = cached["step_time"]
    is_honest = (step["verdict"], step["output_differs"]) == ("faster", False)
    return targets | {
        "the cache is faster, with the same output": is_honest,
        f"a repetition penalty is noticed ({penalised['difference']})": penalised["output_differs"],
    }


def _streamed(place: Lab) -> list[list[float]]:
    words, env = ["python", "generate.py", "--stream"], os.environ | THREADS
    runs = (subprocess.check_output(words, cwd=place.path, env=env) for _ in range(LONE_RUNS))
    return [prompt for printed in runs for prompt in json.loads(printed)]


def _compare(place: Lab, baseline: str) -> dict[str, Any]:
    words = [baseline, "-b", "step_time", "-b", "first_token", "--budget", "30s"]
    words += ["--", "python", "generate.py"]
    report, done = place.report("compare", *words, codes=(0, 1, 3), variables=THREADS)
    print(done.output, f"{done.seconds:.0f} s", file=sys.stderr, flush=True)
    return {case["name"].removeprefix("command."): case for case in report["cases"]}
